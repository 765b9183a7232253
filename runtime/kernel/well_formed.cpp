#include "inlay/runtime/kernel/well_formed.h"

#include <algorithm>
#include <array>
#include <bit>
#include <fmt/format.h>
#include <string_view>
#include <utility>

#include "inlay/runtime/core/sizes.h"
#include "inlay/runtime/core/target.h"
#include "inlay/runtime/kernel/variants.h"

namespace inlay::detail {
namespace {

// Within what an archive reads back.
constexpr int deepest_expression = 1000;
// Formatting recurses over them.
constexpr size_t most_printed_dimensions = 64;
constexpr int64_t most_empty_brackets = 1024;

bool is_index(int64_t index, const auto& list) { return index >= 0 && index < std::ssize(list); }

// Small enough that sums and byte counts of such stay far within 64 bits.
bool is_count(int64_t number) { return number >= 0 && number <= INT32_MAX; }

bool is_well_formed(const Expr& expr, const Signature& signature, int depth = 0) {
  const bool is_leaf = expr.kind <= Expr::Kind::sm_count;
  const auto is_sound = [&](const Expr& part) {
    return is_well_formed(part, signature, depth + 1);
  };
  return depth < deepest_expression && expr.operands.size() == (is_leaf ? 0 : 2) &&
         (expr.kind != Expr::Kind::extent || is_index(expr.value, signature.extents)) &&
         std::ranges::all_of(expr.operands, is_sound);
}

bool is_well_formed(const std::vector<Expr>& list, const Signature& signature) {
  return std::ranges::all_of(list,
                             [&](const Expr& expr) { return is_well_formed(expr, signature); });
}

bool is_well_formed(const OperandSpec& operand, const Signature& signature) {
  const auto is_operand = [&](int other) { return is_index(other, signature.operands); };
  return std::ranges::all_of(operand.in_place_with, is_operand) &&
         operand.strides.size() == operand.shape.size() && operand.alignment >= 1 &&
         std::has_single_bit(static_cast<uint64_t>(operand.alignment)) &&
         (!operand.sharded_dim || is_index(*operand.sharded_dim, operand.shape)) &&
         is_well_formed(operand.shape, signature) && is_well_formed(operand.strides, signature);
}

bool is_well_formed(const TensorMapRecipe& recipe, const Signature& signature) {
  const size_t rank = recipe.sizes.size();
  return is_index(recipe.operand, signature.operands) && recipe.box.size() == rank &&
         recipe.byte_strides.size() + 1 == rank &&
         std::cmp_less_equal(rank, Target::max_tma_rank) &&
         is_well_formed(recipe.base_offset, signature) && is_well_formed(recipe.sizes, signature) &&
         is_well_formed(recipe.byte_strides, signature);
}

bool can_be_of_every_rank(Parameter::Kind kind) {
  using enum Parameter::Kind;
  return kind == address || kind == control_block || kind == tensor_map;
}

bool is_well_formed(const Parameter& parameter, const CompiledKernel& kernel) {
  if (parameter.of_every_rank && !can_be_of_every_rank(parameter.kind)) return false;
  switch (parameter.kind) {
    case Parameter::Kind::address:
    case Parameter::Kind::scalar:
      return is_index(parameter.index, kernel.signature.operands);
    case Parameter::Kind::table:
      return is_index(parameter.index, kernel.signature.operands) && parameter.count >= 1 &&
             parameter.count <= std::ssize(kernel.signature.operands) - parameter.index;
    case Parameter::Kind::extent:
      return is_index(parameter.index, kernel.signature.extents);
    case Parameter::Kind::tensor_map:
      return is_index(parameter.index, kernel.launch.tensor_maps);
    case Parameter::Kind::formula:
      return is_index(parameter.index, kernel.launch.formulas);
    case Parameter::Kind::profile_end:
      return std::ranges::count(kernel.launch.parameters, Parameter{Parameter::Kind::profile_log}) >
             0;
    default:
      return true;
  }
}

bool is_well_formed(const SharedBuffer& buffer) {
  constexpr std::array swizzles{0, 16, 32, 64, 128};
  return is_count(buffer.offset) && is_count(buffer.bytes) &&
         std::ranges::all_of(buffer.shape, is_count) && buffer.element_bits >= 1 &&
         buffer.element_bits <= 64 && std::ranges::count(swizzles, buffer.swizzle_bytes) > 0;
}

bool is_printable(const PrintFormat::Value& value) {
  const std::span<const int64_t> shape = value.shape;
  if (shape.size() > most_printed_dimensions) return false;
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) return false;
  // The log bounds the elements that are printed, but not the brackets of an empty array.
  const auto zero = std::ranges::find(shape, 0);
  return zero == shape.end() ||
         count_elements({shape.begin(), zero}).value_or(INT64_MAX) <= most_empty_brackets;
}

bool is_well_formed(const PrintFormat& format) {
  return format.texts.size() == format.values.size() + 1 &&
         std::ranges::all_of(format.values, is_printable);
}

}  // namespace

void check_well_formed(const CompiledKernel& kernel) {
  const auto require = [&](bool holds, std::string_view part) {
    if (!holds) throw ArgumentError(fmt::format("{}: {} is malformed", kernel.name, part));
  };
  require(kernel.signature.ranks >= 1, "the number of ranks");
  require(kernel.launch.protocol == 1 || kernel.launch.protocol == 2, "the protocol");
  require(is_well_formed(kernel.launch.blocks, kernel.signature), "the grid");
  require(is_well_formed(kernel.launch.formulas, kernel.signature), "a formula");
  require(kernel.launch.cluster_size >= 1, "the cluster size");
  for (const ExtentSpec& extent : kernel.signature.extents) {
    require(extent.multiple_of >= 1 && extent.max >= 0, "an extent");
  }
  for (const OperandSpec& operand : kernel.signature.operands) {
    require(is_well_formed(operand, kernel.signature), "an operand");
  }
  for (const TensorMapRecipe& recipe : kernel.launch.tensor_maps) {
    require(is_well_formed(recipe, kernel.signature), "a tensor map");
  }
  for (const Parameter& parameter : kernel.launch.parameters) {
    require(is_well_formed(parameter, kernel), "a parameter");
  }
  // The end of the last array sizes the control block.
  int64_t end = 0;
  for (const SemaphoreArray& array : kernel.launch.semaphores) {
    require(array.first >= end && is_count(array.first) && is_count(array.count), "a semaphore");
    end = array.first + array.count;
  }
  for (const DynamicSemaphoreArray& array : kernel.launch.dynamic_semaphores) {
    require(is_well_formed(array.shape, kernel.signature), "a semaphore");
  }
  for (const SharedBuffer& buffer : kernel.launch.shared_buffers) {
    require(is_well_formed(buffer), "a shared buffer");
  }
  for (const CallSite& site : kernel.launch.call_sites) {
    const auto exists = [&](int buffer) { return is_index(buffer, kernel.launch.shared_buffers); };
    require(std::ranges::all_of(site.shared_buffers, exists), "a call site");
  }
  for (const PrintFormat& format : kernel.launch.prints) require(is_well_formed(format), "a print");
  std::vector<const Signature*> signatures;
  for (const CompiledKernel& variant : kernel.variants) {
    require(variant.variants.empty(), "a variant");
    check_well_formed(variant);
    signatures.push_back(&variant.signature);
  }
  check_variants(kernel.name, signatures, kernel.signature);
}

}  // namespace inlay::detail
