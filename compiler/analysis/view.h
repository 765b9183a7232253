// A ref, traced back through its views to the memory that it shows.
#pragma once

#include "inlay/compiler/analysis/facts.h"

namespace inlay::ir {

/// Whether an op, which may be null, only makes one ref out of another.
bool is_view(Operation* op);
/// The author's name for the root of a view.
std::string label_of(Operation* root);

struct View {
  /// One slice of a dimension. An index has a null size.
  struct Cut {
    Value start;
    Value size;
  };

  /// A size that the view may overhang. The view starts `starts`, summed, into it.
  struct Bound {
    SmallVector<Value> starts;
    Value size;  ///< Null where `root_size` is.
    bool is_root;
  };

  explicit View(Value ref);

  // A reshape changes the root's dimensions for the views after it, so those are the ones meant.

  RefType root_type() const { return root_type_; }
  /// Of a view of shared memory.
  layout::SharedLayout shared_layout() const;
  /// Whether these root dimensions, of which there are some, all count a swizzled matrix's rows.
  bool are_swizzled_rows(ArrayRef<int64_t> dims) const;
  /// Of an operand, or of semaphores that a launch sizes. Otherwise null.
  Value root_size(int64_t root_dim) const;
  /// The view's dimension that runs along a root dimension; none if that was indexed away.
  std::optional<int64_t> view_dim(int64_t root_dim) const;

  /// The terms whose sum is the view's first coordinate along a root dimension.
  SmallVector<Value> starts(int64_t root_dim) const;
  Fact start_fact(int64_t root_dim, Facts& facts) const;
  /// The bounds along a root dimension that the view is not proved to respect.
  SmallVector<Bound> open_bounds(int64_t root_dim, Facts& facts) const;

  Operation* root = nullptr;              ///< An operand, an allocation or an array of semaphores.
  Value peer;                             ///< The rank that has the memory; null for this one.
  SmallVector<SmallVector<Cut, 2>> cuts;  ///< For each root dimension, outermost first.
  SmallVector<int64_t> root_dims;         ///< For each dimension of the view.
  Value block;  ///< The block of the cluster that has the memory; null for this one.
  SmallVector<Value> root_sizes;    ///< Empty where `root_size` is null.
  SmallVector<Value> root_strides;  ///< Of an operand.
  SmallVector<Operation*, 1> reshapes;
  int64_t unreshaped_dims = max_rank;  ///< The leading root dimensions that those leave alone.
  int64_t row_dims = 1;                ///< Those that a swizzled matrix's rows are split into.

 private:
  void reshape(ReshapeOp op);

  RefType root_type_;
};

/// In elements, the largest power of two, up to 1024 bytes, that divides the address of a shared
/// view's first element before any swizzle permutes it.
int64_t shared_alignment(const View& view, Facts& facts);

/// The most neighbouring elements along the last dimension of a view of global or shared memory, a
/// power of two, that one aligned access under one mask can move.
int64_t aligned_run(Value ref, Facts& facts);

/// The dimensions of a view of global memory, with one whose elements are neighbours last.
SmallVector<int64_t> coalescing_order(Value ref);

/// The ops that use an allocation or operand, through any views.
SmallVector<OpOperand*> accesses_of(Value ref);

}  // namespace inlay::ir
