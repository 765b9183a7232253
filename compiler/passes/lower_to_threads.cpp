// Walks the kernel once, op by op. Declarations and control flow are lowered here, and
// everything else by the files in lowering/.
#include "llvm/Support/SaveAndRestore.h"

#include "inlay/compiler/analysis/signature.h"
#include "inlay/compiler/codegen/nvptx.h"
#include "inlay/compiler/ir/diagnostics.h"
#include "inlay/compiler/lowering/barriers.h"
#include "inlay/compiler/lowering/formulas.h"
#include "inlay/compiler/lowering/launch_protocol.h"
#include "inlay/compiler/lowering/ops.h"
#include "inlay/compiler/lowering/span_log.h"
#include "inlay/compiler/lowering/tensor_cores.h"
#include "inlay/compiler/lowering/tile_access.h"
#include "inlay/compiler/passes/passes.h"
#include "inlay/runtime/core/target.h"

namespace inlay::ir {
namespace {

using Kind = Emitter::ParameterKind;

void describe_launch(KernelOp kernel, inlay::detail::LaunchRecipe& launch) {
  launch.cluster_size = static_cast<int>(kernel.axis_size(Level::cluster));
  launch.threads = static_cast<int>(kernel.warpgroups() * layout::warpgroup_size);
  launch.shared_bytes = static_cast<int64_t>(kernel.getSharedBytes().value_or(0));
  launch.blocks = Expr::constant(launch.cluster_size);
  for (AxisOp axis : kernel.getOps<AxisOp>()) {
    if (axis.getLevel() != Level::grid) continue;
    // Two negative sizes must not make a positive grid.
    Expr size = host_expression(axis.getSize());
    if (Facts().of(axis.getSize()).min < 0) size = {Expr::Kind::max, 0, {size, Expr::constant(0)}};
    launch.blocks = launch.blocks.as_constant() == 1
                        ? size
                        : Expr{Expr::Kind::multiply, 0, {launch.blocks, size}};
  }
}

size_t parameter_bytes(KernelOp kernel, const inlay::detail::LaunchRecipe& launch) {
  return parameter_offsets(launch.parameters, static_cast<int>(kernel.axis_size(Level::rank)))
      .back();
}

class Lowering {
 public:
  Lowering(KernelOp kernel, const CompileOptions& options, inlay::detail::LaunchRecipe& launch)
      : b_(kernel, options, launch) {}

  LogicalResult run() {
    tensor_cores_.enter();
    start_overlap(b_);
    if (!b_.launch.overlaps) enter();
    lower_block(*b_.kernel.getBody());
    b_.locate(b_.kernel.getLoc());
    spans_.leave();
    protocol_.leave();
    checks_.leave();
    b_.finish();
    if (parameter_bytes(b_.kernel, b_.launch) > Target::usual_parameter_bytes) b_.require_ptx(81);
    return status_;
  }

 private:
  // A thread's first accesses to global memory.
  void enter() {
    protocol_.enter();
    spans_.enter();
  }

  void lower_block(Block& block) {
    const FactsInBranch narrowed(b_.facts, block);
    const llvm::SaveAndRestore met(protocol_.has_met_ranks);
    announce_bodies(b_, block);
    for (Operation& op : block) {
      if (&block == b_.kernel.getBody()) protocol_.greet_before(&op);
      // Stored IR leaves out an empty yield, and with it its line.
      if (!isa<scf::YieldOp>(op)) b_.locate_at(&op);
      lower_op(&op);
    }
  }

  void lower_op(Operation* op) {
    if (formulas_.lower(op)) return;
    TypeSwitch<Operation*>(op)
        // Refs are resolved where they are used.
        .Case<OperandOp, SemaphoresOp, AllocOp, SliceOp, IndexOp, TransposeOp, ReshapeOp, RemoteOp,
              InBlockOp>([](auto) {})
        .Case<HoldNextLaunchOp, OverridePlanOp>([](auto) {})
        .Case([&](BoundedOp index) { b_.define(index, b_.scalar(index.getIndex())); })
        .Case([&](IsProducerOp test) {
          b_.define(test, b_.ge(b_.thread.warp, b_.team.width * layout::warps_per_warpgroup));
        })
        .Case([&](ExtentOp extent) {
          b_.define(extent, b_.parameter(Kind::extent, signature_index(op)));
        })
        .Case([&](SmCountOp count) { b_.define(count, b_.parameter(Kind::sm_count)); })
        .Case([&](ScalarOp scalar) { b_.define(scalar, scalar_argument(scalar)); })
        .Case([&](TableOffsetOp offset) { b_.define(offset, table_offset(offset)); })
        .Case([&](AxisOp axis) {
          b_.define(axis, b_.resize(axis_index(axis, b_.special_register("ctaid.x")), 64));
        })
        .Case([&](scf::ForOp loop) { lower_loop(loop); })
        .Case([&](RepeatOp repeat) { lower_repeat(repeat); })
        .Case([&](ContinueIfOp end) {
          scf::ConditionOp::create(b_, checks_.continues(end), ValueRange());
        })
        .Case([&](scf::IfOp branch) { lower_branch(branch); })
        .Case([&](scf::YieldOp) { scf::YieldOp::create(b_, flatten(op->getOperands())); })
        .Case([&](LoadOp load) { lower_load(load); })
        .Case([&](StoreOp store) { lower_store(store); })
        .Case([&](GatherOp gather) {
          emit_load(b_, reach(gather.getRef(), gather.getIndices(), gather.getCache()), gather);
        })
        .Case([&](ScatterOp scatter) {
          emit_store(b_, reach(scatter.getRef(), scatter.getIndices(), scatter.getCache()),
                     scatter.getValue(), scatter.getMask());
        })
        .Case([&](PrefetchOp hint) { emit_prefetch(b_, hint.getRef()); })
        .Case([&](CombineOp combine) {
          lower(b_, combine, [&](Operation* inner) { lower_op(inner); });
        })
        .Case([&](GatherInOp copy) {
          checks_.unless_lost(
              [&] { emit_fetch(b_, reach(copy.getSource(), copy.getIndices()), copy); });
        })
        .Case([&](AtomicOp atomic) {
          emit_atomic(b_, reach(atomic.getRef(), atomic.getIndices()), atomic);
        })
        .Case([&](ThreadReduceOp reduce) { emit_reduce(b_, reach(reduce.getRef()), reduce); })
        .Case([&](WgmmaOp wgmma) {
          if (failed(tensor_cores_.multiply(wgmma))) status_ = failure();
        })
        .Case([&](WgmmaWaitOp wait) { tensor_cores_.wait(wait); })
        .Case([&](SignalOp signal) { protocol_.signal(signal); })
        .Case([&](AwaitOp await) { protocol_.await(await); })
        .Case([&](ClaimOp claim) { protocol_.claim(claim); })
        .Case([&](PeekOp peek) { protocol_.peek(peek); })
        .Case([&](AwaitRanksOp) { protocol_.await_ranks(); })
        .Case([&](SendOp send) { emit_send(b_, reach(send.getRef()), send.getValue()); })
        .Case([&](ReceiveOp receive) { emit_receive(b_, checks_, {receive.getRef()}, receive); })
        .Case([&](DrawOp draw) { checks_.unless_lost([&] { protocol_.draw(draw); }); })
        .Case<AssertOp, CheckIndexOp>([&](auto check) { checks_.check(check); })
        .Case([&](WaitOp wait) { checks_.wait(wait); })
        .Case<ArriveOp, ExpectOp, DeliverOp>(
            [&](auto arrival) { checks_.unless_lost([&] { lower(b_, arrival); }); })
        .Case([&](RunPtxOp text) { lower(b_, text, protocol_, tensor_cores_); })
        .Case([&](SetRegistersOp request) { set_registers(request.getCountAttr().getInt()); })
        .Case([&](FollowOp follow) {
          lower(b_, follow);
          enter();
        })
        .Case([&](CopyOutWaitOp wait) {
          release_held_launch(b_, wait);
          lower(b_, wait);
        })
        .Case([&](BeginSpanOp span) { spans_.begin(span); })
        .Case([&](EndSpanOp) { spans_.end(); })
        .Case([&](TensorMapOp map) {
          lower(b_, map);
          prefetch(b_, map);
        })
        .Case<TmaLoadOp, TmaStoreOp>([&](auto box) {
          checks_.unless_lost([&] { lower(b_, box, protocol_.reach(box.getRank())); });
        })
        .Case<ConvertOp, IotaOp, arith::CmpIOp, InlinePtxOp, RearrangeOp, ConcatenateOp, TakeOp,
              ReduceOp, SortOp, PhiloxOp, TestOp, PrintOp, CopyOutCommitOp, InitBarriersOp,
              InvalidateBarriersOp, SyncOp, TakeTurnOp, PassTurnOp, ProxyFenceOp>(
            [&](auto typed) { lower(b_, typed); })
        .Case<arith::SIToFPOp, arith::UIToFPOp>([&](auto) { lower_integers_to_floats(b_, op); })
        .Default([&](Operation*) { lower_arithmetic(b_, op); });
  }

  Value scalar_argument(ScalarOp scalar) {
    const Value bits = b_.parameter(Kind::scalar, signature_index(scalar));
    const Type type = b_.held_type(scalar.getType());
    return b_.unpack(b_.resize(bits, type.getIntOrFloatBitWidth()), type).front();
  }

  Value table_offset(TableOffsetOp op) {
    auto table = op.getTable().getDefiningOp<OperandOp>();
    const int64_t size = table.getTableAttr().getInt();
    Value position = b_.scalar(op.getPosition());
    if (!b_.facts.of(op.getPosition()).is_between(0, size - 1))
      position = b_.select(b_.within(position, size), position, 0);
    const Value address = b_.table_entry(signature_index(table), static_cast<int>(size), position);
    return b_.sub(address, b_.global_address(table, {}));
  }

  Value axis_index(AxisOp axis, Value cta) {
    if (constant_of(axis.getSize()) == 1) return b_.int32(0);
    if (axis.getLevel() == Level::rank) return b_.parameter(Kind::rank);
    if (axis.getLevel() == Level::warpgroup) return b_.thread.warpgroup;
    if (axis.getLevel() == Level::cluster) return b_.urem(cta, b_.launch.cluster_size);
    return grid_index(axis, b_.udiv(cta, b_.launch.cluster_size));
  }

  // The grid is flat, and a later axis varies faster. Its size may not be lowered yet.
  Value grid_index(AxisOp axis, Value cluster) {
    bool is_first = true;
    for (AxisOp other : b_.kernel.getOps<AxisOp>()) {
      if (other.getLevel() != Level::grid || other == axis) continue;
      if (other->isBeforeInBlock(axis)) {
        is_first = false;
      } else {
        cluster = b_.udiv(cluster, grid_size(other));
      }
    }
    return is_first ? cluster : b_.urem(cluster, grid_size(axis));
  }

  // An empty grid never runs, but LLVM must not see a division by zero.
  Value grid_size(AxisOp axis) {
    lower_host_expression(axis.getSize());
    return b_.resize(b_.max(b_.scalar(axis.getSize()), 1), 32);
  }

  void lower_host_expression(Value value) {
    for (const Value operand : value.getDefiningOp()->getOperands()) lower_host_expression(operand);
    lower_op(value.getDefiningOp());
  }

  SmallVector<Value> flatten(ValueRange values) const {
    SmallVector<Value> flat;
    for (const Value value : values) llvm::append_range(flat, b_.elements(value));
    return flat;
  }

  void define_all(ValueRange values, ValueRange flat) {
    for (const Value value : values) {
      const int64_t count = elements_per_thread(value.getType());
      b_.define(value, flat.take_front(count));
      flat = flat.drop_front(count);
    }
  }

  void lower_into(Block& target, Block& source) {
    const OpBuilder::InsertionGuard guard(b_);
    target.clear();
    b_.setInsertionPointToStart(&target);
    if (b_.kernel.axis_size(Level::warpgroup) > 1 && !source.empty() &&
        isa<SetRegistersOp>(source.front()))
      return b_.as_role([&] { lower_role(source); });
    scf::IfOp teams = as_producer_branch(source.getParentOp());
    if (!teams) return lower_block(source);
    b_.as_team(&source == teams.thenBlock(), [&] { lower_block(source); });
  }

  // Indices that are made anew take no register in the other roles.
  void lower_role(Block& role) {
    SmallVector<std::pair<AxisOp, Value>> outer;
    for (AxisOp axis : b_.kernel.getOps<AxisOp>()) {
      if (b_.elements(axis).empty()) continue;
      outer.emplace_back(axis, b_.scalar(axis));
      b_.define(axis, b_.resize(axis_index(axis, b_.reread_register("ctaid.x")), 64));
    }
    lower_block(role);
    for (auto [axis, index] : outer) b_.define(axis, index);
  }

  void lower_loop(scf::ForOp loop) {
    const Fact step = b_.facts.of(loop.getStep());
    const auto is_narrow = [&](Value bound) {
      return b_.facts.of(bound).is_between(0, INT32_MAX - step.max);
    };
    const unsigned bits = loop.getInductionVar().getType().getIntOrFloatBitWidth();
    if (b_.facts.of(loop.getUpperBound()).max > llvm::maxIntN(bits) - step.max + 1)
      return lower_loop_to_limit(loop);
    const unsigned working_bits = is_narrow(loop.getLowerBound()) && is_narrow(loop.getUpperBound())
                                      ? std::min(bits, 32U)
                                      : bits;
    const auto narrow = [&](Value bound) { return b_.resize(b_.scalar(bound), working_bits); };
    const Value begin = narrow(loop.getLowerBound());
    const Value end = narrow(loop.getUpperBound());
    auto lowered =
        scf::ForOp::create(b_, begin, end, narrow(loop.getStep()), flatten(loop.getInitArgs()));
    define_all(loop.getResults(), lowered.getResults());
    define_all(loop.getRegionIterArgs(), lowered.getRegionIterArgs());

    const OpBuilder::InsertionGuard guard(b_);
    lowered.getBody()->clear();
    b_.setInsertionPointToStart(lowered.getBody());
    limit_unrolling(loop);
    b_.define(loop.getInductionVar(), b_.resize(lowered.getInductionVar(), bits));
    lower_block(*loop.getBody());
  }

  // The last step could wrap round to an index below the end, so the test comes before the step.
  void lower_loop_to_limit(scf::ForOp loop) {
    const Value begin = b_.scalar(loop.getLowerBound());
    const Value end = b_.scalar(loop.getUpperBound());
    const Value step = b_.scalar(loop.getStep());
    const int64_t lowest = llvm::minIntN(step.getType().getIntOrFloatBitWidth());
    const Value last = b_.sub(b_.max(end, b_.add(step, lowest)), step);
    SmallVector<Value> state{b_.lt(begin, end), begin};
    llvm::append_range(state, flatten(loop.getInitArgs()));
    const SmallVector<Type> types(ValueRange(state).getTypes());
    const SmallVector<Location> places(state.size(), b_.getLoc());
    auto lowered = scf::WhileOp::create(b_, types, state);
    define_all(loop.getResults(), lowered.getResults().drop_front(2));

    const OpBuilder::InsertionGuard guard(b_);
    Block* test = b_.createBlock(&lowered.getBefore(), {}, types, places);
    scf::ConditionOp::create(b_, test->getArgument(0), test->getArguments());
    Block* body = b_.createBlock(&lowered.getAfter(), {}, types, places);
    limit_unrolling(loop);
    const Value index = body->getArgument(1);
    b_.define(loop.getInductionVar(), index);
    define_all(loop.getRegionIterArgs(), body->getArguments().drop_front(2));
    lower_block(*loop.getBody());
    b_.setInsertionPoint(body->getTerminator());
    const SmallVector<Value> next{b_.lt(index, last), b_.add(index, step)};
    body->getTerminator()->insertOperands(0, next);
  }

  // ptxas unrolls by the signed distance and by multiples of a constant step, which may overflow.
  // With a shorter step, such a loop would run for days.
  void limit_unrolling(scf::ForOp loop) {
    constexpr int64_t long_step = 1 << 20;
    if (loop->hasAttr(stays_rolled) || b_.facts.of(loop.getStep()).min >= long_step)
      b_.ptx(R"(.pragma "nounroll";)");
  }

  void lower_repeat(RepeatOp repeat) {
    checks_.enter(repeat);
    auto lowered = scf::WhileOp::create(b_, TypeRange(), ValueRange());
    lower_into(lowered.getBefore().emplaceBlock(), *repeat.getBody());
    const OpBuilder::InsertionGuard guard(b_);
    b_.createBlock(&lowered.getAfter());
    scf::YieldOp::create(b_);
  }

  void lower_branch(scf::IfOp branch) {
    SmallVector<Type> types;
    for (const Type type : branch.getResultTypes()) {
      types.append(elements_per_thread(type), b_.held_type(type));
    }
    const bool has_else = branch.elseBlock() != nullptr;
    auto lowered = scf::IfOp::create(b_, types, b_.scalar(branch.getCondition()), has_else);
    lower_into(*lowered.thenBlock(), *branch.thenBlock());
    if (has_else) lower_into(*lowered.elseBlock(), *branch.elseBlock());
    define_all(branch.getResults(), lowered.getResults());
  }

  AccessedView reach(Value ref, ValueRange indices = {}, CachePolicy cache = CachePolicy::normal) {
    return {ref, indices, protocol_.reach(View(ref).peer), {}, cache};
  }

  void lower_load(LoadOp load) {
    const Space space = load.getRef().getType().getSpace();
    if (space == Space::accumulator) return tensor_cores_.load(load);
    if (space == Space::variable) return load_variable(b_, load);
    emit_load(b_, reach(load.getRef(), {}, load.getCache()), load);
  }

  void lower_store(StoreOp store) {
    const Space space = store.getRef().getType().getSpace();
    if (space == Space::accumulator) return tensor_cores_.store(store);
    if (space == Space::variable) return store_variable(b_, store);
    emit_store(b_, reach(store.getRef(), {}, store.getCache()), store.getValue(), {});
  }

  void set_registers(int64_t count) {
    const int64_t entry = b_.kernel.entry_registers();
    b_.ptx(fmt::format("setmaxnreg.{}.sync.aligned.u32 {};", count > entry ? "inc" : "dec", count));
  }

  Emitter b_;
  Formulas formulas_{b_};
  FaultReporter faults_{b_};
  DeviceChecks checks_{b_, faults_};
  LaunchProtocol protocol_{b_, checks_, faults_};
  SpanLog spans_{b_};
  TensorCores tensor_cores_{b_};
  LogicalResult status_ = success();
};

}  // namespace

LogicalResult lower_to_threads(KernelOp kernel, const CompileOptions& options,
                               inlay::detail::LaunchRecipe& launch) {
  describe_launch(kernel, launch);
  if (failed(Lowering(kernel, options, launch).run())) return failure();
  const size_t bytes = parameter_bytes(kernel, launch);
  if (bytes > Target::max_parameter_bytes) {
    return reject(kernel,
                  "the kernel's parameters and tensor maps need {} bytes and a launch has {}",
                  bytes, Target::max_parameter_bytes);
  }
  if (std::ssize(launch.parameters) > Target::max_parameters) {
    return reject(kernel,
                  "the kernel has {} parameters and a launch takes {}; a table of tensors is one",
                  launch.parameters.size(), Target::max_parameters);
  }
  if (kernel.getOccupancy())
    kernel->getParentOp()->setAttr(occupancy_attribute, kernel.getOccupancyAttr());
  kernel.erase();
  return success();
}

}  // namespace inlay::ir
