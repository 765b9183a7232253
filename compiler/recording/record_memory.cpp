// Builder's refs, accesses, asynchronous work and synchronisation.
#include "inlay/compiler/analysis/view.h"
#include "inlay/compiler/recording/recording.h"

namespace inlay::detail {
namespace {

static_assert(open_size == mlir::ShapedType::kDynamic);
static_assert(static_cast<int>(Update::compare_exchange) ==
              static_cast<int>(ir::Update::compare_exchange));
static_assert(static_cast<int>(Ordering::acquire_release) == static_cast<int>(ir::Order::acq_rel));
static_assert(static_cast<int>(Eviction::last) == static_cast<int>(ir::CachePolicy::evict_last));

ir::CachePolicy policy_of(Eviction eviction) { return static_cast<ir::CachePolicy>(eviction); }

void check_dim(Recording& r, mlir::Value ref, int64_t dim) {
  if (dim < 0 || dim >= ir::ref_type(ref).rank())
    r.fail(fmt::format("{} has no dimension {}", ir::describe_ref(ref), dim));
}

Handle allocate_ref(Recording& r, ir::RefType type, std::string_view name, bool is_unsigned,
                    mlir::IntegerAttr arrivals = {}) {
  return r.define<ir::AllocOp>(type, name, arrivals, mlir::IntegerAttr(), mlir::IntegerAttr(),
                               is_unsigned);
}

template <typename Op>
StartedGroups started_groups(Recording& r) {
  mlir::Block& block = r.block();
  StartedGroups groups;
  block.walk([&](Op op) {
    mlir::Operation* outer = op;
    while (outer->getBlock() != &block && isa<ir::ScopeOp>(outer->getParentOp()))
      outer = outer->getParentOp();
    ++(outer->getBlock() == &block ? groups.always : groups.sometimes);
  });
  return groups;
}

}  // namespace

std::vector<int64_t> Builder::shape(Handle handle) const {
  return ir::shape_of(at()[handle].getType());
}

Handle Builder::size(Handle ref, int64_t dim) const {
  Recording& r = at();
  const ir::RefType type = ir::ref_type(r[ref]);
  check_dim(r, r[ref], dim);
  if (type.getShape()[dim] != open_size) return r.wrap(r.builder().int64(type.getShape()[dim]));
  const ir::View view(r[ref]);
  const int64_t root_dim = view.root_dims[dim];
  if (!view.cuts[root_dim].empty()) return r.wrap(view.cuts[root_dim].back().size);
  return r.wrap(view.root_size(root_dim));
}

std::string Builder::name(Handle ref) const { return ir::label_of(ir::View(at()[ref]).root); }

std::optional<SourceLine> Builder::find_store(Handle ref) const {
  Recording& r = at();
  for (mlir::OpOperand* access : ir::accesses_of(ir::View(r[ref]).root->getResult(0))) {
    mlir::Operation* op = access->getOwner();
    if (ir::use_of(access).writes && ir::effects_of(op).in_flight != ir::Work::barrier)
      return ir::author_line(op->getLoc());
  }
  return std::nullopt;
}

Handle Builder::allocate(Storage storage, std::string_view name, DType dtype,
                         std::span<const int64_t> shape, int64_t swizzle) const {
  constexpr std::array spaces{ir::Space::shared, ir::Space::accumulator, ir::Space::variable};
  Recording& r = at();
  const ir::RefType type = r.ref_type(spaces[static_cast<size_t>(storage)], shape,
                                      ir::element_type(r.context(), dtype), swizzle);
  return allocate_ref(r, type, name, is_unsigned_integer(dtype));
}

Handle Builder::allocate_barriers(std::string_view name, std::span<const int64_t> shape,
                                  int64_t arrivals) const {
  Recording& r = at();
  const ir::RefType type = r.ref_type(ir::Space::shared, shape, ir::BarrierType::get(r.context()));
  return allocate_ref(r, type, name, /*is_unsigned=*/false,
                      r.builder().getI64IntegerAttr(arrivals));
}

void Builder::mark_drained(Handle allocation) const {
  at()[allocation].getDefiningOp<ir::AllocOp>().setIsDrained(true);
}

Handle Builder::slice(Handle ref, int64_t dim, Handle start, Handle size) const {
  Recording& r = at();
  const auto operands = r[Handles{ref, start, size}];
  const ir::RefType source = ir::ref_type(operands[0]);
  check_dim(r, r[ref], dim);
  std::vector<int64_t> shape = source.getShape();
  shape[dim] = ir::constant_of(operands[2]).value_or(open_size);
  const ir::RefType type =
      r.ref_type(source.getSpace(), shape, source.getElementType(), source.getSwizzle());
  return r.define<ir::SliceOp>(type, operands[0], dim, operands[1], operands[2]);
}

Handle Builder::index(Handle ref, int64_t dim, Handle position) const {
  Recording& r = at();
  const ir::RefType source = ir::ref_type(r[ref]);
  check_dim(r, r[ref], dim);
  std::vector<int64_t> shape = source.getShape();
  shape.erase(shape.begin() + dim);
  return r.define<ir::IndexOp>(source.with_shape(shape), ref, dim, position);
}

Handle Builder::transpose(Handle ref, std::span<const int64_t> permutation) const {
  Recording& r = at();
  const ir::RefType source = ir::ref_type(r[ref]);
  std::vector<int64_t> shape;
  for (const int64_t dim : permutation) {
    check_dim(r, r[ref], dim);
    shape.push_back(source.getShape()[dim]);
  }
  return r.define<ir::TransposeOp>(source.with_shape(shape), ref, permutation);
}

Handle Builder::remote(Handle ref, Handle rank) const {
  Recording& r = at();
  return r.define<ir::RemoteOp>(r[ref].getType(), ref, rank);
}

Handle Builder::in_block(Handle ref, Handle block) const {
  Recording& r = at();
  return r.define<ir::InBlockOp>(r[ref].getType(), ref, block);
}

Handle Builder::load(Handle ref, Eviction eviction) const {
  Recording& r = at();
  const ir::RefType type = ir::ref_type(r[ref]);
  return r.define<ir::LoadOp>(r.data_type(type.getShape(), type.getElementType()), ref,
                              policy_of(eviction));
}

void Builder::store(Handle value, Handle ref, Eviction eviction) const {
  at().create<ir::StoreOp>(value, ref, policy_of(eviction));
}

void Builder::prefetch(Handle ref) const {
  Recording& r = at();
  const bool is_global = ir::ref_type(r[ref]).getSpace() == ir::Space::global;
  r.create<ir::PrefetchOp>(is_global ? r.builder().permute(r[ref], ir::coalescing_order(r[ref]))
                                     : r[ref]);
}

Handle Builder::gather(Handle ref, const Handles& indices, std::span<const int64_t> shape,
                       Eviction eviction) const {
  Recording& r = at();
  const mlir::Type type = r.data_type(shape, ir::ref_type(r[ref]).getElementType());
  return r.define<ir::GatherOp>(type, ref, indices, policy_of(eviction));
}

void Builder::scatter(Handle value, Handle ref, const Handles& indices, std::optional<Handle> mask,
                      Eviction eviction) const {
  at().create<ir::ScatterOp>(value, ref, indices, mask, policy_of(eviction));
}

Handle Builder::atomic(Update kind, Ordering ordering, DType dtype, Handle value,
                       std::optional<Handle> expected, Handle ref, const Handles& indices,
                       Handle mask) const {
  Recording& r = at();
  return r.define<ir::AtomicOp>(r[value].getType(), static_cast<ir::Update>(kind), value, mask, ref,
                                indices, expected, is_unsigned_integer(dtype),
                                static_cast<ir::Order>(ordering));
}

void Builder::copy_in(Handle source, Handle target, Handle barrier, bool multicast, bool raw,
                      Eviction eviction) const {
  at().create<ir::CopyInOp>(source, target, barrier, multicast, raw, policy_of(eviction));
}

void Builder::gather_in(Handle source, const Handles& indices, Handle target,
                        Handle barrier) const {
  at().create<ir::GatherInOp>(source, target, barrier, indices, /*raw=*/false);
}

void Builder::copy_out(Handle source, Handle target, std::optional<Update> update,
                       Eviction eviction) const {
  Recording& r = at();
  ir::UpdateAttr kind;
  if (update) kind = ir::UpdateAttr::get(r.context(), static_cast<ir::Update>(*update));
  r.create<ir::CopyOutOp>(source, target, kind, policy_of(eviction));
}

void Builder::copy_out_commit() const { at().create<ir::CopyOutCommitOp>(); }

void Builder::copy_out_wait(int64_t pending, bool reads_only) const {
  at().create<ir::CopyOutWaitOp>(pending, reads_only);
}

void Builder::wgmma(Handle accumulator, Handle a, DType a_type, Handle b, DType b_type) const {
  at().create<ir::WgmmaOp>(accumulator, a, b, is_unsigned_integer(a_type),
                           is_unsigned_integer(b_type));
}

void Builder::wgmma_wait(int64_t pending) const { at().create<ir::WgmmaWaitOp>(pending); }

StartedGroups Builder::started_wgmmas() const { return started_groups<ir::WgmmaOp>(at()); }

StartedGroups Builder::started_copies_out() const { return started_groups<ir::CopyOutOp>(at()); }

bool Builder::has_started_copy_from(Handle ref) const {
  Recording& r = at();
  mlir::Operation* root = ir::View(r[ref]).root;
  bool found = false;
  r.block().walk([&](ir::CopyOutOp copy) { found |= ir::View(copy.getSource()).root == root; });
  return found;
}

void Builder::arrive(Handle barrier, std::optional<Handle> cta) const {
  at().create<ir::ArriveOp>(barrier, cta);
}

void Builder::expect(Handle barrier, Handle bytes) const {
  at().create<ir::ExpectOp>(barrier, bytes);
}

void Builder::wait(Handle barrier, Handle parity) const {
  at().create<ir::WaitOp>(barrier, parity);
}

Handle Builder::test(Handle barrier, Handle parity) const {
  Recording& r = at();
  return r.define<ir::TestOp>(r.builder().getI1Type(), barrier, parity);
}

void Builder::sync(SyncTeam team) const {
  static_assert(static_cast<int>(SyncTeam::cluster) == static_cast<int>(ir::Team::cluster));
  at().create<ir::SyncOp>(static_cast<ir::Team>(team));
}

void Builder::proxy_fence(bool of_global_memory) const {
  at().create<ir::ProxyFenceOp>(of_global_memory ? ir::Space::global : ir::Space::shared);
}

void Builder::signal(Handle semaphore, Handle amount, bool everywhere) const {
  at().create<ir::SignalOp>(semaphore, amount, everywhere);
}

void Builder::await(Handle semaphore, Handle value, bool decrement) const {
  at().create<ir::AwaitOp>(semaphore, value, decrement);
}

Handle Builder::claim(Handle semaphore, Handle value) const {
  return at().define<ir::ClaimOp>(semaphore, value);
}

Handle Builder::peek(Handle semaphore, Handle value) const {
  return at().define<ir::PeekOp>(semaphore, value);
}

void Builder::draw(Handle semaphore, Handle slot, Handle barrier, bool is_local) const {
  at().create<ir::DrawOp>(semaphore, slot, barrier, is_local);
}

void Builder::await_ranks() const { at().create<ir::AwaitRanksOp>(); }

void Builder::send(Handle value, Handle ref) const { at().create<ir::SendOp>(value, ref); }

Handle Builder::receive(Handle ref) const {
  Recording& r = at();
  const ir::RefType type = ir::ref_type(r[ref]);
  return r.define<ir::ReceiveOp>(r.data_type(type.getShape(), type.getElementType()), ref);
}

void Builder::print(const std::vector<std::string>& texts, const Handles& values,
                    const std::vector<DType>& types) const {
  Recording& r = at();
  r.create<ir::PrintOp>(r.builder().getStrArrayAttr(llvm::to_vector_of<mlir::StringRef>(texts)),
                        values, llvm::map_to_vector(types, is_unsigned_integer), mlir::Value());
}

void Builder::run_ptx(std::string_view text, const Handles& inputs, bool leader_only) const {
  at().create<ir::RunPtxOp>(text, inputs, leader_only);
}

void Builder::check(Handle condition, std::string_view message, const Handles& shown) const {
  at().create<ir::AssertOp>(condition, message, shown);
}

}  // namespace inlay::detail
