// wgmma, on small integers so that every product and sum is exact.
#include <bit>
#include <cstring>
#include <optional>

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

std::string ptx_name(DType dtype) {
  const std::string name(to_string(dtype));
  return is_signed_integer(dtype) ? "s" + name.substr(1) : name;
}

/// A or B. Integers spread over their whole range, so that the wrong signedness shows.
struct Matrix {
  DType dtype;
  int (*small_at)(int, int);

  int bytes() const { return bit_width(dtype) / 8; }
  int depth() const { return 32 / bytes(); }
  int at(int line, int k) const {
    return is_float(dtype) ? small_at(line, k) : 42 * small_at(line, k) + (dtype == u8 ? 129 : 0);
  }
  /// A tf32's ignored bits are set, which rounding would carry up.
  uint32_t bits_at(int line, int k) const {
    return bits_of(dtype, at(line, k)) | (dtype == tf32 ? 0x1fff : 0);
  }
};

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
uint64_t place(Words& memory, int start, const Placement& how, const Matrix& matrix, int extent) {
  const int bytes = matrix.bytes();
  const int span = std::max(how.swizzle, 16);
  const int lines = how.k_major ? extent : matrix.depth();
  const int length = how.k_major ? matrix.depth() : extent;
  const int tile = 8 * span;
  const int next_group = how.spread ? 2 * tile : (bytes * length + span - 1) / span * tile;
  const int next_span = how.spread ? lines / 8 * next_group : tile;
  for (int line = 0; line < lines; ++line) {
    for (int i = 0; i < length; ++i) {
      const int byte = bytes * (i + how.first_k);
      const int chunk = (byte % span / 16) ^ (line % 8 * span / 128);
      const int at = start + line / 8 * next_group + byte / span * next_span + line % 8 * span +
                     chunk * 16 + byte % 16;
      const uint32_t bits = how.k_major ? matrix.bits_at(line, i) : matrix.bits_at(i, line);
      std::memcpy(reinterpret_cast<std::byte*>(memory.data()) + at, &bits, bytes);
    }
  }
  const bool groups_lead = !how.k_major && how.swizzle == 0;
  const uint64_t leading = groups_lead ? next_group : next_span;
  const uint64_t stride = groups_lead ? next_span : next_group;
  const uint64_t mode = how.swizzle == 0 ? 0 : 8 - std::countr_zero(static_cast<unsigned>(span));
  return mode << 62 | stride / 16 << 32 | leading / 16 << 16 | (start + bytes * how.first_k) / 16;
}

struct Product {
  int columns = 128;
  Placement a{};
  Placement b{};
  DType input = bf16;
  std::optional<DType> b_input{};  ///< If it differs.
  DType result = f32;
  bool a_in_registers = false;
  bool accumulates = true;
  int a_scale = 1;
};

/// The operands that follow the accumulator's own scale.
std::string scales_and_majors(const Product& p) {
  if (is_integer(p.input)) return "";
  std::string operands = ", " + std::to_string(p.a_scale) + ", 1";
  if (bit_width(p.input) != 16) return operands;
  if (!p.a_in_registers) operands += p.a.k_major ? ", 0" : ", 1";
  return operands + (p.b.k_major ? ", 0" : ", 1");
}

/// The accumulator starts as 100 everywhere, or as the integer from which sums wrap.
void check_product(const Product& p) {
  const Matrix left{p.input, a_at};
  const Matrix right{p.b_input.value_or(p.input), b_at};
  const int start = p.result == i32 ? INT32_MAX : 100;
  constexpr int shared_bytes = 49'152;
  Words input(shared_bytes / 4, ~0U);
  const uint64_t a = place(input, 0, p.a, left, 64);
  const uint64_t b = place(input, 16'384, p.b, right, p.columns);
  const auto row_of = [](int thread, int half) {
    return thread / 32 * 16 + thread % 32 / 4 + 8 * half;
  };
  for (int i = 0; i < 512; ++i) {
    const int row = row_of(i / 4, i % 2);
    const int count = 4 / left.bytes();
    const int k = (i / 4 % 4 + i % 4 / 2 * 4) * count;
    input.push_back(0);
    for (int j = 0; j < count; ++j) input.back() |= left.bits_at(row, k + j) << (32 / count * j);
  }

  const int registers = p.columns / (p.result == f16 ? 4 : 2);
  const std::string body =
      copy_input_to_shared(shared_bytes) +
      substitute(
          R"(
      .reg .b32 acc<128>;
      shr.u32 %r0, %smem, 4; cvt.u64.u32 %rd0, %r0;
      add.u64 %rd1, %rd0, <a descriptor>; add.u64 %rd2, %rd0, <b descriptor>;
      mad.wide.u32 %rd3, %t, 16, %in; ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%rd3+49152];
      mov.pred %p0, <accumulates>; <fill>
      wgmma.fence.sync.aligned;
      wgmma.mma_async.sync.aligned.m64n<n>k<k>.<result>.<a type>.<b type> {<accumulator>},
          <a>, %rd2, %p0 <scales and majors>;
      wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
      mad.wide.u32 %rd3, %t, <thread bytes>, %out; <store>)",
          {{"a descriptor", static_cast<int64_t>(a)},
           {"b descriptor", static_cast<int64_t>(b)},
           {"accumulates", p.accumulates ? 1 : 0},
           {"fill", for_registers(registers, "mov.b32 acc<i>, <start>;")},
           {"start", p.result == f16 ? pair_of(f16, start, start) : bits_of(p.result, start)},
           {"n", p.columns},
           {"k", left.depth()},
           {"result", ptx_name(p.result)},
           {"a type", ptx_name(left.dtype)},
           {"b type", ptx_name(right.dtype)},
           {"accumulator", for_registers(registers, "acc<i>", ",")},
           {"a", p.a_in_registers ? "{%r0, %r1, %r2, %r3}" : "%rd1"},
           {"scales and majors", scales_and_majors(p)},
           {"thread bytes", int64_t{4} * registers},
           {"store", for_registers(registers, "st.global.b32 [%rd3+<at>], acc<i>;")}});

  const auto element = [&](int thread, int i) {
    uint32_t sum = p.accumulates ? start : 0;
    for (int k = 0; k < left.depth(); ++k) {
      sum += p.a_scale * left.at(row_of(thread, i / 2 % 2), k) *
             right.at(i / 4 * 8 + thread % 4 * 2 + i % 2, k);
    }
    return static_cast<int>(sum);
  };
  const Words expected = tabulate(size_t{128} * registers, [&](int word) {
    const int thread = word / registers;
    const int i = word % registers;
    if (p.result != f16) return bits_of(p.result, element(thread, i));
    return pair_of(f16, element(thread, 2 * i), element(thread, 2 * i + 1));
  });
  Probe probe{.body = body, .threads = 128, .shared_bytes = shared_bytes};
  if (p.result == i32 && p.b_input) probe.ptx_version = "8.4";  // The first to mix s8 and u8.
  const bool matches = Rig().run(probe, input, expected.size()) == expected;
  CHECK(matches);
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

TEST_CASE("wgmma reads 8-bit and tf32 inputs in every swizzle, and A from registers", "[device]") {
  const DType input = GENERATE(i8, u8, e4m3, e5m2, tf32);
  const DType result = is_float(input) ? f32 : i32;
  for (const int swizzle : {0, 32, 64, 128}) {
    CAPTURE(to_string(input), swizzle);
    const Placement last_step{swizzle, true, false,
                              std::max(swizzle - 32, 0) * 8 / bit_width(input)};
    check_product({.a = last_step, .b = {swizzle, true, true}, .input = input, .result = result});
  }
  check_product({.input = input, .result = result, .a_in_registers = true, .accumulates = false});
}

TEST_CASE("wgmma mixes 8-bit types, and scales 8-bit floats and tf32", "[device]") {
  check_product({.input = i8, .b_input = u8, .result = i32});
  check_product({.input = u8, .b_input = i8, .result = i32});
  check_product({.input = e4m3, .b_input = e5m2, .a_scale = -1});
  check_product({.input = e5m2, .b_input = e4m3});
  check_product({.input = e4m3, .result = f16});
  check_product({.input = tf32, .a_scale = -1});
}

TEST_CASE("wgmma takes each N that 8-bit and tf32 inputs have", "[device]") {
  for (const int columns : {8, 16, 24, 48, 240, 256}) {
    CAPTURE(columns);
    check_product({.columns = columns, .input = i8, .result = i32});
  }
  check_product({.columns = 40, .input = e4m3});
  check_product({.columns = 248, .input = tf32});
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
    return rig.encode({rig.upload(all), bf16, 2, {side, side}, {2 * side}, {64, box_rows}, 128});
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
