#include "inlay/tests/dsl/kernels/collective/soak.h"

#include <fmt/format.h>
#include <fstream>
#include <malloc.h>
#include <unistd.h>

#include "inlay/runtime/cuda/driver.h"
#include "inlay/runtime/cuda/graph.h"

namespace inlay::test {
namespace {

Kernel count_launch() {
  return record("count_launch", [] {
    const Tally tally;
    tally.counts[0].store(tally.launch() + 1);
  });
}

struct MemoryUse {
  explicit MemoryUse(const Device& device) {
    // The emulator's blocks come and go on the heap, which leaves pages resident.
    host = static_cast<int64_t>(mallinfo2().uordblks);
    if (!on_gpu()) return;
    int64_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    host = pages * getpagesize();
    const detail::cuda::CurrentContext context(device);
    size_t free = 0;
    size_t total = 0;
    detail::cuda::check(detail::cuda::driver().get_memory_info(&free, &total), "query memory");
    gpu = static_cast<int64_t>(total - free);
  }

  int64_t host = 0;
  int64_t gpu = 0;
};

}  // namespace

Tally::Tally() : counts(in_out("tally", i64, {3})) {}

void Tally::judge(const Value& got, const Value& expected, const Value& row,
                  const Value& rows) const {
  const Value is_inside = iota(got.shape(), 0) < (rows - row).as(i32);
  Elements(counts[1]).atomic_add(sum(is_inside.as(i32)).as(i64));
  Elements(counts[2]).atomic_add(sum((is_inside & (got != expected.as(bf16))).as(i32)).as(i64));
}

void Tally::dawdle(const Value& rank) const {
  const Value dice = (launch() * 16 + rank + 1) * 2654435761 / 65536 % 1024;
  when(dice < 256, [&] { run_ptx("nanosleep.u32 $0;", {(dice * 1000).as(u32)}); });
}

Value soaked_tile(const Value& launch, const Value& rank, const Value& row, int64_t width) {
  const Value i = iota({soaked_rows, width}, 0) + row.as(i32);
  const Value j = iota({soaked_rows, width}, 1);
  const Value turn = launch.as(i32);
  return (i * 7 + j * 13 + turn * 5 + rank.as(i32) * 3 + (turn * j + i / 17) % 11) % 17 - 8;
}

void Soak::run(const Mesh& mesh, int launches) const {
  for (const Buffer& each : tallies) each.fill_bytes(std::byte{0});
  const MeshInstance counting = jit(count_launch(), mesh);
  const auto enqueue = [&](int shape) {
    launch(shape);
    counting(tallies);
  };
  std::vector<std::vector<detail::cuda::Graph>> graphs;
  for (int shape = 0; on_gpu() && can_be_captured && shape < shapes; ++shape)
    graphs.push_back(detail::cuda::Graph::capture(mesh.streams(), [&] { enqueue(shape); }));
  std::mt19937_64 random(1);
  Numbers checked(tallies.size());
  const auto run_some = [&](int count) {
    for (int index = 0; index < count; ++index) {
      const auto shape = static_cast<int>(random() % shapes);
      const bool replays = !graphs.empty() && index / 7 % 3 == 1;
      if (!replays) enqueue(shape);
      for (size_t local = 0; local < tallies.size(); ++local) {
        if (replays) graphs[shape][local].launch(mesh.streams()[local]);
        checked[local] += static_cast<double>(elements(shape, mesh.local_ranks()[local]));
      }
    }
    barrier(mesh);
    mesh.synchronize();
    const MemoryUse use(mesh.devices().front());
    // Another process may be first to end, and give its memory back.
    mesh.reset();
    return use;
  };
  // The driver's queues grow to their full size first.
  const int warm_ups = std::min(launches, 1000);
  const MemoryUse before = run_some(warm_ups);
  const MemoryUse after = run_some(launches);

  for (size_t local = 0; local < tallies.size(); ++local)
    CHECK(tallies[local].read() == Numbers{1.0 * warm_ups + launches, checked[local], 0});
  CHECK(after.gpu <= before.gpu);
  CHECK(after.host - before.host < 1 << 20);
  if (mesh.local_ranks().front() != 0) return;
  fmt::print(
      "measured: {} launches of {} on {} ranks: the GPU's memory grew by {} bytes and the host's "
      "by "
      "{}\n",
      launches, name, mesh.size(), after.gpu - before.gpu, after.host - before.host);
}

}  // namespace inlay::test
