#include "inlay/compiler/lowering/tensor_cores.h"

#include "inlay/compiler/ir/diagnostics.h"
#include "inlay/compiler/ir/hardware.h"

namespace inlay::ir {
namespace {

// A matrix in shared memory, as wgmma's descriptors see it.
class Matrix {
 public:
  /// `k_dim` is the view's dimension that is summed over.
  Matrix(Emitter& b, Value ref, int64_t k_dim)
      : b_(b),
        view_(ref),
        layout_(cast<AllocOp>(view_.root).shared_layout()),
        columns_(std::ssize(view_.cuts) - 1),
        is_k_major_(view_.root_dims[k_dim] == columns_) {}

  bool is_k_major() const { return is_k_major_; }

  LogicalResult locate(Operation* wgmma, const char* name) {
    if (!view_.start_fact(columns_ - 1, b_.facts).is_multiple_of(layout::swizzle_rows)) {
      return reject(wgmma, "wgmma's {} must start at a multiple of 8 rows of its buffer", name);
    }
    // A step along k may start inside a panel, if it is known where.
    const Fact column = view_.start_fact(columns_, b_.facts);
    const bool is_fixed_step =
        is_k_major_ && column.min == column.max && column.is_multiple_of(hardware::wgmma_depth);
    if (!is_fixed_step && !column.is_multiple_of(layout_.panel_columns())) {
      return reject(
          wgmma,
          "with a swizzle of {}, wgmma's {} must start at a multiple of {} columns of its buffer",
          layout_.swizzle(), name, layout_.panel_columns());
    }
    SmallVector<Value> origin = b_.shared_origin(view_);
    if (is_fixed_step) {
      first_column_ = column.min;
      origin.back() = b_.int32(0);
    }
    const Value address = b_.shr(b_.bit_and(b_.shared_address(view_, origin), 0x3FFFF), 4);
    low_word_ = b_.bit_or(address, (leading_offset() >> 4) << 16);
    return success();
  }

  Value descriptor(int64_t outer, int64_t k) {
    layout::Coordinates at(columns_ + 1);
    at[columns_ - 1] = is_k_major_ ? outer : k;
    at[columns_] = first_column_ + (is_k_major_ ? k : outer);
    const int64_t high_word = (stride_offset() >> 4) | (swizzle_mode() << 30);
    return b_.pack({b_.add(low_word_, layout_.offset(at) >> 4), b_.int32(high_word)});
  }

 private:
  // The two offsets are the steps between groups of eight rows and between panels. Only an
  // unswizzled matrix with k along its rows has them the other way round.
  bool swaps_offsets() const { return layout_.swizzle() == 16 && !is_k_major_; }
  int64_t row_group_bytes() const { return layout_.swizzle() * layout::swizzle_rows; }
  int64_t leading_offset() const {
    return swaps_offsets() ? row_group_bytes() : layout_.panel_stride();
  }
  int64_t stride_offset() const {
    return swaps_offsets() ? layout_.panel_stride() : row_group_bytes();
  }

  // 1, 2 and 3 for 128, 64 and 32 bytes; 0 for none.
  int64_t swizzle_mode() const { return (8 - llvm::Log2_64(layout_.swizzle())) % 4; }

  Emitter& b_;
  View view_;
  layout::SharedLayout layout_;
  int64_t columns_;  // The root's last dimension.
  bool is_k_major_;
  int64_t first_column_ = 0;
  Value low_word_;
};

}  // namespace

SmallVector<std::string> TensorCores::registers_of(Value accumulator) {
  const View view(accumulator);
  const ArrayRef<int64_t> whole = view.root_type().getShape();
  const auto [number, is_new] = numbers_.try_emplace(view.root, numbers_.size());
  if (is_new) {
    b_.declare(fmt::format(".reg .f32 %acc{}_<{}>;", number->second,
                           whole[0] * whole[1] / layout::warpgroup_size));
  }
  // A thread has half a register for each column of each 64 rows.
  const ArrayRef<int64_t> shape = ref_type(accumulator).getShape();
  const int64_t first_row = view.start_fact(0, b_.facts).min;
  const int64_t first_column = view.start_fact(1, b_.facts).min;
  SmallVector<std::string> names;
  for (int64_t row = first_row; row < first_row + shape[0]; row += hardware::wgmma_rows) {
    const int64_t first = (row / hardware::wgmma_rows * whole[1] + first_column) / 2;
    for (const int64_t index : llvm::seq(first, first + shape[1] / 2)) {
      names.push_back(fmt::format("%acc{}_{}", number->second, index));
    }
  }
  return names;
}

void TensorCores::load(LoadOp load) {
  const SmallVector<std::string> names = registers_of(load.getRef());
  std::string text;
  for (auto [index, name] : llvm::enumerate(names))
    text += fmt::format("mov.f32 ${}, {}; ", index, name);
  b_.define(load, b_.ptx(text, {}, SmallVector<Type>(names.size(), b_.getF32Type())));
}

void TensorCores::store(StoreOp store) {
  llvm::MapVector<Value, size_t> inputs;
  std::string text;
  for (auto [name, value] :
       llvm::zip(registers_of(store.getRef()), b_.elements(store.getValue()))) {
    text += fmt::format("mov.f32 {}, ${}; ", name,
                        inputs.try_emplace(value, inputs.size()).first->second);
  }
  b_.ptx(text, llvm::to_vector(llvm::make_first_range(inputs)));
}

LogicalResult TensorCores::multiply(WgmmaOp wgmma) {
  Matrix a(b_, wgmma.getA(), 1);
  Matrix b(b_, wgmma.getB(), 0);
  if (failed(a.locate(wgmma, "a")) || failed(b.locate(wgmma, "b"))) return failure();
  const ArrayRef<int64_t> a_shape = wgmma.getA().getType().getShape();
  const int64_t columns = wgmma.getB().getType().getShape()[1];
  const std::string_view type = to_string(dtype_of(wgmma.getA().getType().getElementType()));
  const SmallVector<std::string> names = registers_of(wgmma.getAccumulator());

  b_.ptx("wgmma.fence.sync.aligned;");
  for (int64_t k = 0; k < a_shape[1]; k += hardware::wgmma_depth) {
    for (int64_t row = 0; row < a_shape[0]; row += hardware::wgmma_rows) {
      const auto sums =
          ArrayRef(names).slice(row / hardware::wgmma_rows * columns / 2, columns / 2);
      b_.ptx(fmt::format("wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} {{{2}}}, $0, $1, 1, "
                         "1, 1, {3:d}, {4:d};",
                         columns, type, fmt::join(sums, ", "), !a.is_k_major(), !b.is_k_major()),
             {a.descriptor(row, k), b.descriptor(0, k)});
    }
  }
  b_.ptx("wgmma.commit_group.sync.aligned;");
  return success();
}

void TensorCores::wait(WgmmaWaitOp wait) {
  b_.ptx(fmt::format("wgmma.wait_group.sync.aligned {};", wait.getPending()));
}

}  // namespace inlay::ir
