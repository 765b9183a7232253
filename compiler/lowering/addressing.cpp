#include "inlay/compiler/lowering/addressing.h"

namespace inlay::ir {

Addresses::Addresses(Emitter& b, const AccessedView& accessed, const Holder& holder)
    : b_(b),
      accessed_(accessed),
      view_(accessed.ref),
      holder_(holder),
      operand_(dyn_cast<OperandOp>(view_.root)) {}

Addresses::Place Addresses::of_register(int64_t number) { return place_of(number, std::nullopt); }

Addresses::Place Addresses::of_row(int64_t number) {
  return place_of(number, view_.root_dims.back());
}

Value Addresses::has_column(Value first, int64_t offset) {
  return is_within_bounds(view_.root_dims.back(), {first, offset});
}

Addresses::Place Addresses::place_of(int64_t number, std::optional<int64_t> unbounded_dim) {
  const SmallVector<Step> steps = steps_to(number);
  Place place{.exists = holder_.holds(number)};
  for (const int64_t dim : ArrayRef(view_.root_dims).take_front(accessed_.indices.size())) {
    place.exists = b_.bit_and(is_within_view(dim, steps[dim].varying), place.exists);
  }
  if (!operand_) {
    place_in_shared(steps, place);
    return place;
  }
  for (auto [dim, step] : llvm::enumerate(steps)) {
    if (static_cast<int64_t>(dim) == unbounded_dim) continue;
    place.exists = b_.bit_and(is_within_bounds(static_cast<int64_t>(dim), step), place.exists);
  }
  place_in_global(steps, place);
  return place;
}

SmallVector<Addresses::Step> Addresses::steps_to(int64_t number) {
  const layout::Coordinates offset = holder_.offset(number);
  const int64_t picker = accessed_.pickers.empty() ? number : accessed_.pickers[number];
  SmallVector<Step> steps(view_.cuts.size());
  for (auto [dim, root_dim] : llvm::enumerate(view_.root_dims)) {
    if (dim < accessed_.indices.size()) {
      steps[root_dim] = {b_.element(accessed_.indices[dim], picker)};
    } else {
      const size_t tile_dim = offset.size() - (view_.root_dims.size() - dim);
      steps[root_dim] = {holder_.first(tile_dim), offset[tile_dim]};
    }
  }
  return steps;
}

Value Addresses::is_within_view(int64_t root_dim, Value index) {
  if (!view_.cuts[root_dim].empty())
    return b_.within(index, b_.max(b_.scalar(view_.cuts[root_dim].back().size), 0));
  if (operand_) return b_.within(index, b_.scalar(view_.root_size(root_dim)));
  return b_.within(index, view_.root_type().getShape()[root_dim]);
}

Value Addresses::is_within_bounds(int64_t root_dim, const Step& step) {
  Value& mask = masks_[{root_dim, step.varying, step.constant}];
  if (mask) return mask;
  mask = b_.truth(true);
  for (const View::Bound& bound : view_.open_bounds(root_dim, b_.facts)) {
    Value position = b_.sum(bound.starts, 64);
    if (step.varying)
      position = b_.add(b_.add(position, b_.resize(step.varying, 64)), step.constant);
    mask = b_.bit_and(b_.within(position, b_.max(b_.scalar(bound.size), 0)), mask);
  }
  return mask;
}

Value& Addresses::known_address(ArrayRef<Step> steps, const layout::Coordinates& residue) {
  std::vector<const void*> varying;
  for (const Step& step : steps) varying.push_back(step.varying.getAsOpaquePointer());
  return addresses_[{varying, residue}];
}

// A 4-bit element's address counts nibbles from the operand's start, until it is complete.
void Addresses::place_in_global(ArrayRef<Step> steps, Place& place) {
  const int bits = storage_bits(operand_.getType().getElementType());
  const auto stride = [&](size_t dim) {
    return b_.mul(b_.scalar(view_.root_strides[dim]), std::max(bits / 8, 1));
  };
  const auto start = [&] { return b_.global_address(operand_, accessed_.rank); };
  Value& address = known_address(steps, {});
  if (!address) {
    address = bits < 8 ? b_.int64(0) : start();
    for (auto [dim, step] : llvm::enumerate(steps)) {
      Value position = b_.sum(view_.starts(static_cast<int64_t>(dim)), 64);
      if (step.varying) position = b_.add(position, b_.resize(step.varying, 64));
      address = b_.add(address, b_.mul(position, stride(dim)));
    }
  }
  Value rest = b_.int64(0);
  for (auto [dim, step] : llvm::enumerate(steps)) {
    if (step.constant != 0) rest = b_.add(b_.mul(stride(dim), step.constant), rest);
  }
  if (bits < 8) {
    const Value nibbles = b_.add(address, rest);
    place.address = b_.add(start(), b_.shr(nibbles, 1));
    place.nibble = b_.bit_and(b_.resize(nibbles, 32), 1);
    return;
  }
  const std::optional<int64_t> known = constant_of(rest);
  place.offset = known && llvm::isInt<32>(*known) ? *known : 0;
  place.address = place.offset == known ? address : b_.add(address, rest);
}

// How much of a register's column leaves every thread within the 16 bytes that the rest picks.
int64_t Addresses::within_chunk(int64_t column) const {
  const int64_t chunk = 128 / view_.shared_layout().element_bits();
  const layout::Tile& tile = holder_.tile();
  if (accessed_.indices.size() == view_.root_dims.size() ||
      aligned_run(accessed_.ref, b_.facts) % chunk != 0)
    return 0;
  int64_t reach = 0;
  for (const layout::Digit& digit :
       llvm::concat<const layout::Digit>(tile.layout.lanes, tile.layout.warps)) {
    if (digit.dim == std::ssize(tile.shape) - 1)
      reach += (digit.extent - 1) * (digit.stride % chunk);
  }
  // A pair of nibbles shares an address.
  const int64_t part = column % chunk / 2 * 2;
  return reach + column % chunk < chunk ? part : 0;
}

// Whole panels, whole groups of eight rows and steps within 16 bytes leave the swizzle alone, so
// they are immediates.
void Addresses::place_in_shared(ArrayRef<Step> steps, Place& place) {
  const layout::SharedLayout layout = view_.shared_layout();
  layout::Coordinates residue(steps.size());
  if (layout.swizzle() != 0) {
    residue.back() =
        steps.back().constant % layout.panel_columns() - within_chunk(steps.back().constant);
    for (size_t dim = steps.size() - 1 - view_.row_dims; dim + 1 < steps.size(); ++dim) {
      const int64_t rows = layout.stride(dim) / layout.panel_columns();
      residue[dim] =
          steps[dim].constant % (layout::swizzle_rows / std::gcd(rows, layout::swizzle_rows));
    }
  }
  const bool is_packed = layout.element_bits() < 8;
  layout::Coordinates whole(steps.size());
  for (auto [dim, step] : llvm::enumerate(steps)) {
    if (is_packed && layout.swizzle() == 0) residue[dim] = step.constant % 2;
    whole[dim] = step.constant - residue[dim];
  }
  place.offset = layout.bytes_of(layout.offset(whole));

  const auto coordinates = [&] {
    SmallVector<Value> sums = b_.shared_origin(view_);
    for (auto [sum, step, part] : llvm::zip(sums, steps, residue)) {
      if (step.varying) sum = b_.add(b_.resize(step.varying, 32), b_.add(sum, part));
    }
    return sums;
  };
  const Value block = view_.block ? b_.scalar(view_.block) : Value();
  const int blocks = b_.launch.cluster_size;
  const Value has_block = block && !b_.facts.of(view_.block).is_between(0, blocks - 1)
                              ? b_.within(block, blocks)
                              : b_.truth(true);
  Value& address = known_address(steps, residue);
  if (!address) {
    address = b_.shared_address(view_, coordinates());
    address = b_.bit_xor(address, b_.bit_and(b_.shr(address, 3), layout.permuted_bits()));
    if (block) address = b_.in_block(address, b_.resize(b_.select(has_block, block, 0), 32));
  }
  place.exists = b_.bit_and(place.exists, has_block);
  place.address = address;
  if (!is_packed) return;
  place.nibble = b_.int32(0);
  for (auto [dim, coordinate] : llvm::enumerate(coordinates())) {
    place.nibble = b_.bit_xor(b_.bit_and(coordinate, layout.stride(dim) % 2), place.nibble);
  }
}

}  // namespace inlay::ir
