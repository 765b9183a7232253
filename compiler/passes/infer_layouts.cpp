// Tiles that meet in an elementwise op or a carry form a class with one layout. Accumulators and
// explicit requests anchor it. A layout spreads from class to class through reductions, broadcasts,
// transpositions and most reshapes, which then cost nothing; the largest class that none reaches is
// laid out for coalesced access, in blocks if it is accessed transposed too, in lines if it is
// scanned or sorted, and so on. No elementwise op ever moves elements between threads.
#include <unordered_map>

#include "llvm/ADT/EquivalenceClasses.h"

#include "inlay/compiler/analysis/tiles.h"
#include "inlay/compiler/ir/diagnostics.h"
#include "inlay/compiler/layout/reshaping.h"
#include "inlay/compiler/passes/passes.h"
#include "inlay/compiler/passes/remake_tiles.h"

namespace inlay::ir {
namespace {

// Whether it is one of the equal blocks that its source can be cut into.
bool is_aligned_slice(RearrangeOp move) {
  const std::vector<int64_t> strides =
      layout::ElementMap::row_major(move.getSource().getType().getShape()).strides;
  if (move.getStrides() != ArrayRef(strides)) return false;
  int64_t rest = move.getOffsetAttr().getInt();
  for (auto [stride, size] : llvm::zip(strides, shape_of(move.getType()))) {
    if (rest / stride % size != 0) return false;
    rest %= stride;
  }
  return true;
}

class Inference {
 public:
  LogicalResult run(KernelOp kernel) {
    width_ = kernel.program_width();
    kernel.walk([this](Operation* op) { connect(op); });

    for (auto [tile, request] : requests_) {
      if (failed(anchor(class_of(tile), request))) return failure();
    }
    for (const auto& [tile, element] : accessed_) {
      int& bits = class_of(tile).access_bits;
      bits = std::max(bits, storage_bits(element));
    }
    for (const Value tile : reshaped_) class_of(tile).is_reshaped = true;
    for (const auto& [tile, dim] : lines_) class_of(tile).line_dim = dim;
    for (const Link& link : links_) class_of(link.from).links.push_back(&link);

    for (const auto& [tile, request] : requests_) class_of(tile).layout = own_layout(tile);
    for (const auto& [tile, request] : requests_) spread(tile);
    std::ranges::stable_sort(tiles_, std::greater{}, [this](Value tile) { return priority(tile); });
    for (Value tile : tiles_) {
      if (!class_of(tile).layout) {
        class_of(tile).layout = own_layout(tile);
        spread(tile);
      }
      const auto layout = LayoutAttr::get(tile.getContext(), *class_of(tile).layout);
      tile.setType(cast<RankedTensorType>(tile.getType()).cloneWithEncoding(layout));
    }
    return success();
  }

 private:
  struct Request {
    LayoutKind kind;
    Operation* op;
  };

  using Refit = std::function<std::optional<layout::RegisterLayout>(const layout::Tile&,
                                                                    std::span<const int64_t>)>;

  /// `to` can have the layout of `from`: with its dimensions renamed, or as `refit` finds.
  struct Link {
    Value from;
    Value to;
    SmallVector<int64_t> new_dims{};
    Refit refit{};
  };

  struct Class {
    std::optional<Request> anchor;
    int access_bits = 0;  // Of the widest element that is loaded or stored.
    SmallVector<const Link*> links;
    std::optional<layout::RegisterLayout> layout;
    bool is_reshaped = false;  // Or reduced, either of which blocks could make an exchange.
    bool is_blocked = false;
    std::optional<int64_t> line_dim;  // It is scanned, sorted or combined along this.
  };

  Class& class_of(Value tile) {
    return classes_[members_.getOrInsertLeaderValue(tile).getAsOpaquePointer()];
  }

  void join(ValueRange values) {
    auto tiles = llvm::make_filter_range(values, is_tile);
    for (const Value tile : tiles) members_.unionSets(*tiles.begin(), tile);
  }

  void connect_access(Operation* op, Value value, Value ref) {
    if (!is_tile(value)) return;
    const Space space = ref_type(ref).getSpace();
    if (space == Space::variable) {
      members_.unionSets(value, ref);
    } else if (space == Space::accumulator) {
      requests_.emplace_back(value, Request{LayoutKind::accumulator, op});
    } else {
      accessed_.emplace_back(value, getElementTypeOrSelf(value));
    }
  }

  void connect_reshape(RearrangeOp move) {
    reshaped_.push_back(move);
    if (is_reshape(move)) {
      links_.push_back({.from = move, .to = move.getSource(), .refit = layout::reshaped});
      links_.push_back({.from = move.getSource(), .to = move, .refit = layout::reshaped});
    } else if (is_aligned_slice(move)) {
      links_.push_back({.from = move.getSource(), .to = move, .refit = layout::sliced});
    }
  }

  void connect_move(RearrangeOp move) {
    // What is cut off stays as padding.
    if (move->removeAttr(drops_padding)) return links_.push_back({move.getSource(), move, {0, 1}});
    const std::optional<SmallVector<int64_t>> source_dims = move.source_dims();
    if (!source_dims || source_dims->size() != 2 || size_of(move) != size_of(move.getSource()))
      reshaped_.push_back(move.getSource());
    if (!is_tile(move)) return;
    if (!source_dims) return connect_reshape(move);
    links_.push_back({move, move.getSource(), *source_dims});
    // A source says nothing of the dimensions that a broadcast adds.
    if (size_of(move) != size_of(move.getSource())) return;
    SmallVector<int64_t> result_dims(move.getSource().getType().getRank(), layout::no_dim);
    for (auto [dim, source_dim] : llvm::enumerate(*source_dims)) {
      if (source_dim != layout::no_dim) result_dims[source_dim] = static_cast<int64_t>(dim);
    }
    links_.push_back({move.getSource(), move, result_dims});
  }

  void connect_reduction(ReduceOp op) {
    constexpr int64_t fields_of_word = 8;
    reshaped_.push_back(op.getSource());
    if (!is_tile(op)) return;
    links_.push_back({op.getSource(), op, op.result_dims()});
    // A bitcast joins a few neighbours into a word, so whoever needs the word should hold them.
    const ArrayRef<int64_t> shape = shape_of(op.getSource().getType());
    if (!getElementTypeOrSelf(op).isInteger() || shape.back() > fields_of_word ||
        op.getDims() != ArrayRef(std::ssize(shape) - 1))
      return;
    const auto with_fields = [](const layout::Tile& words, std::span<const int64_t> fields) {
      layout::RegisterLayout own = words.layout;
      if (fields.back() > 1)
        own.registers.insert(own.registers.begin(), {fields.back(), std::ssize(fields) - 1, 1});
      return own;
    };
    links_.push_back({.from = op, .to = op.getSource(), .refit = with_fields});
  }

  // Returns the first source.
  Value connect_lines(ValueRange sources, ValueRange results, int64_t dim) {
    join(sources);
    join(results);
    reshaped_.push_back(sources.front());
    lines_.emplace_back(sources.front(), dim);
    return sources.front();
  }

  void connect_combine(CombineOp op) {
    const int64_t dim = op.getDimAttr().getInt();
    const Value source = connect_lines(op.getSources(), op.getResults(), dim);
    if (op.is_scan()) return join({source, op.getResult(0)});
    if (!is_tile(op.getResult(0))) return;
    const auto totals = [dim](const layout::Tile& tile, auto) {
      return layout::CombinePlan(tile, dim, true).totals.layout;
    };
    links_.push_back({.from = source, .to = op.getResult(0), .refit = totals});
  }

  void connect_sort(SortOp op) {
    const int64_t dim = op.getDimAttr().getInt();
    const auto sorted = [dim](const layout::Tile& tile, std::span<const int64_t> shape) {
      return layout::SortPlan(tile, dim, shape[dim]).sorted.layout;
    };
    links_.push_back({.from = connect_lines(op.getSources(), op.getResults(), dim),
                      .to = op.getResult(0),
                      .refit = sorted});
  }

  void connect_pieces(ConcatenateOp op) {
    const auto resized = [dim = op.getDimAttr().getInt()](const layout::Tile& tile,
                                                          std::span<const int64_t> shape) {
      return layout::resized(tile, dim, shape[dim]);
    };
    reshaped_.push_back(op);
    for (const Value piece : op.getSources()) {
      reshaped_.push_back(piece);
      links_.push_back({.from = op, .to = piece, .refit = resized});
      links_.push_back({.from = piece, .to = op, .refit = resized});
    }
  }

  void connect(Operation* op) {
    llvm::copy_if(op->getResults(), std::back_inserter(tiles_), is_tile);
    if (auto loop = dyn_cast<scf::ForOp>(op)) {
      llvm::copy_if(loop.getRegionIterArgs(), std::back_inserter(tiles_), is_tile);
      for (auto [initial, carried, result] :
           llvm::zip(loop.getInitArgs(), loop.getRegionIterArgs(), loop.getResults())) {
        join({initial, carried, result});
      }
    } else if (isa<scf::YieldOp>(op)) {
      for (auto [value, result] : llvm::zip(op->getOperands(), op->getParentOp()->getResults())) {
        join({value, result});
      }
    } else if (auto load = dyn_cast<LoadOp>(op)) {
      connect_access(op, load, load.getRef());
    } else if (auto store = dyn_cast<StoreOp>(op)) {
      connect_access(op, store.getValue(), store.getRef());
    } else if (auto send = dyn_cast<SendOp>(op)) {
      connect_access(op, send.getValue(), send.getRef());
    } else if (auto receive = dyn_cast<ReceiveOp>(op)) {
      connect_access(op, receive, receive.getRef());
    } else if (isa<GatherOp, ScatterOp, AtomicOp>(op)) {
      const Value tile = isa<ScatterOp>(op) ? op->getOperand(0) : op->getResult(0);
      for (const Value operand : op->getOperands()) join({operand, tile});
      accessed_.emplace_back(tile, getElementTypeOrSelf(tile));
      // No two threads may hold the same element of an atomic.
      if (isa<AtomicOp>(op)) requests_.emplace_back(tile, Request{LayoutKind::coalesced, op});
    } else if (auto copy = dyn_cast<GatherInOp>(op)) {
      join(copy.getIndices());
      if (copy.row_gather()) {
        requests_.emplace_back(copy.getIndices().front(), Request{LayoutKind::coalesced, op});
      } else if (!copy.getIndices().empty()) {
        accessed_.emplace_back(copy.getIndices().front(),
                               copy.getTarget().getType().getElementType());
      }
    } else if (auto wgmma = dyn_cast<WgmmaOp>(op)) {
      const LayoutKind kind = wgmma.getB().getType().getElementType().isTF32()
                                  ? LayoutKind::tf32_operand
                                  : LayoutKind::accumulator;
      if (wgmma.has_a_in_registers()) requests_.emplace_back(wgmma.getA(), Request{kind, op});
    } else if (auto reduction = dyn_cast<ReduceOp>(op)) {
      connect_reduction(reduction);
    } else if (auto move = dyn_cast<RearrangeOp>(op)) {
      connect_move(move);
    } else if (auto combine = dyn_cast<CombineOp>(op)) {
      connect_combine(combine);
    } else if (auto sort = dyn_cast<SortOp>(op)) {
      connect_sort(sort);
    } else if (auto whole = dyn_cast<ConcatenateOp>(op)) {
      connect_pieces(whole);
    } else if (auto take = dyn_cast<TakeOp>(op)) {
      join({take.getPositions(), take});
    } else if (op->getNumResults() == 1 || isa<InlinePtxOp>(op)) {
      join(op->getResults());
      for (const Value operand : op->getOperands()) join({operand, op->getResult(0)});
    }
    if (auto request = dyn_cast<RequireLayoutOp>(op)) {
      requests_.emplace_back(request, Request{request.getKind(), op});
    }
  }

  static LogicalResult anchor(Class& tiles, Request request) {
    if (!tiles.anchor) tiles.anchor = request;
    if (tiles.anchor->kind == request.kind) return success();
    return reject(request.op,
                  "this tile needs the {} layout, but it meets one that has the {} layout from {}; "
                  "pass one of them through convert_layout()",
                  stringifyLayoutKind(request.kind).str(),
                  stringifyLayoutKind(tiles.anchor->kind).str(),
                  line_of(tiles.anchor->op->getLoc()));
  }

  std::pair<int64_t, bool> priority(Value tile) {
    return {size_of(tile), class_of(tile).access_bits > 0};
  }

  layout::RegisterLayout own_layout(Value tile) {
    const ArrayRef<int64_t> shape = shape_of(tile.getType());
    Class& tiles = class_of(tile);
    const int64_t width = width_ > 1 ? width_at(&tile.getParentBlock()->front()) : 1;
    if (tiles.anchor && tiles.anchor->kind == LayoutKind::accumulator) {
      return layout::RegisterLayout::accumulator(shape[0], shape[1], width);
    }
    if (tiles.anchor && tiles.anchor->kind == LayoutKind::tf32_operand)
      return layout::RegisterLayout::tf32_operand(shape[0], shape[1], width);
    if (auto copy = dyn_cast_or_null<GatherInOp>(tiles.anchor ? tiles.anchor->op : nullptr))
      return copy.row_gather()->rows();
    if (!tiles.anchor && is_accessed_both_ways(tiles)) {
      if (auto blocks = layout::RegisterLayout::blocked(shape, tiles.access_bits, width)) {
        tiles.is_blocked = true;
        return *blocks;
      }
    }
    const int bits = tiles.access_bits > 0 ? tiles.access_bits : 32;
    if (!tiles.anchor && tiles.line_dim)
      return layout::RegisterLayout::in_lines(shape, *tiles.line_dim, bits, width);
    return layout::RegisterLayout::coalesced(shape, bits, width);
  }

  static bool transposes(const Link& link) { return link.new_dims == SmallVector<int64_t>{1, 0}; }

  bool is_accessed_both_ways(const Class& tiles) {
    const auto suits = [](const Class& each) {
      return each.access_bits > 0 && !each.is_reshaped && !each.layout;
    };
    return suits(tiles) && llvm::any_of(tiles.links, [&](const Link* link) {
             return transposes(*link) && suits(class_of(link->to));
           });
  }

  // The source of a broadcast is repeated in many threads, each of which would sort all of it.
  bool repeats_lines(Value tile, const layout::RegisterLayout& offered) {
    constexpr int64_t few_registers = 16;
    const int64_t registers = layout::count(offered.registers);
    return class_of(tile).line_dim && registers > few_registers &&
           registers > 4 * layout::count(own_layout(tile).registers);
  }

  void spread(Value origin) {
    for (SmallVector<Value> reached{origin}; !reached.empty();) {
      const Class& from = class_of(reached.pop_back_val());
      for (const Link* link : from.links) {
        std::optional<layout::RegisterLayout>& next = class_of(link->to).layout;
        if (next) continue;
        next = !link->refit ? layout::project(*from.layout, link->new_dims)
                            : link->refit({shape_of(link->from.getType()), *from.layout},
                                          shape_of(link->to.getType()));
        if (next && repeats_lines(link->to, *next)) next.reset();
        if (!next) continue;
        if (from.is_blocked && transposes(*link)) next = next->with_runs_along(1);
        reached.push_back(link->to);
      }
    }
  }

  int64_t width_ = 1;
  llvm::EquivalenceClasses<Value> members_;
  std::unordered_map<const void*, Class> classes_;  // By leader; references stay valid.
  std::vector<Link> links_;
  SmallVector<Value> tiles_;
  SmallVector<std::pair<Value, Type>> accessed_;  // With the elements that it lays out in memory.
  SmallVector<Value> reshaped_;
  SmallVector<std::pair<Value, int64_t>> lines_;
  SmallVector<std::pair<Value, Request>> requests_;
};

}  // namespace

LogicalResult infer_layouts(KernelOp kernel) {
  remake_free_tiles(kernel);
  if (failed(Inference().run(kernel))) return failure();
  kernel.walk([](RequireLayoutOp request) {
    request.replaceAllUsesWith(request.getSource());
    request.erase();
  });
  return success();
}

}  // namespace inlay::ir
