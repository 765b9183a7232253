#include "inlay/runtime/launch/loaded_kernel.h"

#include <algorithm>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <future>
#include <string_view>
#include <utility>

#include "inlay/runtime/bundle/format_1.h"
#include "inlay/runtime/kernel/control_block.h"
#include "inlay/runtime/kernel/fingerprint.h"
#include "inlay/runtime/kernel/well_formed.h"

namespace inlay::detail {
namespace {

constexpr int64_t max_blocks = INT32_MAX;

constexpr size_t stand_in_bytes = 256;

constexpr std::chrono::nanoseconds default_deadline = std::chrono::seconds(10);
// Kernels of format 1 add to it.
constexpr std::chrono::nanoseconds longest_deadline{INT64_MAX / 2};

// Any wait of a kernel with several ranks may be behind one that is late, however indirectly.
int64_t deadline_of(const CompiledKernel& kernel, const PrepareOptions& options,
                    std::chrono::nanoseconds lateness) {
  const std::chrono::nanoseconds fallback =
      kernel.signature.ranks > 1 ? std::max(default_deadline, lateness) : default_deadline;
  return std::min(options.deadline.value_or(fallback), longest_deadline).count();
}

bool may_map_nothing(const CompiledKernel& kernel) {
  const auto may_be_zero = [](const Expr& size) { return size.as_constant().value_or(0) <= 0; };
  return std::ranges::any_of(kernel.launch.tensor_maps, [&](const TensorMapRecipe& recipe) {
    return std::ranges::any_of(recipe.sizes, may_be_zero) ||
           std::ranges::any_of(kernel.signature.operands[recipe.operand].shape, may_be_zero);
  });
}

bool uses_extents(const Expr& expr) {
  return expr.kind == Expr::Kind::extent || std::ranges::any_of(expr.operands, uses_extents);
}

void check_extents_can_be_bound(const CompiledKernel& kernel) {
  const Signature& signature = kernel.signature;
  for (int64_t index = 0; index < std::ssize(signature.extents); ++index) {
    const auto binds = [&](const OperandSpec& operand) {
      return operand.kind != OperandKind::scratch &&
             (std::ranges::count(operand.shape, Expr::extent(index)) > 0 ||
              std::ranges::count(operand.strides, Expr::extent(index)) > 0);
    };
    if (std::ranges::any_of(signature.operands, binds)) continue;
    const ExtentSpec& extent = signature.extents[index];
    throw KernelError(
        fmt::format("{}: no argument gives extent '{}' a value; it has to stand alone "
                    "as a size or a stride of an input or an output",
                    kernel.name, extent.name),
        extent.declared_at);
  }
}

void check_options(const PrepareOptions& options) {
  if (options.sm_count < 0) {
    throw ArgumentError(fmt::format("sm_count must be at least 0, but is {}", options.sm_count));
  }
  if (options.deadline && options.deadline->count() <= 0) {
    throw ArgumentError(
        fmt::format("the deadline must be positive, but is {} ns", options.deadline->count()));
  }
  if (options.profile_bytes < ProfileLog::min_bytes ||
      options.profile_bytes > ProfileLog::max_bytes) {
    throw ArgumentError(fmt::format("profile_bytes must be {} to {}, but is {}",
                                    ProfileLog::min_bytes, ProfileLog::max_bytes,
                                    options.profile_bytes));
  }
}

// A variant's scratch need only serve the launches that it takes.
PrepareOptions narrowed(PrepareOptions options, const CompiledKernel& variant) {
  for (const ExtentSpec& extent : variant.signature.extents) {
    const auto given = options.largest_extents.find(extent.name);
    if (given != options.largest_extents.end()) given->second = std::min(given->second, extent.max);
  }
  return options;
}

}  // namespace

std::vector<int64_t> resolve_largest_extents(const CompiledKernel& kernel,
                                             const PrepareOptions& options) {
  check_options(options);
  check_well_formed(kernel);
  check_extents_can_be_bound(kernel);
  std::vector<std::string_view> names;
  std::vector<int64_t> largest;
  for (const ExtentSpec& extent : kernel.signature.extents) {
    names.emplace_back(extent.name);
    largest.push_back(extent.max);
  }
  for (const auto& [name, value] : options.largest_extents) {
    const auto index = std::ranges::find(names, name) - names.begin();
    if (index == std::ssize(names)) {
      throw ArgumentError(fmt::format("{}: largest_extents names '{}', but the extents are [{}]",
                                      kernel.name, name, fmt::join(names, ", ")));
    }
    if (value < 0 || value > largest[index]) {
      throw ArgumentError(fmt::format("{}: the largest '{}' must be 0 to {}, but is {}",
                                      kernel.name, name, largest[index], value),
                          kernel.signature.extents[index].declared_at);
    }
    largest[index] = value;
  }
  return largest;
}

std::string footer_of(const CompiledKernel& kernel, const SourceLine& prepared_at) {
  return fmt::format("\n  in {}{}{}", prototype(kernel),
                     prepared_at.file.empty() ? "" : ", prepared at ", to_string(prepared_at));
}

LoadedKernel::LoadedKernel(std::shared_ptr<const CompiledKernel> compiled,
                           std::span<const Device> devices, int mesh_size, int sm_share,
                           const PrepareOptions& options, const SourceLine& prepared_at,
                           std::chrono::nanoseconds lateness)
    : kernel(std::move(compiled)),
      sm_count(options.sm_count == 0 ? sm_share : options.sm_count),
      deadline_ns(deadline_of(*kernel, options, lateness)),
      largest_extents(resolve_largest_extents(*kernel, options)),
      print(options.print),
      profile_bytes(options.profile_bytes) {
  footer = footer_of(*kernel, prepared_at);
  const int recorded_ranks = kernel->signature.ranks;
  if (recorded_ranks != 1 && recorded_ranks != mesh_size) {
    throw ArgumentError(fmt::format("{}: it was recorded for {} ranks, but is prepared on {}",
                                    kernel->name, recorded_ranks, mesh_size));
  }
  parameter_offsets = detail::parameter_offsets(kernel->launch.parameters, recorded_ranks);

  // Where the driver has to assemble them, each takes a good part of a second.
  std::vector<std::future<std::shared_ptr<const LoadedKernel>>> loading;
  for (const CompiledKernel& variant : kernel->variants) {
    const auto load = [&, own = std::shared_ptr<const CompiledKernel>(kernel, &variant)] {
      return std::make_shared<const LoadedKernel>(own, devices, mesh_size, sm_share,
                                                  narrowed(options, *own), prepared_at, lateness);
    };
    loading.push_back(
        std::async(variant.cubin.empty() ? std::launch::async : std::launch::deferred, load));
  }
  for (const Device& device : devices) {
    const std::shared_ptr<Backend>& backend = backend_of(device);
    if (const auto twin = std::ranges::find(ranks, backend, &Rank::device); twin != ranks.end()) {
      ranks.push_back(Rank(*twin));
      continue;
    }
    ranks.push_back(
        {backend, backend->load(kernel),
         std::make_shared<Allocation>(backend, may_map_nothing(*kernel) ? stand_in_bytes : 0)});
    if (kernel->launch.protocol == 1 && has_workspace()) {
      ranks.back().follower =
          backend->load(format_1::follower_kernel(reaches_peers() ? recorded_ranks : 1));
    }
  }
  if (!uses_extents(kernel->launch.blocks)) {
    fixed_blocks = kernel->launch.blocks.evaluate({}, sm_count);
    check_grids(std::vector(ranks.size(), *fixed_blocks));
  }
  for (auto& variant : loading) variants.push_back(variant.get());
}

std::string LoadedKernel::log() const {
  std::string text = ranks.front().module->log();
  for (const auto& variant : variants) text += '\n' + variant->log();
  return text;
}

bool LoadedKernel::reaches_peers() const {
  return is_collective() &&
         std::ranges::any_of(kernel->launch.parameters, &Parameter::of_every_rank);
}

bool LoadedKernel::has_workspace() const {
  return kernel->launch.takes(Parameter::Kind::control_block) ||
         std::ranges::count(kernel->signature.operands, OperandKind::scratch, &OperandSpec::kind) >
             0;
}

void LoadedKernel::check_grids(std::span<const int64_t> blocks_by_rank) const {
  const LaunchRecipe& launch = kernel->launch;
  for (const int64_t blocks : blocks_by_rank) {
    if (blocks < 0 || blocks > max_blocks) {
      throw ArgumentError(fmt::format("{}: a grid has 0 to {} blocks, but this one would have {}",
                                      kernel->name, max_blocks, blocks));
    }
    if (blocks % launch.cluster_size != 0) {
      throw ArgumentError(
          fmt::format("{}: a grid of {} blocks is not a whole number of clusters "
                      "of {}",
                      kernel->name, blocks, launch.cluster_size));
    }
  }
  if (!launch.needs_residency && !launch.waits_for_peers) return;
  for (const Rank& rank : ranks) {
    const auto sharers = std::ranges::count(ranks, rank.device, &Rank::device);
    if (!launch.needs_residency && sharers == 1) continue;
    int64_t need = 0;
    for (size_t other = 0; other < ranks.size(); ++other) {
      if (ranks[other].device == rank.device) need += blocks_by_rank[other];
    }
    if (const int64_t limit = rank.module->resident_blocks(); need > limit) {
      throw ResidencyError(
          fmt::format("{}: its blocks wait for each other, so all {}{} have to run at once, but {} "
                      "holds {}; size the grid by sm_count() or make it smaller",
                      kernel->name, need, sharers > 1 ? fmt::format(" of {} ranks", sharers) : "",
                      rank.device->info().name, limit),
          need, limit, launch.first_wait);
    }
  }
}

}  // namespace inlay::detail
