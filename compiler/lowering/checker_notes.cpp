// The comments in the PTX that the checker reads.
#include "inlay/compiler/ir/checker_notes.h"

#include "inlay/compiler/lowering/ops.h"

namespace inlay::ir {
namespace {

// The kernel's own body, or that of a loop, a role or an arm of a branch, as it was recorded.
struct RecordedBody {
  Attribute identity;
  uint64_t number = 0;             ///< Tells apart the bodies that one line opens.
  std::optional<Location> opener;  ///< Its loop, role or branch, unless the DSL wrote that.
  SmallVector<Location> lines;     ///< The author's, but for those of the bodies inside it.
};

// What the pass `note-bodies` added to a location, if anything.
std::optional<RecordedBody> body_at(Location loc) {
  const auto fused = dyn_cast<FusedLoc>(loc);
  const auto parts = fused ? dyn_cast_or_null<ArrayAttr>(fused.getMetadata()) : ArrayAttr();
  // A file may have any locations.
  if (!parts || parts.size() != 3 || !isa<IntegerAttr>(parts[0]) || !isa<ArrayAttr>(parts[2]))
    return std::nullopt;
  RecordedBody body{
      parts, cast<IntegerAttr>(parts[0]).getValue().getLimitedValue(INT32_MAX), {}, {}};
  if (const auto opener = dyn_cast<LocationAttr>(parts[1])) body.opener = Location(opener);
  for (const Attribute line : cast<ArrayAttr>(parts[2])) {
    if (const auto place = dyn_cast<LocationAttr>(line)) body.lines.push_back(place);
  }
  return body;
}

// Zero unless the view is one run of whole bytes.
int64_t contiguous_bytes(const View& view) {
  const layout::SharedLayout layout = view.shared_layout();
  const size_t indexed = view.cuts.size() - view.root_dims.size();
  for (auto [dim, cuts] : llvm::enumerate(view.cuts)) {
    if (dim >= indexed && !cuts.empty()) return 0;
  }
  if (indexed == 0) return layout.bytes();
  const int64_t bits = layout.stride(indexed - 1) * layout.element_bits();
  const bool is_cut_into_panels =
      layout.swizzle() != 0 && std::ssize(view.root_dims) <= view.row_dims;
  return is_cut_into_panels || bits % 8 != 0 ? 0 : bits / 8;
}

// The tensor maps of all copies, and their sizes, are at the top of the kernel.
bool may_be_hoisted(Operation& op) {
  return isa<KernelOp>(op.getParentOp()) && (isa<TensorMapOp>(op) || isMemoryEffectFree(&op));
}

// Of a loop or a branch that a pass has made inside the body.
bool is_announced_outside(Block& block, const RecordedBody& body) {
  const std::optional<RecordedBody> outer = body_at(block.getParentOp()->getLoc());
  return outer && outer->identity == body.identity;
}

}  // namespace

void lower_note(Emitter& b, RunPtxOp note) {
  const Value buffer = note.getInputs().front();
  const StringRef name = note.getText().drop_front(note_prefix.size()).take_while(llvm::isLower);
  b.ptx(fmt::format("{}{} $0, {};", note_prefix.str(), name.str(), contiguous_bytes(View(buffer))),
        b.shared_address(buffer));
}

void announce_bodies(Emitter& b, Block& block) {
  // As in the column of a `.loc`, call sites count from 1.
  const auto site_of = [&](Location line) -> uint64_t {
    b.locate(line);
    return b.call_site_index() + 1;
  };
  DenseSet<Location> seen;
  DenseSet<Attribute> announced;
  for (Operation& op : block) {
    if (isa<scf::YieldOp>(op) || may_be_hoisted(op) || !seen.insert(op.getLoc()).second) continue;
    const std::optional<RecordedBody> body = body_at(op.getLoc());
    if (!body || !announced.insert(body->identity).second || is_announced_outside(block, *body))
      continue;
    SmallVector<uint64_t> operands{body->number, body->opener ? site_of(*body->opener) : 0};
    for (const Location line : body->lines) operands.push_back(site_of(line));
    b.locate(op.getLoc());
    b.ptx(fmt::format("{}body {};", note_prefix.str(), fmt::join(operands, ", ")));
  }
}

}  // namespace inlay::ir
