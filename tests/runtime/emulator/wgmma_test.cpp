// wgmma, on small integers so that every product and sum is exact.
#include <bit>
#include <cstring>

#include "inlay/tests/runtime/emulator/probe.h"
#include "inlay/tests/support/catch.h"

namespace inlay::test {
namespace {

int a_at(int row, int k) { return (row * 7 + k * 3 + row / 8 + row * k % 5) % 7 - 3; }
int b_at(int column, int k) { return (column * 5 + k + column / 16 + column * k % 7) % 5 - 2; }

uint32_t bits_of(DType dtype, int value) {
  return static_cast<uint32_t>(encode_element(dtype, value));
}

uint32_t pair_of(DType dtype, int low, int high) {
  return bits_of(dtype, high) << 16 | bits_of(dtype, low);
}

/// Repeats `pattern` for each register, with its index `<i>` and byte offset `<at>`.
std::string for_registers(int count, const std::string& pattern, const std::string& between = "") {
  std::string result;
  for (int64_t i = 0; i < count; ++i) {
    result += (i == 0 ? "" : between) + substitute(pattern, {{"i", i}, {"at", 4 * i}});
  }
  return result;
}

/// How an operand lies in shared memory: as tiles of eight lines of one span each.
struct Placement {
  int swizzle = 128;
  bool k_major = true;
  bool spread = false;  ///< The tiles go in the other order, with gaps.
  int first_k = 0;      ///< Where along a K-major line the operand starts.
};

/// Writes the operand into `memory` at byte `start`, and returns its descriptor less the base.
uint64_t place(Words& memory, int start, const Placement& how, DType dtype, int extent,
               int (*value_at)(int, int)) {
  const int span = std::max(how.swizzle, 16);
  const int lines = how.k_major ? extent : 16;
  const int length = how.k_major ? 16 : extent;
  const int tile = 8 * span;
  const int next_group = how.spread ? 2 * tile : (2 * length + span - 1) / span * tile;
  const int next_span = how.spread ? lines / 8 * next_group : tile;
  for (int line = 0; line < lines; ++line) {
    for (int i = 0; i < length; ++i) {
      const int byte = 2 * (i + how.first_k);
      const int chunk = (byte % span / 16) ^ (line % 8 * span / 128);
      const int at = start + line / 8 * next_group + byte / span * next_span + line % 8 * span +
                     chunk * 16 + byte % 16;
      const uint32_t bits = bits_of(dtype, how.k_major ? value_at(line, i) : value_at(i, line));
      std::memcpy(reinterpret_cast<std::byte*>(memory.data()) + at, &bits, 2);
    }
  }
  const bool groups_lead = !how.k_major && how.swizzle == 0;
  const uint64_t leading = groups_lead ? next_group : next_span;
  const uint64_t stride = groups_lead ? next_span : next_group;
  const uint64_t mode = how.swizzle == 0 ? 0 : 8 - std::countr_zero(static_cast<unsigned>(span));
  return mode << 62 | stride / 16 << 32 | leading / 16 << 16 | (start + 2 * how.first_k) / 16;
}

struct Product {
  int columns = 128;
  Placement a{};
  Placement b{};
  DType input = bf16;
  DType result = f32;
  bool a_in_registers = false;
  bool accumulates = true;
  int a_scale = 1;
};

/// The accumulator starts as 100 everywhere.
void check_product(const Product& p) {
  constexpr int shared_bytes = 49'152;
  Words input(shared_bytes / 4, ~0U);
  const uint64_t a = place(input, 0, p.a, p.input, 64, a_at);
  const uint64_t b = place(input, 16'384, p.b, p.input, p.columns, b_at);
  const auto row_of = [](int thread, int half) {
    return thread / 32 * 16 + thread % 32 / 4 + 8 * half;
  };
  for (int i = 0; i < 512; ++i) {
    const int row = row_of(i / 4, i % 2);
    const int k = i / 4 % 4 * 2 + i % 4 / 2 * 8;
    input.push_back(pair_of(p.input, a_at(row, k), a_at(row, k + 1)));
  }

  const int registers = p.columns / (p.result == f32 ? 2 : 4);
  const std::string body =
      copy_input_to_shared(shared_bytes) +
      substitute(R"(
      .reg .b32 acc<128>;
      shr.u32 %r0, %smem, 4; cvt.u64.u32 %rd0, %r0;
      add.u64 %rd1, %rd0, <a descriptor>; add.u64 %rd2, %rd0, <b descriptor>;
      mad.wide.u32 %rd3, %t, 16, %in; ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%rd3+49152];
      mov.pred %p0, <accumulates>; <fill>
      wgmma.fence.sync.aligned;
      wgmma.mma_async.sync.aligned.m64n<n>k16.<result>.<input>.<input> {<accumulator>},
          <a>, %rd2, %p0, <a scale>, 1, <a transposed> <b transposed>;
      wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
      mad.wide.u32 %rd3, %t, <thread bytes>, %out; <store>)",
                 {{"a descriptor", static_cast<int64_t>(a)},
                  {"b descriptor", static_cast<int64_t>(b)},
                  {"accumulates", p.accumulates ? 1 : 0},
                  {"fill", for_registers(registers, "mov.b32 acc<i>, <start>;")},
                  {"start", p.result == f32 ? bits_of(f32, 100) : pair_of(f16, 100, 100)},
                  {"n", p.columns},
                  {"result", std::string(to_string(p.result))},
                  {"input", std::string(to_string(p.input))},
                  {"accumulator", for_registers(registers, "acc<i>", ",")},
                  {"a", p.a_in_registers ? "{%r0, %r1, %r2, %r3}" : "%rd1"},
                  {"a scale", p.a_scale},
                  {"a transposed", p.a_in_registers ? "" : (p.a.k_major ? "0," : "1,")},
                  {"b transposed", p.b.k_major ? 0 : 1},
                  {"thread bytes", int64_t{4} * registers},
                  {"store", for_registers(registers, "st.global.b32 [%rd3+<at>], acc<i>;")}});

  const auto element = [&](int thread, int i) {
    int sum = p.accumulates ? 100 : 0;
    for (int k = 0; k < 16; ++k) {
      sum += p.a_scale * a_at(row_of(thread, i / 2 % 2), k) *
             b_at(i / 4 * 8 + thread % 4 * 2 + i % 2, k);
    }
    return sum;
  };
  const Words expected = tabulate(size_t{128} * registers, [&](int word) {
    const int thread = word / registers;
    const int i = word % registers;
    if (p.result == f32) return bits_of(f32, element(thread, i));
    return pair_of(f16, element(thread, 2 * i), element(thread, 2 * i + 1));
  });
  const Probe probe{.body = body, .threads = 128, .shared_bytes = shared_bytes};
  const bool right = Rig().run(probe, input, expected.size()) == expected;
  CHECK(right);
}

TEST_CASE("wgmma reads every swizzle, major and order of tiles", "[device]") {
  const int swizzle = GENERATE(0, 32, 64, 128);
  const bool k_major = GENERATE(true, false);
  const bool spread = GENERATE(false, true);
  CAPTURE(swizzle, k_major, spread);
  check_product({.a = {swizzle, k_major, spread}});
  check_product({.b = {swizzle, k_major, spread}});
}

TEST_CASE("wgmma steps along K inside a swizzled span", "[device]") {
  check_product({.a = {.swizzle = 128, .first_k = 48}, .b = {.swizzle = 64, .first_k = 16}});
}

TEST_CASE("wgmma takes every N", "[device]") {
  const int columns = GENERATE(range(8, 257, 8));
  CAPTURE(columns);
  check_product({.columns = columns, .b = {.k_major = columns % 16 == 0}});
}

TEST_CASE("wgmma's types, scales and register operand", "[device]") {
  check_product({.input = f16});
  check_product({.input = f16, .result = f16});
  check_product({.input = f16, .result = f16, .accumulates = false});
  check_product({.accumulates = false});
  check_product({.a_scale = -1});
  check_product({.a_in_registers = true});
  check_product({.b = {.k_major = false}, .input = f16, .a_in_registers = true});
}

/// A loader warpgroup feeds two that multiply, through three stages of 128 x 256 x 64.
constexpr const char* pipeline = R"(
    .reg .b32 stage, phase, step, full, tile, acc<128>;
    rem.u32 %r8, %b, <row tiles>; shl.b32 %r8, %r8, 7;
    div.u32 %r9, %b, <row tiles>; shl.b32 %r9, %r9, 8;
    setp.eq.u32 %p0, %t, 0; <init> fence.proxy.async; bar.sync 0;
    mov.b32 step, 0;
    shr.u32 %r10, %t, 7; shfl.sync.idx.b32 %r10, %r10, 0, 31, -1;
    setp.lt.u32 %p1, %r10, 2; @%p1 bra COMPUTE;
    setmaxnreg.dec.sync.aligned.u32 40;
    setp.ne.u32 %p1, %t, 256; @%p1 ret;
  LOAD:
    <locate> xor.b32 phase, phase, 1; <wait until empty>
    mbarrier.arrive.expect_tx.shared::cta.b64 _, [full], 49152;
    shl.b32 %r0, step, 6;
    <load> [tile], [%map0, {%r0, %r8}], [full];
    <load> [tile+16384], [%map1, {%r0, %r9}], [full];
    add.u32 step, step, 1; setp.lt.u32 %p1, step, <steps>; @%p1 bra LOAD;
    ret;
  COMPUTE:
    setmaxnreg.inc.sync.aligned.u32 232;
    <zero>
  MULTIPLY:
    <locate> <wait until full>
    shr.u32 %r0, tile, 4; add.u32 %r1, %r0, 1024; mad.lo.u32 %r0, %r10, 512, %r0;
    mov.b32 %r2, 0x40000040; mov.b64 %rd0, {%r0, %r2}; mov.b64 %rd1, {%r1, %r2};
    wgmma.fence.sync.aligned; <mma> <mma> <mma> <mma> wgmma.commit_group.sync.aligned;
    <wait for wgmma>
    mbarrier.arrive.shared::cta.b64 _, [full+8];
    add.u32 step, step, 1; setp.lt.u32 %p1, step, <steps>; @%p1 bra MULTIPLY;
    wgmma.wait_group.sync.aligned 0;
    mad.lo.u32 %r0, %b, 256, %t; mad.wide.u32 %rd3, %r0, 512, %out; <store>)";

/// Whether a square matmul comes out right when the wait named `omitted` is left out.
bool pipeline_is_right(Rig& rig, int size, const std::string& omitted = "") {
  const std::string body = substitute(
      pipeline,
      {{omitted, ""},
       {"row tiles", size / 128},
       {"steps", size / 64},
       {"init", for_registers(3, R"(
          mov.b32 full, <at>; mad.lo.u32 full, full, 4, %smem;
          @%p0 mbarrier.init.shared::cta.b64 [full+147456], 1;
          @%p0 mbarrier.init.shared::cta.b64 [full+147464], 256;)")},
       {"locate", R"(
          rem.u32 stage, step, 3; div.u32 phase, step, 3; and.b32 phase, phase, 1;
          mad.lo.u32 tile, stage, 49152, %smem;
          mad.lo.u32 full, stage, 16, %smem; add.u32 full, full, 147456;)"},
       {"wait until empty", wait_for_mbarrier("full+8", "phase")},
       {"wait until full", wait_for_mbarrier("full", "phase")},
       {"wait for wgmma", "wgmma.wait_group.sync.aligned 0;"},
       {"load", "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"},
       {"zero", for_registers(128, "mov.b32 acc<i>, 0;")},
       {"mma", R"(
          wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 {<all>}, %rd0, %rd1, 1, 1, 1, 0, 0;
          add.u64 %rd0, %rd0, 2; add.u64 %rd1, %rd1, 2;)"},
       {"all", for_registers(128, "acc<i>", ",")},
       {"store", for_registers(128, "st.global.b32 [%rd3+<at>], acc<i>;")}});

  // Rows repeat, so that the reference is a small table.
  constexpr int period = 13;
  const auto map_of = [&](int (*value_at)(int, int), uint32_t box_rows) {
    const Words rows = tabulate(period * size / 2, [&](int i) {
      return pair_of(bf16, value_at(2 * i / size, 2 * i % size),
                     value_at(2 * i / size, 2 * i % size + 1));
    });
    const auto side = static_cast<uint64_t>(size);
    const Words all = tabulate(side * side / 2, [&](uint32_t i) { return rows[i % rows.size()]; });
    return rig.device().encode(
        {rig.upload(all), bf16, 2, {side, side}, {2 * side}, {64, box_rows}, 128});
  };
  const Words dots = tabulate(size_t{period} * period, [&](int i) {
    int sum = 0;
    for (int k = 0; k < size; ++k) sum += a_at(i / period, k) * b_at(i % period, k);
    return bits_of(f32, sum);
  });
  const Words expected = tabulate(static_cast<size_t>(size) * size, [&](int word) {
    const int i = word % 128;
    const int thread = word / 128 % 256;
    const int block = word / (128 * 256);
    const int row = block % (size / 128) * 128 + thread / 32 * 16 + thread % 32 / 4 + i / 2 % 2 * 8;
    const int column = block / (size / 128) * 256 + i / 4 * 8 + thread % 4 * 2 + i % 2;
    return dots[row % period * period + column % period];
  });
  const Probe probe{body, 384, size / 128 * size / 256, 1, 147'504, ".reqntid 384 .minnctapersm 1"};
  return rig.run(probe, {0}, expected.size(), {map_of(a_at, 128), map_of(b_at, 256)}) == expected;
}

TEST_CASE("a warp-specialised pipeline multiplies", "[device]") {
  Rig rig;
  CHECK(pipeline_is_right(rig, 512));
}

TEST_CASE("a pipeline is right under every seed, and not if it lacks a wait") {
  constexpr int seeds = 8;
  const auto right_seeds = [](const std::string& omitted) {
    return count_seeds(seeds, [&](Rig& rig) {
      try {
        return pipeline_is_right(rig, 256, omitted);
      } catch (const DeviceFault&) {
        return false;
      }
    });
  };
  CHECK(right_seeds("") == seeds);
  CHECK(right_seeds("wait until full") <= seeds / 2);
  CHECK(right_seeds("wait until empty") <= seeds / 2);
  CHECK(right_seeds("wait for wgmma") <= seeds / 2);
}

}  // namespace
}  // namespace inlay::test
