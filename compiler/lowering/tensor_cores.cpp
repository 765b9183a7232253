#include "inlay/compiler/lowering/tensor_cores.h"

#include "inlay/compiler/analysis/aliasing.h"
#include "inlay/compiler/analysis/tiles.h"
#include "inlay/compiler/analysis/wgmma_operand.h"
#include "inlay/compiler/ir/diagnostics.h"
#include "inlay/compiler/lowering/exchange.h"
#include "inlay/runtime/core/target.h"

namespace inlay::ir {
namespace {

bool is_invariant(Value value, scf::ForOp loop) {
  if (loop.isDefinedOutsideOfLoop(value)) return true;
  Operation* op = value.getDefiningOp();
  return op != nullptr && is_view(op) &&
         llvm::all_of(op->getOperands(), [&](Value part) { return is_invariant(part, loop); });
}

// A matrix in shared memory, as wgmma's descriptors see it.
class Matrix {
 public:
  /// `k_dim` is the view's dimension that is summed over. `use` counts the buffer's earlier ones.
  Matrix(Emitter& b, Value ref, int64_t k_dim, int64_t use)
      : b_(b), ref_(ref), operand_(ref, k_dim), layout_(operand_.view.shared_layout()), use_(use) {}

  bool is_k_major() const { return operand_.is_k_major(); }

  /// This warpgroup's part starts at `first`, along the dimension that is not summed over.
  LogicalResult locate(Operation* wgmma, const char* name, Value first) {
    if (const std::string rule = operand_.broken_start(b_.facts); !rule.empty()) {
      return reject(wgmma, "wgmma's {} {}", name, rule);
    }
    SmallVector<Value> origin = b_.shared_origin(operand_.view);
    if (const std::optional<int64_t> step = operand_.fixed_step(b_.facts)) {
      first_column_ = *step;
      origin.back() = b_.int32(0);
    }
    Value& outer = origin[operand_.view.root_dims[1 - operand_.k_dim]];
    outer = b_.add(outer, first);
    const Value address = b_.shr(b_.bit_and(b_.shared_address(operand_.view, origin), 0x3FFFF), 4);
    auto loop = wgmma->getParentOfType<scf::ForOp>();
    is_invariant_ = loop && is_invariant(ref_, loop);
    low_word_ = b_.bit_or(address, (leading_offset() >> 4) << 16);
    return success();
  }

  Value descriptor(int64_t outer, int64_t k) {
    layout::Coordinates at(operand_.columns() + 1);
    at.end()[-2] = is_k_major() ? outer : k;
    at.back() = first_column_ + (is_k_major() ? k : outer);
    const int64_t high_word = (stride_offset() >> 4) | (swizzle_mode() << 30);
    const int64_t offset = layout_.bytes_of(layout_.offset(at)) >> 4;
    if (!is_invariant_) return b_.pack({b_.add(low_word_, offset), b_.int32(high_word)});
    // LLVM would keep each from before the loop, in two registers, where one addition remakes it.
    return b_.ptx_value(
        fmt::format("{{ .reg .b32 low; add.s32 low, $1, {}; mov.b64 $0, {{low, $2}}; }}", offset),
        {low_word_, b_.int32(high_word)}, b_.getI64Type());
  }

 private:
  // The two offsets are the steps between groups of eight rows and between panels. Only an
  // unswizzled matrix with k along its rows has them the other way round.
  bool swaps_offsets() const { return layout_.swizzle() == 16 && !is_k_major(); }
  int64_t row_group_bytes() const { return layout_.swizzle() * layout::swizzle_rows; }
  int64_t panel_bytes() const { return layout_.bytes_of(layout_.panel_stride()); }
  // The tensor cores ignore this offset of a swizzled matrix with k along its rows, so it may be
  // any that fits. Were it the same in two products, ptxas would keep their descriptors in
  // registers.
  int64_t leading_offset() const {
    if (is_k_major() && layout_.swizzle() > 16) return 16 * (1 + use_ % 1024);
    return swaps_offsets() ? row_group_bytes() : panel_bytes();
  }
  int64_t stride_offset() const { return swaps_offsets() ? panel_bytes() : row_group_bytes(); }

  // 1, 2 and 3 for 128, 64 and 32 bytes; 0 for none.
  int64_t swizzle_mode() const { return (8 - llvm::Log2_64(layout_.swizzle())) % 4; }

  Emitter& b_;
  Value ref_;
  WgmmaOperand operand_;
  layout::SharedLayout layout_;
  int64_t use_;
  int64_t first_column_ = 0;
  bool is_invariant_ = false;
  Value low_word_;
};

std::string ptx_type(Type element, bool is_unsigned = false) {
  if (!element.isInteger()) return std::string(to_string(dtype_of(element)));
  return fmt::format("{}{}", is_unsigned ? 'u' : 's', storage_bits(element));
}

std::string ptx_type(Value ref, bool is_unsigned = false) {
  return ptx_type(ref_type(ref).getElementType(), is_unsigned);
}

// After "add to the accumulator" come the scales of floats, and the transpositions of 16-bit ones.
// An `a` in registers has none.
std::string immediates(bool adds, Type element, const std::optional<Matrix>& a, const Matrix& b) {
  if (element.isInteger()) return fmt::format("{:d}", adds);
  if (!Target::wgmma_transposes(storage_bits(element))) return fmt::format("{:d}, 1, 1", adds);
  if (!a) return fmt::format("{:d}, 1, 1, {:d}", adds, !b.is_k_major());
  return fmt::format("{:d}, 1, 1, {:d}, {:d}", adds, !a->is_k_major(), !b.is_k_major());
}

// Of a row's 16 columns, an accumulator's lane q has 2q and 2q + 1 of each half. As bytes, wgmma
// wants 4q to 4q + 3 there, which two of the four lanes have. Rows 8 apart take turns.
Value four_columns(Emitter& b, ArrayRef<Value> bytes, size_t word) {
  const ArrayRef<Value> own = bytes.drop_front(word / 2 * 8 + word % 2 * 2);
  const Value pairs = b.pack({own[0], own[1], own[4], own[5]});
  const Value lane = b.bit_or(b.bit_and(b.thread.lane, ~3), b.shl(b.bit_and(b.thread.lane, 1), 1));
  const Value low = shuffle(b, pairs, "idx", lane);
  const Value high = shuffle(b, pairs, "idx", b.add(lane, 1));
  const Value half = b.select(b.eq(b.bit_and(b.thread.lane, 2), 0), b.int32(0x5410), 0x7632);
  return b.pure_ptx("prmt.b32 $0, $1, $2, $3;", {low, high, half}, b.getI32Type());
}

// The wgmma that is the first to use an accumulator after `store`, if both cover all of it.
WgmmaOp next_sum(StoreOp store) {
  if (!store.getRef().getDefiningOp<AllocOp>()) return {};
  for (OpOperand* access : accesses_of(store.getRef())) {
    auto wgmma = dyn_cast<WgmmaOp>(access->getOwner());
    if (wgmma && wgmma.getAccumulator().getType() == store.getRef().getType() &&
        wgmma->getBlock() == store->getBlock() && store->isBeforeInBlock(wgmma) &&
        is_untouched_between(store.getRef(), store, wgmma)) {
      return wgmma;
    }
  }
  return {};
}

}  // namespace

// In a kernel that is one basic block, ptxas 13.0 forgets that a wgmma changes its accumulator, and
// reuses what it computed from the old values. An exit that is never taken makes a second block.
void TensorCores::enter() {
  const auto is_accumulator = [](Operation* op) {
    auto alloc = dyn_cast<AllocOp>(op);
    return alloc && alloc.getType().getSpace() == Space::accumulator;
  };
  if (!has_op(b_.kernel, is_accumulator)) return;
  b_.ptx(
      "{ .reg .b32 bytes; .reg .pred never; mov.u32 bytes, %dynamic_smem_size; "
      "setp.eq.u32 never, bytes, 0xFFFFFFFF; @never exit; }");
}

layout::AccumulatorSplit TensorCores::split_of(Value accumulator) const {
  const ArrayRef<int64_t> whole = View(accumulator).root_type().getShape();
  return {whole[0], whole[1], b_.team.width};
}

std::array<int64_t, 2> TensorCores::own_part(Value accumulator, RefType type) const {
  const auto [down, across] = split_of(accumulator);
  return {type.getShape()[0] / down, type.getShape()[1] / across};
}

SmallVector<std::string> TensorCores::registers_of(Value accumulator) {
  const View view(accumulator);
  const std::array whole = own_part(accumulator, view.root_type());
  const auto [number, is_new] = numbers_.try_emplace(view.root, numbers_.size());
  if (is_new) {
    b_.declare(fmt::format(".reg .{} %acc{}_<{}>;", ptx_type(accumulator), number->second,
                           whole[0] * whole[1] / layout::warpgroup_size));
  }
  // A thread has half a register for each column of each 64 rows.
  const std::array shape = own_part(accumulator, ref_type(accumulator));
  const int64_t first_row = view.start_fact(0, b_.facts).min;
  const int64_t first_column = view.start_fact(1, b_.facts).min;
  SmallVector<std::string> names;
  for (int64_t row = first_row; row < first_row + shape[0]; row += Target::wgmma_rows) {
    const int64_t first = (row / Target::wgmma_rows * whole[1] + first_column) / 2;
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
    text += fmt::format("mov.b32 ${}, {}; ", index, name);
  b_.define(load, b_.ptx(text, {},
                         SmallVector<Type>(names.size(), getElementTypeOrSelf(load.getType()))));
}

void TensorCores::store(StoreOp store) {
  if (const WgmmaOp first = is_zero(store.getValue()) ? next_sum(store) : WgmmaOp()) {
    overwriting_.insert(first);
    return;
  }
  llvm::MapVector<Value, size_t> inputs;
  std::string text;
  for (auto [name, value] :
       llvm::zip(registers_of(store.getRef()), b_.elements(store.getValue()))) {
    text += fmt::format("mov.b32 {}, ${}; ", name,
                        inputs.try_emplace(value, inputs.size()).first->second);
  }
  b_.ptx(text, llvm::to_vector(llvm::make_first_range(inputs)));
}

SmallVector<std::string> TensorCores::hold(Value tile) {
  const SmallVector<Value> elements = b_.elements(tile);
  const size_t number = held_tiles_++;
  const size_t in_word = 32 / storage_bits(getElementTypeOrSelf(tile));
  b_.declare(fmt::format(".reg .b32 %held{}_<{}>;", number, elements.size() / in_word));
  SmallVector<std::string> names;
  SmallVector<Value> words;
  std::string text;
  for (const size_t word : llvm::seq(elements.size() / in_word)) {
    names.push_back(fmt::format("%held{}_{}", number, word));
    words.push_back(in_word == 4 ? four_columns(b_, elements, word)
                                 : b_.pack(ArrayRef(elements).slice(in_word * word, in_word)));
    text += fmt::format("mov.b32 {}, ${}; ", names.back(), word);
  }
  b_.ptx(text, words);
  return names;
}

LogicalResult TensorCores::multiply(WgmmaOp wgmma) {
  std::optional<Matrix> a;
  const auto use = [&](Value ref) { return uses_[View(ref).root]++; };
  if (!wgmma.has_a_in_registers()) a.emplace(b_, wgmma.getA(), 1, use(wgmma.getA()));
  Matrix b(b_, wgmma.getB(), 0, use(wgmma.getB()));
  const auto [down, across] = split_of(wgmma.getAccumulator());
  const auto [rows, columns] = own_part(wgmma.getAccumulator(), wgmma.getAccumulator().getType());
  const Value member = b_.udiv(b_.thread.warp, layout::warps_per_warpgroup);
  const Value first_row = b_.mul(b_.urem(member, down), Target::wgmma_rows);
  const Value first_column = b_.mul(b_.urem(b_.udiv(member, down), across), columns);
  if ((a && failed(a->locate(wgmma, "a", first_row))) || failed(b.locate(wgmma, "b", first_column)))
    return failure();
  const int64_t length = wgmma.getB().getType().getShape()[0];
  const Type element = wgmma.getB().getType().getElementType();
  const int64_t depth = Target::wgmma_depth(storage_bits(element));
  const std::string instruction =
      fmt::format("wgmma.mma_async.sync.aligned.m64n{}k{}.{}.{}.{}", columns, depth,
                  ptx_type(wgmma.getAccumulator()),
                  a ? ptx_type(wgmma.getA(), wgmma.getAIsUnsigned())
                    : ptx_type(getElementTypeOrSelf(wgmma.getA()), wgmma.getAIsUnsigned()),
                  ptx_type(wgmma.getB(), wgmma.getBIsUnsigned()));
  const SmallVector<std::string> names = registers_of(wgmma.getAccumulator());
  const SmallVector<std::string> held = a ? SmallVector<std::string>() : hold(wgmma.getA());
  if (wgmma.getAIsUnsigned() != wgmma.getBIsUnsigned()) b_.require_ptx(84);

  b_.ptx("wgmma.fence.sync.aligned;");
  for (int64_t k = 0; k < length; k += depth) {
    for (int64_t row = 0; row < rows; row += Target::wgmma_rows) {
      const int64_t band = row / Target::wgmma_rows;
      const auto accumulator = ArrayRef(names).slice(band * columns / 2, columns / 2);
      SmallVector<Value> descriptors;
      if (a) descriptors.push_back(a->descriptor(row * down, k));
      descriptors.push_back(b.descriptor(0, k));
      // In its layout, each step along k is the four registers that wgmma wants.
      const std::string factors =
          a ? "$0, $1"
            : fmt::format(
                  "{{{}}}, $0",
                  fmt::join(ArrayRef(held).slice((band * length + k) / depth * 4, 4), ", "));
      b_.ptx(fmt::format("{} {{{}}}, {}, {};", instruction, fmt::join(accumulator, ", "), factors,
                         immediates(k > 0 || !overwriting_.contains(wgmma), element, a, b)),
             descriptors);
    }
  }
  b_.ptx("wgmma.commit_group.sync.aligned;");
  return success();
}

void TensorCores::wait(WgmmaWaitOp wait) {
  b_.ptx(fmt::format("wgmma.wait_group.sync.aligned {};", wait.getPending()));
}

}  // namespace inlay::ir
