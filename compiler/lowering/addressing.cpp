#include "inlay/compiler/lowering/addressing.h"

#include <numeric>

#include "inlay/compiler/analysis/signature.h"

namespace inlay::ir {
namespace {

int64_t element_bytes(const View& view) {
  return storage_bits(view.root_type().getElementType()) / 8;
}

int64_t shared_run(const View& view, Facts& facts) {
  const int64_t row_dim = view.root_dims.back();
  if (row_dim != std::ssize(view.cuts) - 1) return 1;
  const layout::SharedLayout layout = cast<AllocOp>(view.root).shared_layout();
  int64_t bytes = shared_alignment(view, facts);
  for (const int64_t dim : llvm::drop_end(view.root_dims))
    bytes = std::gcd(bytes, layout.stride(dim));
  return bytes / element_bytes(view);
}

int64_t global_run(const View& view, OperandOp operand, Facts& facts) {
  const int64_t row_dim = view.root_dims.back();
  if (constant_of(operand.getStrides()[row_dim]) != 1) return 1;
  int64_t elements = operand.getAlignmentAttr().getInt() / element_bytes(view);
  for (const int64_t dim : llvm::seq(std::ssize(view.cuts))) {
    const Fact stride = facts.of(operand.getStrides()[dim]);
    elements = std::gcd(elements, (view.start_fact(dim, facts) * stride).divisor);
    if (dim != row_dim && view.view_dim(dim)) elements = std::gcd(elements, stride.divisor);
  }
  for (const View::Bound& bound : view.open_bounds(row_dim, facts)) {
    elements = std::gcd(elements, facts.of(bound.size).divisor);
    for (const Value start : bound.starts) elements = std::gcd(elements, facts.of(start).divisor);
  }
  return elements;
}

}  // namespace

int64_t aligned_run(const AccessedView& accessed, Facts& facts) {
  const View view(accessed.ref);
  if (accessed.indices.size() == view.root_dims.size()) return 1;
  auto operand = dyn_cast<OperandOp>(view.root);
  return std::gcd(ref_type(accessed.ref).getShape().back(),
                  operand ? global_run(view, operand, facts) : shared_run(view, facts));
}

Addresses::Addresses(Emitter& b, const AccessedView& accessed, const Holder& holder)
    : b_(b),
      accessed_(accessed),
      view_(accessed.ref),
      holder_(holder),
      operand_(dyn_cast<OperandOp>(view_.root)) {}

Addresses::Place Addresses::of_register(int64_t number) {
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
    place.exists = b_.bit_and(is_within_bounds(static_cast<int64_t>(dim), step), place.exists);
  }
  place_in_global(steps, place);
  return place;
}

SmallVector<Addresses::Step> Addresses::steps_to(int64_t number) {
  const layout::Coordinates offset = holder_.offset(number);
  SmallVector<Step> steps(view_.cuts.size());
  for (auto [dim, root_dim] : llvm::enumerate(view_.root_dims)) {
    if (dim < accessed_.indices.size()) {
      steps[root_dim] = {b_.element(accessed_.indices[dim], number)};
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
  if (operand_) return b_.within(index, b_.scalar(operand_.getSizes()[root_dim]));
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

void Addresses::place_in_global(ArrayRef<Step> steps, Place& place) {
  const auto byte_stride = [&](size_t dim) {
    return b_.mul(b_.scalar(operand_.getStrides()[dim]), element_bytes(view_));
  };
  Value& address = known_address(steps, {});
  if (!address) {
    address =
        b_.parameter(Emitter::ParameterKind::address, signature_index(operand_), accessed_.rank);
    for (auto [dim, step] : llvm::enumerate(steps)) {
      Value position = b_.sum(view_.starts(static_cast<int64_t>(dim)), 64);
      if (step.varying) position = b_.add(position, b_.resize(step.varying, 64));
      address = b_.add(address, b_.mul(position, byte_stride(dim)));
    }
  }
  Value bytes = b_.int64(0);
  for (auto [dim, step] : llvm::enumerate(steps)) {
    if (step.constant != 0) bytes = b_.add(b_.mul(byte_stride(dim), step.constant), bytes);
  }
  const std::optional<int64_t> known = constant_of(bytes);
  place.offset = known && llvm::isInt<32>(*known) ? *known : 0;
  place.address = place.offset == known ? address : b_.add(address, bytes);
}

// Whole panels and whole groups of eight rows leave the swizzle alone, so they are immediates.
void Addresses::place_in_shared(ArrayRef<Step> steps, Place& place) {
  const layout::SharedLayout layout = cast<AllocOp>(view_.root).shared_layout();
  layout::Coordinates residue(steps.size());
  if (layout.swizzle() != 0) {
    residue.back() = steps.back().constant % layout.panel_columns();
    residue.end()[-2] = steps.end()[-2].constant % layout::swizzle_rows;
  }
  layout::Coordinates whole(steps.size());
  for (auto [dim, step] : llvm::enumerate(steps)) whole[dim] = step.constant - residue[dim];
  place.offset = layout.offset(whole);

  Value& address = known_address(steps, residue);
  if (!address) {
    SmallVector<Value> coordinates = b_.shared_origin(view_);
    for (auto [coordinate, step, part] : llvm::zip(coordinates, steps, residue)) {
      if (step.varying) coordinate = b_.add(b_.resize(step.varying, 32), b_.add(coordinate, part));
    }
    address = b_.shared_address(view_, coordinates);
    address = b_.bit_xor(address, b_.bit_and(b_.shr(address, 3), layout.permuted_bits()));
  }
  place.address = address;
}

}  // namespace inlay::ir
