#include "inlay/runtime/mesh/collectives.h"

#include <algorithm>
#include <array>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "inlay/runtime/device/reach.h"
#include "inlay/runtime/device/stream_state.h"
#include "inlay/runtime/mesh/mesh_state.h"

namespace inlay {
namespace {

using detail::Collective;
using detail::Endpoint;
using Kind = Collective::Kind;

thread_local int bare_scopes = 0;

bool intersect(DeviceAddress a, size_t a_bytes, DeviceAddress b, size_t b_bytes) {
  return a < b + b_bytes && b < a + a_bytes;
}

bool has_gaps(const TensorView& tensor) {
  if (tensor.strides.empty() || detail::is_empty(tensor.shape)) return false;
  if (tensor.strides.size() != tensor.shape.size()) return true;
  int64_t dense = 1;
  for (size_t dim = tensor.shape.size(); dim-- > 0; dense *= tensor.shape[dim]) {
    if (tensor.shape[dim] > 1 && tensor.strides[dim] != dense) return true;
  }
  return false;
}

/// Checks one call, rank by rank, and then enqueues it.
class Call {
 public:
  Call(const Mesh& mesh, const char* name, const Collective& collective, LocalStreams streams)
      : mesh_(detail::state_of(mesh)),
        name_(name),
        collective_(collective),
        streams_(streams.empty() ? mesh.streams() : streams),
        endpoints_(mesh_.devices.size()) {}

  void run(const LocalTensors& sources, const LocalTensors& targets) {
    const std::string claim = mesh_.check_call([&](size_t local) {
      bind_stream(local);
      return bind_tensors(local, tensor(sources, local, /*is_target=*/false),
                          tensor(targets, local, /*is_target=*/true));
    });
    check_ranks_are_apart();
    enqueue(bare_scopes > 0 ? std::string_view() : claim);
    for (size_t local = 0; local < endpoints_.size(); ++local) {
      const std::array both{sources.each[local], targets.each[local]};
      endpoints_[local].stream->keep_if_capturing(both);
    }
  }

  void run() {
    enqueue(mesh_.check_call([&](size_t local) {
      bind_stream(local);
      return fmt::format("calls {}", name_);
    }));
  }

 private:
  void enqueue(std::string_view claim) const {
    Collective claimed = collective_;
    claimed.claim = claim;
    claimed.is_bare = bare_scopes > 0;
    claimed.is_compared = mesh_.compares_calls;
    mesh_.transport().enqueue(claimed, endpoints_);
  }

  [[noreturn]] void refuse(std::string_view complaint) const {
    throw ArgumentError(fmt::format("{}: {}", name_, complaint));
  }

  void bind_stream(size_t local) {
    mesh_.require_one_for_each_local_rank(streams_.size(), "streams");
    endpoints_[local].stream = &detail::state_of(streams_[local]);
    if (endpoints_[local].stream->backend() != detail::backend_of(mesh_.devices[local])) {
      refuse("a stream is of another device than its rank");
    }
    endpoints_[local].stream->backend()->faults().check();
    for (const Device& source : mesh_.devices)
      endpoints_[local].stream->watch(detail::backend_of(source));
  }

  /// Makes every check that concerns one tensor alone.
  const TensorView& tensor(const LocalTensors& all, size_t local, bool is_target) const {
    const char* const role = is_target ? "target" : "source";
    mesh_.require_one_for_each_local_rank(all.each.size(), "tensors");
    const Argument& argument = all.each[local];
    const TensorView& view = *std::get<const TensorView*>(argument.value);
    const auto broken = [&](std::string_view rule) {
      refuse(fmt::format("the {}, {}{}, {}", role, to_string(view.dtype), view.shape, rule));
    };
    if (argument.buffer != nullptr &&
        detail::backend_of(*argument.buffer) != detail::backend_of(mesh_.devices[local])) {
      broken("is a buffer of another device than its rank");
    }
    if (std::ranges::any_of(view.shape, [](int64_t size) { return size < 0; }) ||
        !detail::dense_bytes(view.dtype, view.shape)) {
      broken("has a size below 0 or past 64 bits");
    }
    if (has_gaps(view)) broken("must be row-major without gaps");
    if (detail::is_empty(view.shape)) return view;
    if (view.address == 0) broken("has a null address");
    if (view.address % std::max(bit_width(view.dtype) / 8, 1) != 0) broken("is misaligned");
    if (bit_width(view.dtype) == 4 && *detail::count_elements(view.shape) % 2 != 0) {
      broken("must fill whole bytes");
    }
    if (argument.buffer != nullptr) return view;
    if (view.read_only && is_target) broken("is read-only");
    const detail::StreamState& stream = *endpoints_[local].stream;
    const auto footprint = detail::Footprint::of(view.address, detail::byte_range(view), false);
    const detail::Reach reach =
        reach_of(*stream.backend(), footprint, stream.status().is_capturing);
    if (!reach.obstacle.empty()) broken(reach.obstacle);
    return view;
  }

  std::string bind_tensors(size_t local, const TensorView& source, const TensorView& target) {
    const size_t source_bytes = *detail::dense_bytes(source.dtype, source.shape);
    const size_t target_bytes = *detail::dense_bytes(target.dtype, target.shape);
    const size_t part = std::min(source_bytes, target_bytes);
    const size_t source_parts = collective_.source_parts(mesh_.size);
    const size_t target_parts = collective_.target_parts(mesh_.size);
    if (source.dtype != target.dtype || source_bytes != part * source_parts ||
        target_bytes != part * target_parts) {
      refuse(
          fmt::format("source and target must have one type and sizes of {} to {}, but are {}{} "
                      "and {}{}",
                      source_parts, target_parts, to_string(source.dtype), source.shape,
                      to_string(target.dtype), target.shape));
    }
    constexpr std::array reducible{f16, bf16, f32, i8, u8, i32, u32, i64, u64};
    if (collective_.reduces() && std::ranges::count(reducible, source.dtype) == 0) {
      refuse(fmt::format("it takes f16, bf16, f32 and integers of 8, 32 and 64 bits, not {}",
                         to_string(source.dtype)));
    }
    const size_t own = (mesh_.first_rank + local) * part;
    const bool is_in_place =
        collective_.kind != Kind::ring_shift && source.address + (source_parts > 1 ? own : 0) ==
                                                    target.address + (target_parts > 1 ? own : 0);
    if (!is_in_place && intersect(source.address, source_bytes, target.address, target_bytes)) {
      refuse("source and target overlap");
    }
    collective_.dtype = source.dtype;
    collective_.part_bytes = part;
    endpoints_[local].source = source.address;
    endpoints_[local].target = target.address;
    return fmt::format("calls {}{} on {}{}", name_, variant(), to_string(source.dtype),
                       source.shape);
  }

  // Ranks that share a device can be given each other's memory.
  void check_ranks_are_apart() const {
    const size_t source_bytes = collective_.part_bytes * collective_.source_parts(mesh_.size);
    const size_t target_bytes = collective_.part_bytes * collective_.target_parts(mesh_.size);
    for (size_t writer = 0; writer < endpoints_.size(); ++writer) {
      const DeviceAddress target = endpoints_[writer].target;
      for (size_t other = 0; other < endpoints_.size(); ++other) {
        if (other == writer || mesh_.devices[other] != mesh_.devices[writer]) continue;
        if (intersect(target, target_bytes, endpoints_[other].source, source_bytes) ||
            intersect(target, target_bytes, endpoints_[other].target, target_bytes)) {
          refuse(fmt::format("the target of rank {} overlaps a tensor of rank {}", writer, other));
        }
      }
    }
  }

  std::string variant() const {
    constexpr std::array reductions{" (sum)", " (min)", " (max)"};
    if (collective_.reduces()) return reductions.at(static_cast<size_t>(collective_.reduction));
    return collective_.kind == Kind::ring_shift ? fmt::format(" by {}", collective_.distance) : "";
  }

  detail::MeshState& mesh_;
  const char* name_;
  Collective collective_;
  LocalStreams streams_;
  std::vector<Endpoint> endpoints_;
};

}  // namespace

LocalTensors::LocalTensors(const Buffer& only) : each{only} {}
LocalTensors::LocalTensors(const TensorView& only) : each{only} {}
LocalTensors::LocalTensors(const std::vector<Buffer>& all) : each(all.begin(), all.end()) {}
LocalTensors::LocalTensors(const std::vector<TensorView>& all) : each(all.begin(), all.end()) {}

detail::BareCollectives::BareCollectives() { ++bare_scopes; }
detail::BareCollectives::~BareCollectives() { --bare_scopes; }

void all_gather(const Mesh& mesh, const LocalTensors& source, const LocalTensors& target,
                LocalStreams streams) {
  Call(mesh, "all_gather", {Kind::all_gather}, streams).run(source, target);
}

void reduce_scatter(const Mesh& mesh, const LocalTensors& source, const LocalTensors& target,
                    Reduction reduction, LocalStreams streams) {
  Call(mesh, "reduce_scatter", {.kind = Kind::reduce_scatter, .reduction = reduction}, streams)
      .run(source, target);
}

void all_reduce(const Mesh& mesh, const LocalTensors& source, const LocalTensors& target,
                Reduction reduction, LocalStreams streams) {
  Call(mesh, "all_reduce", {.kind = Kind::all_reduce, .reduction = reduction}, streams)
      .run(source, target);
}

void ring_shift(const Mesh& mesh, const LocalTensors& source, const LocalTensors& target,
                int distance, LocalStreams streams) {
  const int forwards = (distance % mesh.size() + mesh.size()) % mesh.size();
  Call(mesh, "ring_shift", {.kind = Kind::ring_shift, .distance = forwards}, streams)
      .run(source, target);
}

void barrier(const Mesh& mesh, LocalStreams streams) {
  Call(mesh, "barrier", {Kind::barrier}, streams).run();
}

}  // namespace inlay
