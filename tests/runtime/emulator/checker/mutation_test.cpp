// Takes each wait, fence and barrier in turn out of the library's PTX. The checker has to report
// the mutant, unless the instruction is listed here with the reason that it is redundant and stays.
#include <algorithm>
#include <regex>
#include <sstream>

#include "inlay/inlay.h"
#include "inlay/tests/support/catch.h"
#include "inlay/tools/command/check/check.h"
#include "inlay/tools/command/files.h"

namespace inlay::test {
namespace {

using namespace command;

struct Mutation {
  std::regex pattern;
  const char* replacement;
  const char* source = "";  ///< Part of a C++ line that the instruction has to be made from.
};

// A wait on memory is taken out by letting it see a large count at once. A release or an acquire is
// a fence too.
const std::vector<Mutation> mutations{
    {std::regex(
         R"(^.*(bar\.|barrier\.cluster|fence|(wait|commit)_group|mbarrier\.(try|arrive)).*)"),
     ""},
    {std::regex(R"(ld\.acquire\S* (%r\d+), \[[^;]*;)"), "mov.b32 $1, 1000000;"},
    {std::regex(R"(\.(acquire|release)\.(gpu|sys))"), ".relaxed.$2"},
    {std::regex(R"(//inlay\.launched;)"), ""},
    {std::regex(R"(atom\.acq_rel)"), "atom.acquire"},
    {std::regex(R"(atom\.acq_rel)"), "atom.release"},
    // An inbox's wait, and the stores that fill it and empty it.
    {std::regex(R"(vote\.sync\.all\.pred (%p\d+), [^;]*;)"), "setp.eq.u32 $1, 0, 0;"},
    {std::regex(R"(^.*st\.relaxed\.sys\.global\.v4.*)"), "", ".send("},
    {std::regex(R"(^.*st\.global\.v4.*)"), "", ".receive()"},
};

// These follow a fault, and so never run here.
const std::regex fault_report(
    R"(st\.release\.sys\S* \[%rd\d+\+|fence\.acq_rel\.sys|cluster\.arrive;)");
// But for the note that stands for the entry's release.
const std::regex comment(R"(//(?!inlay\.launched))");

struct Excuse {
  const char* instruction;  ///< Part of the PTX.
  const char* source;       ///< Part of a C++ line that it was made from.
};

// The checker takes a warp's lanes for one, and here wgmma.wait_group has gathered them anyway. It
// stays for stages that the lanes load from, and costs nothing where ptxas sees them together.
constexpr Excuse lanes_before_release{"bar.warp.sync", "pipeline_.run("};

constexpr Excuse lanes_before_freeing{"bar.warp.sync", ".load()"};
// The producer's barrier in the loop also keeps its warps in phase for the ring outside. This one
// stays for a loop that makes no trip.
constexpr Excuse barrier_before_queries{"bar.sync", "queries = "};
// Every dot starts with a fence, and the checker takes the last trip's for this one's.
constexpr Excuse fence_before_scores{"wgmma.fence", "scores = "};
// Turns only save time. The last is taken so that the CTA leaves no barrier half full.
constexpr Excuse last_turn{"bar.sync", "record("};

// The matmul needs these.
constexpr Excuse epilogue_wait{"wait_group.read", "wait_smem_to_gmem_reads("};
constexpr Excuse epilogue_barrier{"bar.sync", "buffer.store("};
constexpr Excuse epilogue_commit{"commit_group", "copy_smem_to_gmem(staged"};
// Only the leader fetches what has arrived, and a band's stores end in a barrier of their own. They
// stay because a semaphore stands for the whole warpgroup: "a ring of plain stores" needs both.
constexpr Excuse barrier_before_signal{"bar.sync", "semaphore_signal("};
constexpr Excuse barrier_after_wait{"bar.sync", "semaphore_wait("};
// Each access to a peer has a wait for its entry, which a thread skips once it has passed one. So
// each of these stands in for the others, but in "a lone signal" there is only the signal's.
constexpr Excuse entry_at_signal{"ld.acquire", "semaphore_signal("};
constexpr Excuse entry_at_store{"ld.acquire", "remote_ref(rows_"};
constexpr Excuse entry_of_all{"", "wait_for_ranks("};
// The checker takes a proxy fence on either side of a semaphore, and lets the end of the peer's
// last launch stand for one. They stay because PTX does not promise that to the TMA of another GPU.
constexpr Excuse proxy_fence{"fence.proxy.async.global", ""};
// By its end, each rank of a ring has heard from all, and so has each block of a cluster. They stay
// for the kernels where that is not so, such as "a lone signal".
constexpr Excuse entry_at_exit{"ld.acquire", "record("};
constexpr Excuse barrier_at_exit{"bar.sync 0", "record("};
constexpr Excuse count_at_exit{"atom.acq_rel", "record("};

// It keeps a fault's mark ahead of the entry, which other lanes announce. No fault happens here.
constexpr Excuse lanes_at_entry{"bar.warp.sync", "record("};

struct Mutant {
  std::string instruction;
  std::string source;

  bool fits(const Excuse& excuse) const {
    return instruction.find(excuse.instruction) != std::string::npos &&
           source.find(excuse.source) != std::string::npos;
  }
};

std::string source_text(const SourceLine& where) {
  std::istringstream file(read_file(INLAY_SOURCE_DIR + where.file.substr(where.file.find('/'))));
  std::string line;
  for (int number = 0; number < where.line; ++number) std::getline(file, line);
  return line;
}

bool is_reported(CheckPlan plan, const CompiledKernel& kernel) {
  plan.options.schedules = 1;
  for (const uint64_t seed : {0, 1, 3}) {
    plan.options.seed = seed;
    if (!plan.run(kernel).is_clean()) return true;
  }
  return false;
}

class Mutants {
 public:
  /// With `only`, just the instructions that fit one of those.
  Mutants(const KernelDescription& description, const Settings& settings, int ranks,
          const std::vector<Excuse>& only = {{"", ""}}) {
    const Request request{make_job(description, settings, ranks)};
    // The third launch is the first to use a bank of semaphores again.
    const CheckPlan plan(request, {{.sms = 2, .launches = ranks > 1 ? 3 : 1}});
    const CompiledKernel original = request.job.kernel.compiled();
    REQUIRE_FALSE(is_reported(plan, original));

    const std::regex location(R"(^\s*\.loc\s+\d+ \d+ ([1-9]\d*))");
    std::istringstream ptx(original.ptx);
    size_t start = 0;
    size_t site = 0;
    for (std::string line; std::getline(ptx, line); start += line.size() + 1) {
      if (std::smatch match; std::regex_search(line, match, location))
        site = std::stoul(match[1]) - 1;
      if (std::regex_search(line, fault_report) || std::regex_search(line, comment)) continue;
      for (const auto& [pattern, replacement, made_from] : mutations) {
        if (!std::regex_search(line, pattern)) continue;
        CompiledKernel mutant = original;
        mutant.ptx.replace(start, line.size(), std::regex_replace(line, pattern, replacement));
        std::string source;
        for (const SourceLine& call : original.launch.call_sites.at(site).lines)
          source += source_text(call);
        const Mutant found{line, source};
        if (!found.fits({"", made_from})) continue;
        if (std::ranges::any_of(only, [&](const Excuse& kind) { return found.fits(kind); }))
          (is_reported(plan, mutant) ? reported : survivors_).push_back(found);
      }
    }
  }

  /// Strikes off the survivors that it fits, and counts them.
  size_t excuse(const Excuse& excuse) {
    return std::erase_if(survivors_, [&](const Mutant& mutant) { return mutant.fits(excuse); });
  }

  /// Whether the kernel has such instructions, and cannot do without any of them.
  bool needs(const Excuse& kind) const {
    const auto fits = [&](const Mutant& mutant) { return mutant.fits(kind); };
    return std::ranges::any_of(reported, fits) && std::ranges::none_of(survivors_, fits);
  }

  std::string unexcused() const {
    std::string text;
    for (const auto& [instruction, source] : survivors_)
      text.append(instruction).append(" from ").append(source).append("\n");
    return text;
  }

  std::vector<Mutant> reported;

 private:
  std::vector<Mutant> survivors_;
};

// Tiny tiles give each block several of them, and each stage several laps.
Settings with_tiny_tiles(std::vector<std::string> words, bool has_cluster = false) {
  words.insert(words.end(), {"k=48", "tile_n=16", "tile_k=16", "epi_tile_n=8", "wg_dimension=n",
                             "max_concurrent_steps=2",
                             has_cluster ? "cluster_dimension=m" : "cluster_dimension=none"});
  return parse_settings(words);
}

TEST_CASE("the matmul's mutants are reported") {
  const bool has_cluster = GENERATE(false, true);
  Mutants mutants(find_kernel("matmul"), with_tiny_tiles({"m=128", "n=64"}, has_cluster), 1);
  CHECK(mutants.reported.size() == (has_cluster ? 29 : 25));
  CHECK(mutants.excuse(lanes_before_release) == (has_cluster ? 4 : 2));
  for (const Excuse& kind : {epilogue_wait, epilogue_barrier, epilogue_commit})
    CHECK(mutants.needs(kind));
  INFO(mutants.unexcused());
  CHECK(mutants.unexcused().empty());
}

// The CTAs take several points of the grid each, and go round a ring of two stages in each.
Kernel plain_loop(bool gathers, bool chains) {
  return record("plain", [=] {
    override_plan({.warpgroups = 2, .stages = 2});
    const Ref a = input("a", f16, {384, 48});
    const Ref b = input("b", f16, {48, 128});
    const Ref scales = input("scales", f32, {3, 384, 16});
    const Ref out = output("out", f32, {384, 128});
    const Value first = grid_axis("i", 3) * 128;
    const Slice columns = slice(grid_axis("j", 8) * 16, 16);
    const Value queries = a[{slice(first, 128), slice(0, 16)}].load();
    const auto step = [&](const Value& k, const Value& sums) {
      const Ref strip = a[{whole, slice(k * 16, 16)}];
      const Value right = b[{slice(k * 16, 16), columns}].load();
      if (chains) {
        const Value scores = dot(queries, right) * scales[{k, slice(first, 128)}].load();
        return sums + dot(scores.as(f16), right);
      }
      const Value left = gathers ? Elements(strip, {383 - first.as(i32) - iota({128})}).load()
                                 : strip[slice(first, 128)].load();
      return sums + dot(left, right);
    };
    out[{slice(first, 128), columns}].store(loop(3, full(f32, {128, 16}, 0), step));
  });
}

TEST_CASE("the mutants of the compiler's own pipelines are reported") {
  const auto [gathers, chains] =
      GENERATE(table<bool, bool>({{false, false}, {true, false}, {false, true}}));
  const auto build = [gathers = gathers, chains = chains] { return plain_loop(gathers, chains); };
  Mutants mutants({.name = "plain", .build = build}, {}, 1);
  CHECK(mutants.reported.size() >= 10);
  CHECK(mutants.excuse(lanes_before_freeing) == (chains ? 3 : 2));
  for (const Excuse& spare : {barrier_before_queries, fence_before_scores, last_turn})
    CHECK(mutants.excuse(spare) == (chains ? 1 : 0));
  INFO(mutants.unexcused());
  CHECK(mutants.unexcused().empty());
}

TEST_CASE("the all-gather matmul's mutants are reported") {
  const bool has_cluster = GENERATE(false, true);
  // Some bands of rows lie in two tiles.
  Mutants mutants(find_kernel("all_gather_matmul"), with_tiny_tiles({"m=68", "n=32"}, has_cluster),
                  3);
  CHECK(mutants.reported.size() == (has_cluster ? 47 : 43));
  CHECK(mutants.excuse(lanes_before_release) == (has_cluster ? 4 : 2));
  CHECK(mutants.excuse(barrier_before_signal) == 1);
  CHECK(mutants.excuse(barrier_after_wait) == 1);
  CHECK(mutants.excuse(proxy_fence) == 7);
  CHECK(mutants.excuse(entry_at_signal) == 4);
  CHECK(mutants.excuse(entry_at_store) == 2);
  CHECK(mutants.excuse(entry_of_all) == 3);
  CHECK(mutants.excuse(entry_at_exit) == 3);
  CHECK(mutants.excuse(lanes_at_entry) == 2);
  CHECK(mutants.excuse(barrier_at_exit) == 1);
  INFO(mutants.unexcused());
  CHECK(mutants.unexcused().empty());
}

// Their roles repeat much code, not all of which runs. So this asks only for the steps by which
// their ranks hand data over.
TEST_CASE("the mutants of the sums' and the experts' exchanges are reported") {
  struct Case {
    const char* kernel;
    std::vector<std::string> sizes;
    std::vector<Excuse> steps;
  };
  const Excuse copies_landed{"wait_group 0", "wait_smem_to_gmem()"};
  const Excuse tile_announced{"red.release", "remote_ref(arrived_"};
  const Excuse tile_awaited{"ld.acquire", "semaphore_wait(arrived_"};
  const Excuse tile_posted{"mbarrier.arrive", "posted_[own].arrive("};
  const Case each = GENERATE_COPY(values<Case>({
      {"matmul_reduce_scatter",
       {"m=130", "n=32"},
       {copies_landed, tile_posted, tile_announced, tile_awaited}},
      {"matmul_all_reduce",
       {"m=260", "n=32"},
       {copies_landed,
        tile_announced,
        tile_awaited,
        {"red.release", "signal_all(gathered"},
        {"ld.acquire", "semaphore_wait(gathered"}}},
      {"matmul_all_reduce",
       {"m=40", "n=160"},
       {{"vote.sync.all", ".receive()"}, {"st.", ".receive()"}, {"st.relaxed", ".send("}}},
      {"dispatch_matmul",
       {"tokens=40", "groups=2", "n=64"},
       {{"red.release", "signal_all(arrivals_.counted"},
        {"ld.acquire", "semaphore_wait(arrivals_.counted"},
        {"red.release", "remote_ref(arrivals_.landed"},
        {"red.release", "semaphore_signal(arrivals_.landed"},
        {"ld.acquire", "semaphore_wait(arrivals_.landed"}}},
      {"matmul_combine",
       {"tokens=40", "groups=2", "n=64"},
       {{"red.release", "signal_all(returned"},
        {"bar.sync", "signal_all(returned"},
        {"ld.acquire", "semaphore_wait(returned"}}},
  }));
  const Mutants mutants(find_kernel(each.kernel), with_tiny_tiles(each.sizes), 2, each.steps);
  for (const Excuse& step : each.steps) {
    CAPTURE(each.kernel, step.instruction, step.source);
    CHECK(std::ranges::any_of(mutants.reported,
                              [&](const Mutant& mutant) { return mutant.fits(step); }));
  }
}

TEST_CASE("what the all-gather can do without, a ring of plain stores needs") {
  const auto build = [] {
    return record("ring", [] {
      const Ref x = input("x", f32, {128});
      const Ref out = output("out", f32, {128});
      const Ref inbox = scratch("inbox", f32, {128});
      const Semaphore sent = semaphores("sent");
      const Value next = (rank_axis("rank", 3) + 1) % 3;
      remote_ref(inbox, next).store(x.load());
      semaphore_signal(remote_ref(sent, next));
      semaphore_wait(sent, 1, {.decrement = false});
      out.store(inbox.load());
    });
  };
  const Mutants mutants({.build = build}, {}, 3);
  CHECK(mutants.needs(barrier_before_signal));
  CHECK(mutants.needs(barrier_after_wait));
}

TEST_CASE("what the all-gather can do without, a lone signal needs") {
  const auto build = [] {
    return record("lone", [] {
      const Semaphore sent = semaphores("sent");
      const Axis rank = rank_axis("rank", 2);
      const Axis block = grid_axis("block", 2);
      when((rank == 0) & (block == 1), [&] { semaphore_signal(remote_ref(sent, 1)); });
    });
  };
  const Mutants mutants({.build = build}, {}, 2);
  // The wait at the exit ends in a look at all the ranks, which acquires for its other looks too.
  CHECK(std::ranges::count_if(mutants.reported, [](const Mutant& mutant) {
          return mutant.fits(entry_at_exit);
        }) == 1);
  for (const Excuse& kind : {entry_at_signal, barrier_at_exit, count_at_exit}) {
    CAPTURE(kind.instruction, kind.source);
    CHECK(mutants.needs(kind));
  }
}

}  // namespace
}  // namespace inlay::test
