// An element's coordinates are a part that depends on the thread plus a constant that depends on
// the register. The first is computed once for an access, and the second becomes an immediate.
#include "inlay/compiler/lowering/tile_access.h"

#include <map>
#include <numeric>

#include "inlay/compiler/analysis/signature.h"

namespace inlay::ir {
namespace {

using layout::Coordinates;

constexpr int64_t max_access_bytes = 16;

class TileAccess {
 public:
  TileAccess(Emitter& b, Value ref, Type tile, Value rank)
      : b_(b),
        view_(ref),
        shape_(shape_of(tile)),
        element_(getElementTypeOrSelf(tile)),
        element_bytes_(storage_bits(element_) / 8),
        count_(elements_per_thread(tile)),
        operand_(dyn_cast<OperandOp>(view_.root)) {
    if (!shape_.empty()) layout_ = layout_of(tile);
    uses_matrices_ = fits_matrices();
    width_ = uses_matrices_ ? 8 : vector_width();
    locate_thread();
    if (operand_) locate_in_global(rank);
  }

  SmallVector<Value> load() {
    SmallVector<Value> elements;
    while (std::ssize(elements) < count_) {
      const Piece piece = piece_at(std::ssize(elements));
      const SmallVector<Type> types(piece.words, b_.word_type(word_bits()));
      const std::string text = fmt::format("{} {}, [${}+{}];", instruction("ld", piece.words),
                                           word_list(0, piece.words), piece.words, piece.offset);
      for (const Value word : b_.ptx_if(piece.is_valid, text, piece.address, types)) {
        llvm::append_range(elements, b_.from_word(word, element_, elements_per_word()));
      }
    }
    return elements;
  }

  void store(ArrayRef<Value> elements) {
    const Value is_owner = shape_.empty() ? b_.thread.leads_warpgroup : b_.owns_elements(layout_);
    for (int64_t first = 0; first < count_;) {
      const Piece piece = piece_at(first);
      SmallVector<Value> operands{piece.address};
      for (int64_t word = 0; word < piece.words; ++word, first += elements_per_word()) {
        operands.push_back(b_.to_word(elements.slice(first, elements_per_word())));
      }
      b_.ptx_if(b_.bit_and(is_owner, piece.is_valid),
                fmt::format("{} [$0+{}], {};", instruction("st", piece.words), piece.offset,
                            word_list(1, piece.words)),
                operands);
    }
  }

 private:
  // What one instruction moves.
  struct Piece {
    Value address;
    int64_t offset;
    int64_t words;
    Value is_valid;
  };

  int64_t root_rank() const { return std::ssize(view_.cuts); }

  // The largest power of two, in elements, at which every row of the view is aligned.
  int64_t shared_row_alignment() {
    const layout::SharedLayout layout = cast<AllocOp>(view_.root).shared_layout();
    int64_t bytes = shared_alignment(view_, b_.facts);
    for (const int64_t dim : view_.root_dims) {
      if (dim != root_rank() - 1) bytes = std::gcd(bytes, layout.stride(dim));
    }
    return bytes / element_bytes_;
  }

  int64_t global_row_alignment(int64_t row_dim) {
    int64_t elements = operand_.getAlignmentAttr().getInt() / element_bytes_;
    for (const int64_t dim : llvm::seq(root_rank())) {
      const Fact stride = b_.facts.of(operand_.getStrides()[dim]);
      elements = std::gcd(elements, (view_.start_fact(dim, b_.facts) * stride).divisor);
      if (dim != row_dim && view_.view_dim(dim)) elements = std::gcd(elements, stride.divisor);
    }
    // One mask covers a whole vector, so no edge may fall inside one.
    for (const View::Bound& bound : view_.open_bounds(row_dim, b_.facts)) {
      elements = std::gcd(elements, b_.facts.of(bound.size).divisor);
      for (const Value start : bound.starts)
        elements = std::gcd(elements, b_.facts.of(start).divisor);
    }
    return elements;
  }

  int64_t vector_width() {
    if (shape_.empty()) return 1;
    const int64_t last = std::ssize(shape_) - 1;
    const int64_t row_dim = view_.root_dims[last];
    if (operand_ ? constant_of(operand_.getStrides()[row_dim]) != 1 : row_dim != root_rank() - 1) {
      return 1;
    }
    const int64_t run = std::gcd(std::gcd(layout_.run_length(last), shape_[last]),
                                 max_access_bytes / element_bytes_);
    return std::gcd(run, operand_ ? global_row_alignment(row_dim) : shared_row_alignment());
  }

  // ldmatrix and stmatrix move 8 x 8 matrices of 16-bit elements in the accumulator's layout.
  bool fits_matrices() {
    return !operand_ && element_bytes_ == 2 && shape_.size() == 2 &&
           layout_ == layout::RegisterLayout::accumulator(shape_[0], shape_[1]) &&
           view_.root_dims[1] == root_rank() - 1 && shared_row_alignment() % 8 == 0;
  }

  void locate_thread() {
    if (shape_.empty()) return;
    // For matrices, each lane addresses a row of eight elements rather than its own.
    const layout::Digits matrix_rows{{16, 0, 1}, {2, 1, 8}};
    thread_ = b_.thread_coordinates(uses_matrices_ ? matrix_rows : layout_.lanes, layout_.warps,
                                    shape_.size());
  }

  Value global_position(ArrayRef<Value> starts, int64_t root_dim) {
    const Value start = b_.sum(starts, 64);
    const std::optional<int64_t> dim = view_.view_dim(root_dim);
    return dim ? b_.add(start, b_.resize(thread_[*dim], 64)) : start;
  }

  Value byte_stride(int64_t root_dim) {
    return b_.mul(b_.scalar(operand_.getStrides()[root_dim]), element_bytes_);
  }

  void locate_in_global(Value rank) {
    global_address_ =
        b_.parameter(Emitter::ParameterKind::address, signature_index(operand_), rank);
    for (const int64_t dim : llvm::seq(root_rank())) {
      const Value offset = b_.mul(global_position(view_.starts(dim), dim), byte_stride(dim));
      global_address_ = b_.add(global_address_, offset);
    }
  }

  Value mask_along(int64_t root_dim, int64_t offset) {
    Value& mask = masks_[{root_dim, offset}];
    if (mask) return mask;
    mask = b_.truth(true);
    const std::optional<int64_t> dim = view_.view_dim(root_dim);
    if (dim && layout_.thread_reach(*dim) + offset >= shape_[*dim]) {
      mask = b_.lt(thread_[*dim], shape_[*dim] - offset);
    }
    if (!operand_) return mask;
    for (const View::Bound& bound : view_.open_bounds(root_dim, b_.facts)) {
      const Value position = b_.add(global_position(bound.starts, root_dim), offset);
      mask = b_.bit_and(b_.within(position, b_.max(b_.scalar(bound.size), 0)), mask);
    }
    return mask;
  }

  void address_in_global(const Coordinates& offset, Piece& piece) {
    Value bytes = b_.int64(0);
    for (const int64_t dim : llvm::seq(root_rank())) {
      if (offset[dim] != 0) bytes = b_.add(b_.mul(byte_stride(dim), offset[dim]), bytes);
    }
    const std::optional<int64_t> known = constant_of(bytes);
    piece.offset = known && llvm::isInt<32>(*known) ? *known : 0;
    piece.address = piece.offset == known ? global_address_ : b_.add(global_address_, bytes);
  }

  // Whole panels and whole groups of eight rows leave the swizzle alone, so they are immediates.
  void address_in_shared(Coordinates offset, Piece& piece) {
    const layout::SharedLayout layout = cast<AllocOp>(view_.root).shared_layout();
    Coordinates residue(root_rank());
    if (layout.swizzle() != 0) {
      residue[root_rank() - 1] = offset[root_rank() - 1] % layout.panel_columns();
      residue[root_rank() - 2] = offset[root_rank() - 2] % layout::swizzle_rows;
      for (auto [whole, part] : llvm::zip(offset, residue)) whole -= part;
    }
    piece.offset = layout.offset(offset);
    Value& address = shared_addresses_[residue];
    if (!address) {
      SmallVector<Value> coordinates = b_.shared_origin(view_);
      for (auto [dim, root_dim] : llvm::enumerate(view_.root_dims)) {
        coordinates[root_dim] =
            b_.add(thread_[dim], b_.add(coordinates[root_dim], residue[root_dim]));
      }
      address = b_.shared_address(view_, coordinates);
      address = b_.bit_xor(address, b_.bit_and(b_.shr(address, 3), layout.permuted_bits()));
    }
    piece.address = address;
  }

  Piece piece_at(int64_t first_register) {
    const Coordinates in_view = layout::offset_of(layout_.registers, first_register, shape_.size());
    Coordinates in_root(root_rank());
    for (auto [dim, root_dim] : llvm::enumerate(view_.root_dims)) in_root[root_dim] = in_view[dim];

    Piece piece{.words = width_ / elements_per_word(), .is_valid = b_.truth(true)};
    if (uses_matrices_ && in_view[1] + 16 > shape_[1]) piece.words = 2;
    for (const int64_t dim : llvm::seq(root_rank())) {
      piece.is_valid = b_.bit_and(mask_along(dim, in_root[dim]), piece.is_valid);
    }
    if (operand_) {
      address_in_global(in_root, piece);
    } else {
      address_in_shared(in_root, piece);
    }
    return piece;
  }

  int64_t elements_per_word() const { return std::clamp<int64_t>(4 / element_bytes_, 1, width_); }
  unsigned word_bits() const { return elements_per_word() * element_bytes_ * 8; }

  std::string instruction(const char* direction, int64_t words) const {
    if (uses_matrices_)
      return fmt::format("{}matrix.sync.aligned.m8n8.x{}.shared.b16", direction, words);
    return fmt::format("{}.{}{}.b{}", direction, operand_ ? "global" : "shared",
                       words > 1 ? fmt::format(".v{}", words) : "", word_bits());
  }

  static std::string word_list(int64_t first, int64_t words) {
    return words > 1 ? operand_list(first, words) : fmt::format("${}", first);
  }

  Emitter& b_;
  View view_;
  ArrayRef<int64_t> shape_;
  Type element_;
  int64_t element_bytes_;
  int64_t count_;
  OperandOp operand_;  // Null for shared memory.
  layout::RegisterLayout layout_;
  bool uses_matrices_ = false;
  int64_t width_ = 1;          // Elements an instruction.
  SmallVector<Value> thread_;  // The coordinates of the thread's first element in the view.
  Value global_address_;
  std::map<Coordinates, Value> shared_addresses_;
  std::map<std::pair<int64_t, int64_t>, Value> masks_;
};

}  // namespace

void lower_memory_load(Emitter& b, LoadOp load, Value rank) {
  b.define(load, TileAccess(b, load.getRef(), load.getType(), rank).load());
}

void lower_memory_store(Emitter& b, StoreOp store, Value rank) {
  TileAccess(b, store.getRef(), store.getValue().getType(), rank)
      .store(b.elements(store.getValue()));
}

}  // namespace inlay::ir
