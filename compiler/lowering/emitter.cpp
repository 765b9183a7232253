#include "inlay/compiler/lowering/emitter.h"

#include "llvm/Support/SaveAndRestore.h"

#include "inlay/compiler/analysis/signature.h"
#include "inlay/compiler/ir/diagnostics.h"

namespace inlay::ir {
namespace {

inlay::detail::SharedBuffer describe_buffer(AllocOp alloc) {
  const layout::SharedLayout layout = alloc.shared_layout();
  std::vector<int64_t> strides(alloc.getType().rank());
  for (auto [dim, stride] : llvm::enumerate(strides)) stride = layout.stride(dim);
  return {.name = alloc.getLabel().str(),
          .type = describe_ref(alloc),
          .offset = alloc.getOffsetAttr().getInt(),
          .bytes = layout.bytes(),
          .declared_at = author_line(alloc.getLoc()),
          .element_bits = layout.element_bits(),
          .shape = alloc.getType().getShape(),
          .strides = strides,
          .swizzle_bytes = static_cast<int>(layout.swizzle()),
          .panel_stride = layout.panel_stride(),
          .arrivals = static_cast<int64_t>(alloc.getArrivals().value_or(0)),
          .has_padding = alloc.getHasPadding()};
}

}  // namespace

Emitter::Emitter(KernelOp kernel, const CompileOptions& options,
                 inlay::detail::LaunchRecipe& launch)
    : FunctionBuilder(kernel, launch), options(options) {
  team.width = kernel.program_width();
  place_thread(special_register("tid.x"));
  // Only if these are made on entry does ptxas know that one thread issues each copy.
  thread.leads_warp = ptx_value("elect.sync _|$0, -1;", {}, getI1Type());
  thread.leads_warpgroup = bit_and(thread.leads_warp, eq(thread.warp, 0));
  thread.is_in_step = truth(true);
  kernel.walk([&](Operation* op) {
    if (auto alloc = dyn_cast<AllocOp>(op); alloc && alloc.getOffset()) {
      shared_buffers_[op] = static_cast<int>(launch.shared_buffers.size());
      launch.shared_buffers.push_back(describe_buffer(alloc));
    }
    if (auto arrival = dyn_cast<ArriveOp>(op))
      arrived_on[View(arrival.getBarrier()).root] = width_at(op) * layout::warps_per_warpgroup;
    shares_memory |= isa<InBlockOp>(op);
    if (auto draw = dyn_cast<DrawOp>(op)) drawn_to.insert(View(draw.getBarrier()).root);
  });
}

void Emitter::place_thread(Value index) {
  thread.index = index;
  thread.lane = urem(index, layout::warp_size);
  // The shuffle shows ptxas that the index is uniform in the warp, and so are branches on it.
  const Value warp = ptx_value("shfl.sync.idx.b32 $0, $1, 0, 31, -1;",
                               udiv(index, layout::warp_size), getI32Type());
  const bool has_axis = kernel.axis_size(Level::warpgroup) == kernel.warpgroups();
  thread.warp = has_axis ? urem(warp, layout::warps_per_warpgroup) : warp;
  thread.warpgroup = has_axis ? udiv(warp, layout::warps_per_warpgroup) : int32(0);
  team.barrier = launch.threads == team.threads() ? int32(0) : add(thread.warpgroup, 1);
}

void Emitter::as_role(function_ref<void()> body) {
  const llvm::SaveAndRestore outer_thread(thread);
  const llvm::SaveAndRestore outer_team(team);
  place_thread(reread_register("tid.x"));
  body();
}

void Emitter::as_team(bool is_producer, function_ref<void()> body) {
  const llvm::SaveAndRestore outer_thread(thread);
  const llvm::SaveAndRestore outer_team(team);
  team.is_apart = true;
  if (is_producer) {
    team = {.barrier = int32(2), .is_apart = true};
    thread.warp = urem(thread.warp, layout::warps_per_warpgroup);
    thread.leads_warpgroup = bit_and(thread.leads_warp, eq(thread.warp, 0));
  }
  body();
}

void Emitter::locate_at(Operation* op) {
  SmallVector<int> buffers;
  for (const Value operand : op->getOperands()) {
    if (is_view(op) || !isa<RefType>(operand.getType())) continue;
    const auto buffer = shared_buffers_.find(View(operand).root);
    if (buffer != shared_buffers_.end()) buffers.push_back(buffer->second);
  }
  locate(op->getLoc(), buffers);
}

Value Emitter::sum(ArrayRef<Value> terms, unsigned bits) {
  Value total = constant(getIntegerType(bits), 0);
  for (const Value term : terms) total = add(resize(scalar(term), bits), total);
  return total;
}

Value Emitter::global_address(OperandOp operand, Value rank) {
  // Finding the index takes a walk over the kernel's constants.
  const auto [index, is_new] = operands_.try_emplace(operand);
  if (is_new) index->second = signature_index(operand);
  return parameter(ParameterKind::address, index->second, rank);
}

Value Emitter::cache_policy(CachePolicy policy) {
  return pure_ptx(fmt::format("createpolicy.fractional.L2::{}.b64 $0, 1.0;",
                              stringifyCachePolicy(policy).str()),
                  {}, getI64Type());
}

Value Emitter::shared_address(const View& view, ArrayRef<Value> root_coordinates) {
  auto alloc = cast<AllocOp>(view.root);
  const layout::SharedLayout layout = view.shared_layout();
  const int64_t packing = layout.element_bits() < 8 ? 2 : 1;
  const auto scaled = [&](int64_t elements) { return layout.bytes_of(elements * packing); };
  Value offset = int32(alloc.getOffsetAttr().getInt() * packing);
  for (auto [dim, coordinate] : llvm::enumerate(root_coordinates)) {
    offset = add(mul(coordinate, scaled(layout.stride(dim))), offset);
  }
  if (layout.swizzle() != 0) {
    const Value panel = udiv(root_coordinates.back(), layout.panel_columns());
    offset = add(mul(panel, scaled(layout.panel_stride() - layout.panel_columns())), offset);
  }
  return add(shared_base(), udiv(offset, packing));
}

SmallVector<Value> Emitter::shared_origin(const View& view) {
  return llvm::map_to_vector(llvm::seq(std::ssize(view.cuts)), [&](int64_t dim) {
    const Value start = sum(view.starts(dim), 32);
    if (options.watchdog == Watchdog::off || view.open_bounds(dim, facts).empty()) return start;
    const Value size = view.cuts[dim].back().size;
    const int64_t last = view.root_type().getShape()[dim] - (size ? facts.of(size).max : 1);
    return select(within(start, last + 1), start, 0);
  });
}

Value Emitter::shared_address(Value ref) {
  const View view(ref);
  return shared_address(view, shared_origin(view));
}

Type Emitter::held_type(Type type) {
  const Type element = getElementTypeOrSelf(type);
  return is_storage_float(element) ? getIntegerType(storage_bits(element)) : element;
}

// LLVM would pack and unpack a vector of nibbles through memory.
Value Emitter::to_word(ValueRange elements) {
  const Type element = elements.front().getType();
  const unsigned bits =
      word_type(storage_bits(element) * std::ssize(elements)).getIntOrFloatBitWidth();
  if (element.isInteger(4)) {
    Value word = constant(getIntegerType(bits), 0);
    for (auto [at, nibble] : llvm::enumerate(elements)) {
      word = bit_or(shl(resize(nibble, bits), 4 * at), word);
    }
    return word;
  }
  const auto in_bytes = [&](Value value) {
    return element.isInteger(1) ? resize(value, 8) : value;
  };
  return resize(pack(llvm::map_to_vector(elements, in_bytes)), bits);
}

SmallVector<Value> Emitter::from_word(Value word, Type element, int64_t count) {
  if (element.isInteger(4)) {
    return llvm::map_to_vector(llvm::seq(count),
                               [&](int64_t at) { return resize(shr(word, 4 * at), 4); });
  }
  word = resize(word, storage_bits(element) * count);
  if (!element.isInteger(1)) return unpack(word, element);
  return llvm::map_to_vector(unpack(word, getI8Type()), [&](Value byte) { return ne(byte, 0); });
}

void Emitter::when(Value condition, function_ref<void()> body) {
  if (matchPattern(condition, m_Zero())) return;
  auto branch = scf::IfOp::create(*this, condition, /*withElseRegion=*/false);
  const InsertionGuard guard(*this);
  setInsertionPointToStart(branch.thenBlock());
  body();
}

void Emitter::repeat(Value begin, Term end, int64_t step, function_ref<void(Value)> body) {
  const Value limit = like(begin, end);
  auto loop = scf::ForOp::create(*this, begin, limit, like(begin, step));
  const InsertionGuard guard(*this);
  setInsertionPointToStart(loop.getBody());
  body(loop.getInductionVar());
}

}  // namespace inlay::ir
