#include "inlay/dsl/tuning/replica.h"

#include <algorithm>

#include "inlay/compiler/cache.h"
#include "inlay/dsl/array.h"
#include "inlay/dsl/control.h"
#include "inlay/dsl/declarations.h"
#include "inlay/dsl/tuning/footprint.h"

namespace inlay::detail {
namespace {

constexpr size_t alignment = 16;
constexpr size_t fewest_bytes = 1 << 20;

Kernel comparison() {
  return record("compare", [] {
    constexpr int64_t words_a_block = 2048;
    const Value count =
        extent("count", {.multiple_of = alignment / sizeof(uint32_t), .max = int64_t{1} << 40});
    const Ref ours = input("ours", u32, {count});
    const Ref theirs = input("theirs", u32, {count});
    const Ref differs = in_out("differs", i32, {1});
    const Axis block = grid_axis("block", ceil_div(count, words_a_block));
    const Slice part = slice(block * words_a_block, words_a_block);
    when(reduce_max(ours[part].load() != theirs[part].load()), [&] { differs[0].store(1); });
  });
}

}  // namespace

std::optional<Replica> Replica::of(const Mesh& mesh, const std::vector<Snapshot>& result) {
  size_t bytes = 0;
  for (const Snapshot& each : result) {
    const Footprint footprint(each.tensor());
    if (!each.is_row_major() || (footprint.address | footprint.bytes) % alignment != 0)
      return std::nullopt;
    bytes += footprint.bytes;
  }
  if (bytes < fewest_bytes) return std::nullopt;
  const Kernel kernel = comparison();
  Replica replica;
  try {
    for (const Snapshot& each : result) {
      const Footprint footprint(each.tensor());
      const Device& device = each.device();
      replica.parts_.push_back(
          {{footprint.address, u32, {static_cast<int64_t>(footprint.bytes / sizeof(uint32_t))}},
           each.to_buffer(),
           device.allocate(i32, {1}),
           mesh.stream(each.rank().value_or(0)),
           Instance(compile(kernel, device), device)});
    }
  } catch (const ResourceError&) {
    return std::nullopt;
  }
  return replica;
}

bool Replica::is_matched() const {
  return std::ranges::all_of(parts_, [](const Part& part) {
    part.differs.fill_bytes(std::byte{0});
    part.compare(part.stream, part.words,
                 TensorView{part.wanted.view().address, u32, part.words.shape}, part.differs);
    part.stream.synchronize();
    return part.differs.read().front() == 0;
  });
}

}  // namespace inlay::detail
