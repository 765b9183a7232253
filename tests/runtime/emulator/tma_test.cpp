// TMA. The tensors hold 32-bit words that give their own place, so a misplaced one shows.
#include "inlay/tests/runtime/emulator/probe.h"
#include "inlay/tests/support/catch.h"

namespace inlay::test {
namespace {

using detail::TensorMapDescription;

constexpr uint32_t untouched = 0xeeee'eeee;
constexpr uint32_t tile_words = 1024;
constexpr int64_t tile_bytes = 4096;

/// Words count from 1, so that none looks like the fill of 0.
Words numbered(size_t count) {
  return tabulate(count, [](uint32_t i) { return i + 1; });
}

/// Rows of 64 words, of which the map may show fewer.
TensorMapDescription matrix(DeviceAddress base, uint64_t rows, uint64_t columns, uint32_t box_rows,
                            uint32_t box_columns, int swizzle = 0) {
  return {base, u32, 2, {columns, rows}, {256}, {box_columns, box_rows}, swizzle};
}

/// The word of shared memory that holds a word of a swizzled box.
uint32_t swizzled(uint32_t row, uint32_t column, uint32_t swizzle) {
  const uint32_t chunks = swizzle / 16;
  const uint32_t rows_per_line = 128 / swizzle;
  return (row * chunks + (column / 4 ^ row / rows_per_line % chunks)) * 4 + column % 4;
}

/// Shared memory after a load of the box at `start` to byte `offset`.
Words load_box(Rig& rig, const TensorMapDescription& map, const std::string& start,
               int offset = 0) {
  int64_t bytes = bit_width(map.dtype) / 8;
  for (int i = 0; i < map.rank; ++i) bytes *= map.box[i];
  const std::string body =
      copy_input_to_shared(tile_bytes) +
      substitute(R"(
      setp.eq.u32 %p0, %t, 0;
      @%p0 mbarrier.init.shared::cta.b64 [%smem+4096], 1;
      fence.proxy.async; bar.sync 0;
      @%p0 prefetch.tensormap [%map0];
      createpolicy.fractional.L2::evict_first.b64 %rd0, 1.0;
      @%p0 mbarrier.arrive.expect_tx.shared::cta.b64 _, [%smem+4096], <bytes>;
      @%p0 cp.async.bulk.tensor.<rank>d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint
          [%smem+<offset>], [%map0, {<start>}], [%smem+4096], %rd0;)",
                 {{"bytes", bytes}, {"rank", map.rank}, {"start", start}, {"offset", offset}}) +
      wait_for_mbarrier("%smem+4096", "0") + copy_shared_to_output(tile_bytes);
  return rig.run({.body = body, .shared_bytes = tile_bytes + 8}, Words(tile_words, untouched),
                 tile_words, {rig.encode(map)});
}

/// A tensor of 16 rows after numbered shared memory is stored to the box at `start`.
Words store_box(TensorMapDescription map, const std::string& start,
                const std::string& reduction = "") {
  Rig rig;
  map.base = rig.upload(Words(tile_words, untouched));
  const std::string body =
      copy_input_to_shared(tile_bytes) +
      substitute(
          R"(
      setp.eq.u32 %p0, %t, 0;
      @%p0 <copy>.async.bulk.tensor.2d.global.shared::cta<op>.bulk_group [%map0, {<start>}], [%smem];
      cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;)",
          {{"copy", reduction.empty() ? "cp" : "cp.reduce"}, {"op", reduction}, {"start", start}});
  rig.run({.body = body, .shared_bytes = tile_bytes}, numbered(tile_words), 1, {rig.encode(map)});
  return rig.download(map.base, tile_words);
}

/// Checks a swizzled load of 16 rows, from row 1 and column 4, into the tile's row `first_row`.
void check_swizzled_load(int swizzle, uint32_t columns, int first_row) {
  CAPTURE(swizzle, columns, first_row);
  Words expected(tile_words, untouched);
  for (uint32_t row = 0; row < 16; ++row) {
    for (uint32_t column = 0; column < columns; ++column) {
      expected[swizzled(first_row + row, column, swizzle)] = (row + 1) * 64 + column + 4 + 1;
    }
  }
  Rig rig;
  const auto map = matrix(rig.upload(numbered(2048)), 32, 64, 16, columns, swizzle);
  CHECK(load_box(rig, map, "4, 1", first_row * swizzle) == expected);
}

TEST_CASE("a load swizzles", "[device]") {
  for (int swizzle : {32, 64, 128}) check_swizzled_load(swizzle, swizzle / 4, 0);
}

TEST_CASE("the swizzle follows the shared address, not the box's row", "[device]") {
  for (int swizzle : {32, 64, 128}) check_swizzled_load(swizzle, swizzle / 4, 128 / swizzle);
}

TEST_CASE("a box narrower than its swizzle takes the whole span", "[device]") {
  for (int swizzle : {64, 128}) check_swizzled_load(swizzle, 8, 0);
}

TEST_CASE("a store unswizzles", "[device]") {
  const int swizzle = GENERATE(32, 64, 128);
  const uint32_t columns = swizzle / 4;
  CHECK(store_box(matrix(0, 16, 64, 16, columns, swizzle), "0, 0") ==
        tabulate(tile_words, [&](uint32_t i) {
          return i % 64 < columns ? swizzled(i / 64, i % 64, swizzle) + 1 : untouched;
        }));
}

TEST_CASE("a load fills what is outside the tensor with zeros", "[device]") {
  Rig rig;
  const auto map = matrix(rig.upload(numbered(320)), 5, 7, 8, 16);
  CHECK(load_box(rig, map, "-4, -2") == tabulate(tile_words, [](uint32_t i) {
          const uint32_t row = i / 16 - 2;
          const uint32_t column = i % 16 - 4;
          if (i >= 128) return untouched;
          return row < 5 && column < 7 ? row * 64 + column + 1 : 0;
        }));
  CHECK(load_box(rig, map, "64, 0") ==
        tabulate(tile_words, [](uint32_t i) { return i < 128 ? 0 : untouched; }));
}

TEST_CASE("a store clips rows exactly, and columns at 16 bytes", "[device]") {
  CHECK(store_box(matrix(0, 5, 9, 8, 16), "4, 2") == tabulate(tile_words, [](uint32_t i) {
          const uint32_t row = i / 64 - 2;
          const uint32_t column = i % 64 - 4;
          return row < 3 && column < 8 ? row * 16 + column + 1 : untouched;
        }));
}

TEST_CASE("a reduction combines as its map's type, and clips like a store", "[device]") {
  const auto check = [](DType dtype, const std::string& reduction, uint32_t (*result)(uint32_t)) {
    CAPTURE(to_string(dtype), reduction);
    TensorMapDescription map = matrix(0, 5, 9, 8, 16);
    map.dtype = dtype;
    CHECK(store_box(map, "4, 2", reduction) == tabulate(tile_words, [&](uint32_t i) {
            const uint32_t row = i / 64 - 2;
            const uint32_t column = i % 64 - 4;
            return row < 3 && column < 8 ? result(row * 16 + column + 1) : untouched;
          }));
  };
  check(u32, ".add", [](uint32_t word) { return untouched + word; });
  check(u32, ".min", [](uint32_t word) { return word; });
  check(i32, ".min", [](uint32_t) { return untouched; });
  check(u32, ".inc", [](uint32_t) { return 0U; });
  check(u32, ".dec", [](uint32_t word) { return word; });
}

TEST_CASE("a reduction that its map's type lacks faults") {
  TensorMapDescription map = matrix(0, 16, 64, 8, 16);
  map.dtype = f32;
  CHECK_CONTAINS(message_of<DeviceFault>([&] { store_box(map, "0, 0", ".min"); }),
                 "no such reduction for a tensor map of f32");
}

TEST_CASE("tensors of one and of five dimensions", "[device]") {
  Rig rig;
  const DeviceAddress base = rig.upload(numbered(4096));
  CHECK(load_box(rig, {base, u8, 1, {1000}, {}, {32}}, "16") ==
        tabulate(tile_words, [](uint32_t i) { return i < 8 ? i + 5 : untouched; }));
  const TensorMapDescription map{base,           f32, 5, {8, 3, 3, 3, 3}, {32, 128, 512, 2048},
                                 {4, 2, 2, 2, 2}};
  CHECK(load_box(rig, map, "4, 1, 0, 1, 0") == tabulate(tile_words, [](uint32_t i) {
          if (i >= 64) return untouched;
          return 1 + (4 + i % 4) + (1 + i / 4 % 2) * 8 + i / 8 % 2 * 32 + (1 + i / 16 % 2) * 128 +
                 i / 32 * 512;
        }));
}

TEST_CASE("a map may start outside its allocation, and its rows may overlap", "[device]") {
  Rig rig;
  const TensorMapDescription map{rig.upload(numbered(64)) - 4096, u32, 2, {8, 1000}, {16}, {8, 4}};
  CHECK(load_box(rig, map, "0, 256") == tabulate(tile_words, [](uint32_t i) {
          return i < 32 ? i / 8 * 4 + i % 8 + 1 : untouched;
        }));
}

TEST_CASE("a load that overhangs needs memory at its map's base") {
  Rig rig = emulated();
  const TensorMapDescription map{rig.upload(numbered(64)) - 4096, u32, 2, {8, 258}, {16}, {8, 4}};
  CHECK_CONTAINS(message_of<DeviceFault>([&] { load_box(rig, map, "0, 256"); }), "the map's base");
}

TEST_CASE("a multicast lands, and signals, in each block of its mask", "[device]") {
  // Blocks 0 and 1 each send a row to blocks 1 and 3.
  const std::string body = copy_input_to_shared(256) +
                           substitute(R"(
      setp.eq.u32 %p0, %t, 0;
      @%p0 mbarrier.init.shared::cta.b64 [%smem+256], 1;
      and.b32 %r0, %b, 1; mul.lo.u32 %r0, %r0, 256;
      @%p0 mbarrier.arrive.expect_tx.shared::cta.b64 _, [%smem+256], %r0;
      fence.mbarrier_init.release.cluster; fence.proxy.async;
      barrier.cluster.arrive; barrier.cluster.wait;
      setp.lt.and.u32 %p0, %b, 2, %p0; mad.lo.u32 %r1, %b, 128, %smem;
      .reg .b16 mask; mov.b16 mask, 0b1010;
      @%p0 cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster
          [%r1], [%map0, {0, %b}], [%smem+256], mask;
      <wait> barrier.cluster.arrive; barrier.cluster.wait;)",
                                      {{"wait", wait_for_mbarrier("%smem+256", "0")}}) +
                           copy_shared_to_output(256);
  Rig rig;
  const auto map = rig.encode(matrix(rig.upload(numbered(128)), 2, 64, 1, 32));
  CHECK(rig.run({.body = body, .blocks = 4, .cluster_size = 4}, Words(64, untouched), 256, {map}) ==
        tabulate(256, [](uint32_t i) {
          return i / 64 % 2 == 1 ? i % 64 / 32 * 64 + i % 32 + 1 : untouched;
        }));
}

TEST_CASE("tensor maps that the driver would refuse") {
  const auto [map, flaw] = GENERATE(table<TensorMapDescription, std::string>({
      {{256, f32, 0}, "rank is 0"},
      {{256, f32, 6}, "rank is 6"},
      {matrix(264, 8, 8, 8, 8), "base 0x108"},
      {matrix(256, 0, 8, 8, 8), "size 1 is 0"},
      {matrix(256, 8, 8, 257, 8), "box size 1 is 257"},
      {{256, f32, 2, {8, 8}, {40}, {8, 8}}, "stride 1 is 40"},
      {matrix(256, 8, 8, 8, 6), "24 bytes wide"},
      {matrix(256, 8, 8, 8, 16, 32), "more than its swizzle of 32"},
      {matrix(256, 8, 8, 8, 4, 16), "swizzle is 16"},
      {matrix(256, 8, 8, 256, 256), "takes 262144 bytes"},
  }));
  CHECK_CONTAINS(message_of<DeviceError>([&map = map] { emulated().encode(map); }), flaw);
}

TEST_CASE("illegal TMA faults") {
  const auto [operation, problem] = GENERATE(table<std::string, std::string>({
      {"<store> [%map0, {0, -1}], [%smem];", "negative coordinate -1"},
      {"<store> [%map0, {0, 0}], [%smem+64];", "byte 64 of `stage` is misaligned"},
      {"<store> [%map0, {2, 0}], [%smem];", "starts at byte 8"},
      {"<store> [%map0, {0, 0}], [%smem+896];", "out of bounds of the 1024 bytes"},
      {"<store> [%map0, {0, 8}], [%smem];", "at offset 2048 of an allocation of 2048 bytes"},
      {"<store> [%map1, {0, 0}], [%smem];", "there is no tensor map"},
      {"<store> [%map0+16, {0, 0}], [%smem];", "needs a multiple of 64"},
      {"cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%map0, {0}], [%smem];", "of rank 2"},
      {"<load>.multicast::cluster [%smem], [%map0, {0, 0}], [%smem+512], 3;", "mask 0x3"},
      {"<load> [%smem], [%map0, {0, 0}], [%smem+16777216];", "in the same block"},
  }));
  const std::string body = substitute(
      operation + "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;",
      {{"store", "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group"},
       {"load", "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"}});
  Rig rig = emulated();
  const auto map = rig.encode(matrix(rig.upload(Words(512)), 16, 64, 8, 8));
  CHECK_CONTAINS(message_of<DeviceFault>([&] { rig.run({body, 1}, {0}, 1, {map}); }), problem);
}

TEST_CASE("a store's read and its write each need their own wait") {
  // Stores 7, overwrites the source with 8, and reads the tensor back.
  const auto seeds_that_see = [](uint32_t value, const std::string& first,
                                 const std::string& second) {
    const std::string body = substitute(R"(
        st.shared.b32 [%smem], 7; fence.proxy.async;
        cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%map0, {0}], [%smem];
        cp.async.bulk.commit_group;
        <first> st.shared.b32 [%smem], 8; <second>
        ld.global.b32 %r0, [%in]; st.global.b32 [%out], %r0;)",
                                        {{"first", first}, {"second", second}});
    return count_seeds(32, [&](Rig& rig) {
      const DeviceAddress tensor = rig.upload(Words(4));
      const DeviceAddress out = rig.upload(Words(1));
      rig.launch({body, 1}, {tensor, out, {rig.encode({tensor, u32, 1, {4}, {}, {4}})}});
      return rig.download(out, 1)[0] == value;
    });
  };
  const std::string read = "cp.async.bulk.wait_group.read 0;";
  const std::string written = "cp.async.bulk.wait_group 0;";
  CHECK(seeds_that_see(7, read, written) == 32);
  CHECK(seeds_that_see(7, "cp.async.bulk.commit_group; cp.async.bulk.wait_group 1;", "") == 32);
  CHECK(seeds_that_see(0, read, "") >= 8);
  CHECK(seeds_that_see(8, "", written) >= 8);
  CHECK(seeds_that_see(8, "cp.async.bulk.wait_group 1;", written) >= 8);
}

}  // namespace
}  // namespace inlay::test
