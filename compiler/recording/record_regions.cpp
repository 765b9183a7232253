// Builder's declarations and control flow.
#include "llvm/ADT/ScopeExit.h"

#include "inlay/compiler/analysis/view.h"
#include "inlay/compiler/recording/recording.h"

namespace inlay::detail {
namespace {

ir::Access access_of(OperandKind kind) {
  if (kind == OperandKind::input) return ir::Access::input;
  if (kind == OperandKind::output) return ir::Access::output;
  return kind == OperandKind::in_out ? ir::Access::in_out : ir::Access::scratch;
}

mlir::IntegerAttr optional_attr(Recording& r, std::optional<int64_t> value) {
  return value ? r.builder().getI64IntegerAttr(*value) : mlir::IntegerAttr();
}

llvm::SmallVector<int64_t> shape_from(mlir::ValueRange sizes) {
  return llvm::map_to_vector(
      sizes, [](mlir::Value size) { return ir::constant_of(size).value_or(open_size); });
}

// What decides how often a loop or a branch runs its body.
mlir::ValueRange controls_of(mlir::Operation* op) { return op->getOperands().take_front(3); }

bool reads_own_place(mlir::Operation* op) {
  constexpr std::array registers{"%smid",   "%ctaid",  "%cluster", "%tid",
                                 "%warpid", "%laneid", "%clock",   "%globaltimer"};
  auto ptx = dyn_cast<ir::InlinePtxOp>(op);
  return ptx &&
         llvm::any_of(registers, [&](const char* name) { return ptx.getText().contains(name); });
}

bool are_uniform(mlir::ValueRange values) {
  llvm::SetVector<mlir::Value> sources(values.begin(), values.end());
  for (size_t next = 0; next < sources.size(); ++next) {
    // A carry has an owner too.
    if (auto loop = mlir::scf::getForInductionVarOwner(sources[next]);
        loop && loop.getInductionVar() == sources[next]) {
      sources.insert_range(controls_of(loop));
      continue;
    }
    mlir::Operation* op = sources[next].getDefiningOp();
    if (op == nullptr || op->getNumRegions() > 0 || isa<ir::AllocOp>(op) || reads_own_place(op) ||
        ir::effects_of(op).any(&ir::Use::modifies))
      return false;
    if (auto axis = dyn_cast<ir::AxisOp>(op); axis && axis.getLevel() != ir::Level::rank)
      return false;
    sources.insert_range(op->getOperands());
  }
  return true;
}

}  // namespace

Handle Builder::extent(std::string_view name, int64_t multiple_of, int64_t max,
                       bool by_rank) const {
  return at().define<ir::ExtentOp>(name, multiple_of, max, by_rank);
}

Handle Builder::sm_count() const { return at().define<ir::SmCountOp>(); }

void Builder::hold_next_launch() const { at().create<ir::HoldNextLaunchOp>(); }

void Builder::override_plan(int64_t warpgroups, int64_t stages) const {
  at().create<ir::OverridePlanOp>(warpgroups, stages);
}

Handle Builder::operand(const OperandDeclaration& declaration) const {
  Recording& r = at();
  const auto sizes = r[declaration.sizes];
  llvm::SmallVector<int64_t> shape = shape_from(sizes);
  // They span more than any array may.
  if (declaration.table_size) shape[0] = shape[1] = open_size;
  const ir::RefType type =
      r.ref_type(ir::Space::global, shape, ir::element_type(r.context(), declaration.dtype));
  return r.define<ir::OperandOp>(type, access_of(declaration.kind), declaration.name, sizes,
                                 declaration.strides, declaration.alignment,
                                 optional_attr(r, declaration.sharded_dim),
                                 is_unsigned_integer(declaration.dtype), mlir::ArrayAttr(),
                                 optional_attr(r, declaration.table_size), declaration.is_inbox);
}

bool Builder::is_operand(Handle ref, OperandKind kind) const {
  auto operand = dyn_cast<ir::OperandOp>(ir::View(at()[ref]).root);
  return operand && operand.getAccess() == access_of(kind);
}

bool Builder::has_run_time_positions() const {
  return ir::has_op(at().kernel(), [](mlir::Operation* op) {
    auto index = dyn_cast<ir::IndexOp>(op);
    auto operand = index ? dyn_cast<ir::OperandOp>(ir::View(index).root) : nullptr;
    return operand && operand.getAccess() != ir::Access::scratch &&
           !ir::constant_of(index.getPosition());
  });
}

Handle Builder::scalar(std::string_view name, DType dtype) const {
  Recording& r = at();
  return r.define<ir::ScalarOp>(ir::element_type(r.context(), dtype), name,
                                is_unsigned_integer(dtype));
}

Handle Builder::semaphores(std::string_view name, const Handles& sizes) const {
  Recording& r = at();
  const ir::RefType type =
      r.ref_type(ir::Space::global, shape_from(r[sizes]), ir::SemaphoreType::get(r.context()));
  return r.define<ir::SemaphoresOp>(type, name, type.is_static() ? Handles() : sizes);
}

Handle Builder::axis(AxisLevel level, std::string_view name, Handle size) const {
  static_assert(static_cast<int>(AxisLevel::rank) == static_cast<int>(ir::Level::rank));
  Recording& r = at();
  if (const std::string& user = r.user_of_axes(level); !user.empty()) {
    fail(fmt::format("a {} axis cannot be declared after {}",
                     stringifyLevel(static_cast<ir::Level>(level)).str(), user));
  }
  return r.define<ir::AxisOp>(static_cast<ir::Level>(level), name, size);
}

void Builder::close_axes(AxisLevel level, std::string_view user) const {
  Recording& r = at();
  if (!r.user_of_axes(level).empty()) return;
  r.user_of_axes(level) = fmt::format("the {} at {}", user, ir::line_of(r.builder().getLoc()));
}

std::vector<DeclaredAxis> Builder::axes(AxisLevel level) const {
  Recording& r = at();
  std::vector<DeclaredAxis> found;
  for (ir::AxisOp axis : r.kernel().getOps<ir::AxisOp>()) {
    if (axis.getLevel() != static_cast<ir::Level>(level)) continue;
    found.push_back({r.wrap(axis), r.wrap(axis.getSize())});
  }
  return found;
}

void Builder::at_start(const std::function<void()>& body) const {
  Recording& r = at();
  const mlir::OpBuilder::InsertionGuard guard(r.builder());
  r.builder().setInsertionPointToStart(r.kernel().getBody());
  body();
}

Handle Builder::counter(std::string_view name) const {
  const size_t earlier = llvm::range_size(at().kernel().getOps<ir::SemaphoresOp>());
  return semaphores(fmt::format("{} {}", name, earlier), {});
}

bool Builder::runs_once() const {
  mlir::Operation* op = at().block().getParentOp();
  while (isa<ir::ScopeOp>(op)) op = op->getParentOp();
  return isa<ir::KernelOp>(op);
}

bool Builder::is_uniform(Handle value) const { return are_uniform(at()[value]); }

std::optional<SourceLine> Builder::find_divergence() const {
  mlir::Operation* op = at().block().getParentOp();
  while (isa<ir::ScopeOp, mlir::scf::ForOp, mlir::scf::IfOp>(op) && are_uniform(controls_of(op)))
    op = op->getParentOp();
  return isa<ir::KernelOp>(op) ? std::nullopt : std::optional(ir::author_line(op->getLoc()));
}

Handles Builder::loop(Handle begin, Handle end, Handle step, const Handles& carries,
                      const LoopBody& body) const {
  Recording& r = at();
  const auto bounds = r[Handles{begin, end, step}];
  if (const int64_t known = ir::constant_of(bounds[2]).value_or(1); known < 1) {
    fail(fmt::format("to count up a loop's step is 1 or more, not {}; to count down, -1 or less",
                     known));
  }
  const mlir::Value positive_step = r.builder().max(bounds[2], 1);
  const auto initial = r[carries];
  auto loop = mlir::scf::ForOp::create(r.builder(), bounds[0], bounds[1], positive_step, initial);
  loop.getBody()->clear();
  r.fill(*loop.getBody(), [&] {
    const Handle index = r.wrap(loop.getInductionVar());
    const Handles results = body(index, r.wrap_all(loop.getRegionIterArgs()));
    const auto next = at()[results];
    mlir::scf::YieldOp::create(r.builder(), next);
  });
  return r.wrap_all(loop.getResults());
}

void Builder::repeat(const std::function<Handle()>& body) const {
  Recording& r = at();
  r.fill(ir::RepeatOp::create(r.builder()).getBodyRegion().emplaceBlock(), [&] {
    const Handle again = body();
    at().create<ir::ContinueIfOp>(again);
  });
}

void Builder::branch(Handle condition, const std::function<void()>& then,
                     const std::function<void()>& otherwise) const {
  Recording& r = at();
  auto branch = mlir::scf::IfOp::create(r.builder(), r[condition], static_cast<bool>(otherwise));
  r.fill(*branch.thenBlock(), then);
  if (otherwise) r.fill(*branch.elseBlock(), otherwise);
}

void Builder::role(int64_t begin, int64_t end, std::optional<int64_t> registers,
                   const std::function<void()>& body) const {
  Recording& r = at();
  auto role = ir::RoleOp::create(r.builder(), begin, end, optional_attr(r, registers));
  mlir::Block& block = role.getBodyRegion().emplaceBlock();
  r.verify(role);
  r.fill(block, body);
}

void Builder::scope(const std::function<void()>& body) const {
  Recording& r = at();
  r.fill(ir::ScopeOp::create(r.builder()).getBodyRegion().emplaceBlock(), body);
}

void Builder::named_scope(std::string_view name, const std::function<void()>& body) const {
  Recording& r = at();
  const mlir::Location line = r.create<ir::BeginSpanOp>(name).getLoc();
  // What a body has recorded stays if it throws, so its span has to end even then.
  const llvm::scope_exit end([&] { ir::EndSpanOp::create(r.builder(), line); });
  if (body) body();
}

}  // namespace inlay::detail
