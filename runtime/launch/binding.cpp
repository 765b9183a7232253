#include "inlay/runtime/launch/binding.h"

#include <algorithm>
#include <cmath>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <optional>
#include <utility>

namespace inlay::detail {
namespace {

// No size or stride has this value once the tensor is known to fit 64 bits.
constexpr int64_t unbound = INT64_MIN;
// So many elements fit 64 bits as bytes, whatever their type.
constexpr int64_t safe_element_count = INT64_MAX / 8;
// A written table has thousands of pairs. Past this many, one sweep by address goes first.
constexpr size_t most_pairs_walked = 64;

std::optional<uint64_t> scalar_bits(DType dtype, int64_t number) {
  if (!holds_exactly(dtype, number)) return std::nullopt;
  if (bit_width(dtype) == 64) return static_cast<uint64_t>(number);
  return encode_element(dtype, static_cast<double>(number));
}

std::optional<uint64_t> scalar_bits(DType dtype, uint64_t number) {
  if (dtype == u64) return number;
  if (std::in_range<int64_t>(number)) return scalar_bits(dtype, static_cast<int64_t>(number));
  // Past int64_t, only a float type can hold it: if it holds half of it, and its range allows.
  const auto half = static_cast<int64_t>(number / 2);
  if (!is_float(dtype) || number % 2 != 0 || !holds_exactly(dtype, half)) return std::nullopt;
  return encode_element(dtype, static_cast<double>(number));
}

std::optional<uint64_t> scalar_bits(DType dtype, double number) {
  if (is_float(dtype)) {
    if (!is_in_range(dtype, number)) return std::nullopt;
    return encode_element(dtype, number);
  }
  if (number != std::trunc(number) || number < -0x1p63 || number >= 0x1p64) return std::nullopt;
  return number < 0 ? scalar_bits(dtype, static_cast<int64_t>(number))
                    : scalar_bits(dtype, static_cast<uint64_t>(number));
}

// Whether some dimension's stride fails to step over all that the smaller strides reach.
// The tensor's span is known to fit 64 bits.
bool may_overlap(std::span<const int64_t> shape, std::span<const int64_t> strides) {
  for (size_t outer = 0; outer < shape.size(); ++outer) {
    if (shape[outer] == 1) continue;
    int64_t reach = 0;
    for (size_t inner = 0; inner < shape.size(); ++inner) {
      if (inner == outer || shape[inner] == 1) continue;
      const int64_t step = std::abs(strides[inner]);
      if (step <= std::abs(strides[outer])) reach += (shape[inner] - 1) * step;
    }
    if (std::abs(strides[outer]) <= reach) return true;
  }
  return false;
}

inline bool has_layout(const Argument& argument, const TensorView& layout) {
  const auto* given = std::get_if<const TensorView*>(&argument.value);
  // They are too short for the call of memcmp that == makes.
  const auto same = [](const Shape& a, const Shape& b) {
    return std::ranges::equal(a, b, std::equal_to());
  };
  return given != nullptr && (*given)->dtype == layout.dtype &&
         same((*given)->shape, layout.shape) && same((*given)->strides, layout.strides);
}

bool is_reached_by_peers(const LaunchRecipe& launch, size_t operand) {
  return std::ranges::any_of(launch.parameters, [&](const Parameter& parameter) {
    const bool is_map = parameter.kind == Parameter::Kind::tensor_map;
    return parameter.of_every_rank && (is_map || parameter.kind == Parameter::Kind::address) &&
           std::cmp_equal(is_map ? launch.tensor_maps[parameter.index].operand : parameter.index,
                          operand);
  });
}

bool is_in_place_with(const OperandSpec& spec, size_t other) {
  return std::ranges::count(spec.in_place_with, static_cast<int>(other)) > 0;
}

}  // namespace

Binding::Binding(const CompiledKernel& kernel, const Backend& device, int64_t sm_count,
                 std::string label, std::string footer)
    : signature_(&kernel.signature),
      device_(&device),
      sm_count_(sm_count),
      label_(std::move(label)),
      footer_(std::move(footer)),
      extents_(kernel.signature.extents.size()),
      operands_(kernel.signature.operands.size()) {
  size_t measures = 0;
  for (size_t index = 0; index < operands_.size(); ++index) {
    const OperandSpec& spec = signature_->operands[index];
    if (spec.kind == OperandKind::scratch) continue;
    layouts_.push_back({{.dtype = spec.dtype, .shape = Shape(spec.shape.size())},
                        &spec,
                        index,
                        static_cast<uint64_t>(spec.alignment) - 1,
                        spec.kind == OperandKind::scalar,
                        are_constant(spec.shape) && are_constant(spec.strides),
                        spec.kind == OperandKind::output || spec.kind == OperandKind::in_out,
                        is_reached_by_peers(kernel.launch, index),
                        bit_width(spec.dtype)});
    layouts_.back().tensor.strides.reserve(spec.shape.size());
    measures += 2 * spec.shape.size();
  }
  postponed_.reserve(measures);
  for (const Parameter& parameter : kernel.launch.parameters) {
    if (parameter.kind != Parameter::Kind::table) continue;
    tables_.push_back({static_cast<size_t>(parameter.index), static_cast<size_t>(parameter.count),
                       operands_.size()});
    operands_.emplace_back();
  }
  for (size_t written = 0; written < layouts_.size(); ++written) {
    const Layout& ours = layouts_[written];
    for (size_t other = 0; ours.is_written && other < layouts_.size(); ++other) {
      const Layout& theirs = layouts_[other];
      if (theirs.is_scalar || (theirs.is_written && other >= written)) continue;
      pairs_.push_back({written, other,
                        is_in_place_with(*ours.spec, theirs.operand) ||
                            is_in_place_with(*theirs.spec, ours.operand)});
    }
  }
  for (size_t at = 0; pairs_.size() > most_pairs_walked && at < layouts_.size(); ++at) {
    if (!layouts_[at].is_scalar) by_address_.push_back(at);
  }
}

void Binding::bind(std::span<const Argument> arguments, bool is_capturing) {
  if (arguments.size() != layouts_.size()) refuse_count(arguments.size());
  if (!repeats_layouts(arguments)) bind_layouts(arguments);
  for (auto argument = arguments.begin(); Layout& layout : layouts_) {
    if (layout.is_scalar) {
      operands_[layout.operand].bits = encode_scalar(*layout.spec, *argument++);
    } else {
      bind_address(layout, *argument++, is_capturing);
    }
  }
  if (by_address_.empty() || has_written_overlap()) {
    for (Pair& pair : pairs_) {
      if (layouts_[pair.written].may_meet(layouts_[pair.other])) check_apart(pair);
    }
  }
  for (const auto [first, count, lowest] : tables_) {
    operands_[lowest] =
        std::ranges::min(std::span(operands_).subspan(first, count), {}, &Operand::bits);
  }
}

size_t Binding::origin_of(size_t operand) const {
  const auto table = std::ranges::find(tables_, operand, &Table::first);
  return table == tables_.end() ? operand : table->lowest;
}

// Whether any written range meets another. The order seldom changes, so it is kept.
bool Binding::has_written_overlap() {
  const auto begin = [&](size_t at) {
    return layouts_[at].tensor.address + layouts_[at].bytes.begin;
  };
  if (!std::ranges::is_sorted(by_address_, {}, begin)) std::ranges::sort(by_address_, {}, begin);
  uint64_t reach = 0;
  uint64_t written_reach = 0;
  for (const size_t at : by_address_) {
    const Layout& layout = layouts_[at];
    if (begin(at) < (layout.is_written ? reach : written_reach)) return true;
    const uint64_t end = layout.tensor.address + layout.bytes.end;
    reach = std::max(reach, end);
    if (layout.is_written) written_reach = std::max(written_reach, end);
  }
  return false;
}

void Binding::check_apart(Pair& pair) {
  const TensorView& written = layouts_[pair.written].tensor;
  const TensorView& other = layouts_[pair.other].tensor;
  const uint64_t distance = other.address - written.address;
  if (pair.generation == generation_ && pair.distance == distance) return;
  if (!(pair.may_coincide && coincide(written, other)) && overlap(written, other)) {
    refuse(*layouts_[pair.written].spec,
           fmt::format("is written, and overlaps '{}'; {}", layouts_[pair.other].spec->name,
                       pair.may_coincide ? "in place, they need the same address, shape and strides"
                                         : "the kernel does not allow those two in place"));
  }
  pair.generation = generation_;
  pair.distance = distance;
}

void Binding::check_apart_from(const Binding& other) const {
  if (&other == this || other.device_ != device_) return;
  for (size_t ours = 0; ours < layouts_.size(); ++ours) {
    for (size_t theirs = 0; layouts_[ours].is_written && theirs < layouts_.size(); ++theirs) {
      const Layout& given = other.layouts_[theirs];
      if (!layouts_[ours].may_meet(given) || !overlap(layouts_[ours].tensor, given.tensor))
        continue;
      refuse(*layouts_[ours].spec, fmt::format("is written, and overlaps '{}' of {}",
                                               layouts_[theirs].spec->name, other.label_));
    }
  }
}

inline bool Binding::repeats_layouts(std::span<const Argument> arguments) const {
  for (auto argument = arguments.begin(); const Layout& layout : layouts_) {
    if (!layout.is_scalar && !has_layout(*argument, layout.tensor)) return false;
    ++argument;
  }
  return has_layouts_;
}

void Binding::bind_layouts(std::span<const Argument> arguments) {
  const bool had_layouts = std::exchange(has_layouts_, false);
  ++generation_;
  std::ranges::fill(extents_, unbound);
  postponed_.clear();
  for (size_t position = 0; position < arguments.size(); ++position) {
    Layout& kept = layouts_[position];
    if (kept.is_scalar) {
      // A misplaced argument is best explained by the first that is wrong.
      encode_scalar(*kept.spec, arguments[position]);
    } else if (!had_layouts || !kept.is_constant || !has_layout(arguments[position], kept.tensor)) {
      bind_layout(kept, checked_tensor(*kept.spec, arguments[position]));
    }
  }
  // What is left are strides that no element's address depends on.
  std::ranges::replace(extents_, unbound, 0);
  for (const Measure& measure : postponed_) check(measure);
  has_layouts_ = true;
}

// A loop over two dimensions costs more in mispredicted branches than in work, so there are few.
void Binding::bind_layout(Layout& layout, const TensorView& tensor) {
  const OperandSpec& spec = *layout.spec;
  const std::span<const int64_t> shape = tensor.shape;
  TensorView& kept = layout.tensor;
  const auto match = [&](const Expr& declared, const char* what, size_t dim, int64_t given) {
    if (is_leaf(declared) && leaf_value(declared) == given) return;
    settle({&spec, &declared, what, dim, given});
  };
  const bool has_strides = !tensor.strides.empty();
  kept.strides.resize(tensor.strides.size());
  int64_t count = 1;
  int64_t span = 1;
  bool is_unusual = false;  // Vast, or with a negative stride.
  bool empty = false;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    const int64_t size = kept.shape[dim] = shape[dim];
    if (size < 0) refuse(spec, fmt::format("has a negative size in its shape {}", shape));
    is_unusual |= __builtin_mul_overflow(count, size, &count);
    empty |= size == 0;
    match(spec.shape[dim], "size", dim, size);
    if (!has_strides) continue;
    int64_t reach = kept.strides[dim] = tensor.strides[dim];
    is_unusual |= reach < 0 || __builtin_mul_overflow(size - 1, reach, &reach) ||
                  __builtin_add_overflow(span, reach, &span);
  }
  operands_[layout.operand].empty = empty;
  ByteRange& bytes = layout.bytes = {};
  if (empty) return;
  if (is_unusual || std::max(count, span) > safe_element_count) {
    check_span(spec, tensor);
    bytes = byte_range(tensor);
  } else {
    const int bits = layout.element_bits;
    const int64_t elements = has_strides ? span : count;
    bytes.end = bits == 4 ? (elements + 1) / 2 : elements * (bits / 8);
  }
  bool is_dense = true;
  int64_t dense_stride = 1;
  for (size_t dim = shape.size(); dim-- > 0; dense_stride *= shape[dim]) {
    if (shape[dim] == 1) continue;
    const int64_t stride = has_strides ? tensor.strides[dim] : dense_stride;
    is_dense &= stride == dense_stride;
    match(spec.strides[dim], "stride", dim, stride);
  }
  if (!is_dense && spec.kind != OperandKind::input && may_overlap(shape, tensor.strides)) {
    refuse(spec, fmt::format("is written, so its dimensions must not overlap, but has shape {} "
                             "and strides {}",
                             shape, tensor.strides));
  }
}

inline void Binding::bind_address(Layout& layout, const Argument& argument, bool is_capturing) {
  const TensorView& tensor = *std::get<const TensorView*>(argument.value);
  Operand& operand = operands_[layout.operand];
  const DeviceAddress address = operand.bits = layout.tensor.address = tensor.address;
  const bool is_foreign =
      argument.buffer != nullptr && backend_of(*argument.buffer).get() != device_;
  const bool is_unusable = address == 0 || (address & layout.misalignment) != 0 ||
                           (tensor.read_only && layout.is_written);
  if (is_foreign || (is_unusable && !operand.empty)) refuse_address(layout, argument);
  if (operand.empty || argument.buffer != nullptr) return;
  const auto footprint =
      Footprint::of(address, layout.bytes, layout.is_written && layout.element_bits == 4);
  // What this device reaches, its peers may not.
  if ((layout.is_remote && !peers_.empty()) || !known_memory_.holds(footprint)) {
    check_reach(layout, footprint, is_capturing);
  }
}

void Binding::refuse_address(const Layout& layout, const Argument& argument) const {
  const OperandSpec& spec = *layout.spec;
  if (argument.buffer != nullptr && backend_of(*argument.buffer).get() != device_) {
    const DeviceInfo& owner = backend_of(*argument.buffer)->info();
    refuse(spec,
           fmt::format("is a buffer of another device ({} #{}) than the launch's ({} #{})",
                       owner.name, owner.ordinal, device_->info().name, device_->info().ordinal));
  }
  const DeviceAddress address = layout.tensor.address;
  if (address == 0) refuse(spec, "is not empty, but has a null address");
  if ((address & layout.misalignment) != 0) {
    refuse(spec,
           fmt::format("must be aligned to {} bytes, but is at {:#x}", spec.alignment, address));
  }
  refuse(spec, "is written, but its view is read-only");
}

void Binding::check_reach(const Layout& layout, Footprint footprint, bool is_capturing) {
  const OperandSpec& spec = *layout.spec;
  const Reach reach = reach_of(*device_, footprint, is_capturing);
  if (!reach.obstacle.empty()) refuse(spec, reach.obstacle);
  if (reach.end == 0) return;
  known_memory_.add({footprint.begin, reach.end});
  if (!layout.is_remote) return;
  for (const Backend* peer : peers_) {
    if (reach_of(*peer, footprint, /*is_capturing=*/false).obstacle.empty()) continue;
    refuse(spec, fmt::format("is reached from {} #{}, which has no access to its memory; that of "
                             "cudaMallocAsync needs cudaMemPoolSetAccess",
                             peer->info().name, peer->info().ordinal));
  }
}

void Binding::assume(std::span<const int64_t> extents) {
  has_layouts_ = false;
  ++generation_;
  extents_.assign(extents.begin(), extents.end());
}

int64_t Binding::scratch_bytes(size_t operand) {
  const OperandSpec& spec = signature_->operands[operand];
  shape_.clear();
  strides_.clear();
  for (const Expr& size : spec.shape) shape_.push_back(evaluate_for(spec, size));
  for (const Expr& stride : spec.strides) strides_.push_back(evaluate_for(spec, stride));
  const auto is_negative = [](int64_t value) { return value < 0; };
  if (std::ranges::any_of(shape_, is_negative) || std::ranges::any_of(strides_, is_negative)) {
    refuse(spec, fmt::format("would have shape {} and strides {}; scratch has none below 0", shape_,
                             strides_));
  }
  const std::optional<int64_t> bytes = spanned_bytes(spec.dtype, shape_, strides_);
  if (!bytes) {
    refuse(spec, fmt::format("would overflow 64 bits with shape {}; scratch is sized by "
                             "PrepareOptions::largest_extents",
                             shape_));
  }
  return padded_bytes(spec.dtype, *bytes);
}

std::shared_ptr<Allocation> Binding::allocate_scratch(
    size_t operand, const std::function<std::shared_ptr<Allocation>(size_t)>& allocate) {
  const OperandSpec& spec = signature_->operands[operand];
  // Left at their declared maximum, dynamic sizes ask for far too much.
  const std::string advice =
      extents_.empty()
          ? ""
          : fmt::format(". That is{}; bound its extents with PrepareOptions::largest_extents",
                        spell_extents());
  const int64_t bytes = scratch_bytes(operand);
  try {
    return allocate(bytes);
  } catch (const OutOfMemoryError& error) {
    throw OutOfMemoryError(
        fmt::format("{}: scratch '{}': {}{}", label_, spec.name, error.what(), advice),
        error.need(), error.limit(), spec.declared_at);
  }
}

void Binding::bind_scratch(size_t operand, const Allocation& memory) {
  const int64_t bytes = scratch_bytes(operand);
  if (std::cmp_greater(bytes, memory.bytes())) {
    refuse(signature_->operands[operand],
           fmt::format("needs {} bytes of scratch for shape {}, but {} were prepared; "
                       "raise PrepareOptions::largest_extents",
                       bytes, shape_, memory.bytes()));
  }
  operands_[operand] = {memory.address(), bytes == 0};
}

std::string Binding::spell_extents(bool only_shared) const {
  std::string text;
  for (size_t index = 0; index < extents_.size(); ++index) {
    if (only_shared && signature_->extents[index].by_rank) continue;
    text += fmt::format("{} {}={}", text.empty() ? " with" : ",", signature_->extents[index].name,
                        extents_[index]);
  }
  return text;
}

void Binding::refuse(const OperandSpec& spec, std::string_view complaint) const {
  throw ArgumentError(fmt::format("{}: operand '{}' {}{}", label_, spec.name, complaint, footer_),
                      spec.declared_at);
}

void Binding::refuse_count(size_t given) const {
  std::vector<std::string> names;
  for (size_t at = 0; at < layouts_.size(); ++at) {
    names.push_back(layouts_[at].spec->name);
    const auto table = std::ranges::find(tables_, layouts_[at].operand, &Table::first);
    if (table == tables_.end() || table->count == 1) continue;
    at += table->count - 1;
    names.back() += " to " + signature_->operands[table->first + table->count - 1].name;
  }
  throw ArgumentError(
      fmt::format("{}: takes {} argument{} ({}), but got {}{}", label_, layouts_.size(),
                  layouts_.size() == 1 ? "" : "s", fmt::join(names, ", "), given, footer_),
      layouts_.empty() ? SourceLine{} : layouts_.front().spec->declared_at);
}

uint64_t Binding::encode_scalar(const OperandSpec& spec, const Argument& argument) const {
  const auto encode = [&]<typename T>(T number) -> uint64_t {
    if constexpr (std::is_pointer_v<T>) {
      refuse(spec, fmt::format("is a scalar {}, but got a tensor", to_string(spec.dtype)));
    } else {
      if (const std::optional<uint64_t> bits = scalar_bits(spec.dtype, number)) return *bits;
      refuse(spec, fmt::format("is {}, which cannot hold {}", to_string(spec.dtype), number));
    }
  };
  return std::visit(encode, argument.value);
}

const TensorView& Binding::checked_tensor(const OperandSpec& spec, const Argument& argument) const {
  if (!std::holds_alternative<const TensorView*>(argument.value)) {
    refuse(spec, "is a tensor, but got a number");
  }
  const TensorView& tensor = *std::get<const TensorView*>(argument.value);
  if (tensor.dtype != spec.dtype) {
    refuse(spec, fmt::format("must have type {}, but has {}", to_string(spec.dtype),
                             to_string(tensor.dtype)));
  }
  if (tensor.shape.size() != spec.shape.size()) {
    refuse(spec, fmt::format("must be {}-dimensional, but has shape {}", spec.shape.size(),
                             tensor.shape));
  }
  if (!tensor.strides.empty() && tensor.strides.size() != tensor.shape.size()) {
    refuse(spec, fmt::format("needs a stride for each dimension, but has shape {} and strides {}",
                             tensor.shape, tensor.strides));
  }
  return tensor;
}

void Binding::check_span(const OperandSpec& spec, const TensorView& tensor) const {
  if (!dense_bytes(tensor.dtype, tensor.shape) ||
      (!tensor.strides.empty() && !spanned_bytes(tensor.dtype, tensor.shape, tensor.strides))) {
    refuse(spec, fmt::format("overflows 64 bits with shape {} and strides {}", tensor.shape,
                             tensor.strides));
  }
}

void Binding::bind_extent(const OperandSpec& spec, const Expr& declared, int64_t value) {
  const ExtentSpec& extent = signature_->extents[declared.value];
  const auto broken = [&](const std::string& rule) {
    return ArgumentError(fmt::format("{}: operand '{}' makes extent '{}' {}, but it must be {}{}",
                                     label_, spec.name, extent.name, value, rule, footer_),
                         extent.declared_at.file.empty() ? spec.declared_at : extent.declared_at);
  };
  if (value < 0) throw broken("at least 0");
  if (value > extent.max) throw broken(fmt::format("at most {}", extent.max));
  if (extent.multiple_of > 1 && value % extent.multiple_of != 0) {
    throw broken(fmt::format("a multiple of {}", extent.multiple_of));
  }
  extents_[declared.value] = value;
}

void Binding::settle(const Measure& measure) {
  if (!is_leaf(*measure.declared)) {
    postponed_.push_back(measure);
  } else if (leaf_value(*measure.declared) == unbound) {
    bind_extent(*measure.spec, *measure.declared, measure.given);
  } else {
    check(measure);
  }
}

void Binding::check(const Measure& measure) const {
  const auto& [spec, declared, what, dim, given] = measure;
  const int64_t wanted = evaluate_for(*spec, *declared);
  if (given == wanted) return;
  const std::string formula =
      declared->as_constant() ? "" : declared->to_string(extent_names(*signature_)) + " = ";
  refuse(*spec, fmt::format("must have {} {}{} in dimension {}, but has {}", what, formula, wanted,
                            dim, given));
}

int64_t Binding::evaluate_for(const OperandSpec& spec, const Expr& expr) const {
  try {
    return evaluate(expr);
  } catch (const ArgumentError& error) {
    refuse(spec, fmt::format("is too large: {}", error.what()));
  }
}

}  // namespace inlay::detail
