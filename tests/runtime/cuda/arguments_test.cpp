// Every rule that a launch checks, and what reaches the driver when none is broken.
#include <bit>
#include <fmt/format.h>
#include <limits>
#include <random>

#include "inlay/tests/runtime/cuda/fake_gpus.h"

namespace inlay::test {
namespace {

const Expr rows = Expr::extent(0);
const Expr pitch = Expr::extent(1);

// scale(x: f16[rows, 64] with a pitch, factor: f32, y: f16[rows, 64]); x is copied by TMA.
CompiledKernel scale_kernel() {
  return for_double(
      {.name = "scale",
       .signature = {.extents = {{"rows", 1, 1000, {"k.cpp", 1}}, {"pitch", 8, 4096, {"k.cpp", 2}}},
                     .operands = {{.name = "x",
                                   .dtype = f16,
                                   .shape = {rows, number(64)},
                                   .strides = {pitch, number(1)},
                                   .declared_at = {"k.cpp", 3}},
                                  {.name = "factor",
                                   .kind = OperandKind::scalar,
                                   .declared_at = {"k.cpp", 4}},
                                  {.name = "y",
                                   .kind = OperandKind::output,
                                   .dtype = f16,
                                   .shape = {rows, number(64)},
                                   .strides = {number(64), number(1)},
                                   .declared_at = {"k.cpp", 5}}}},
       .launch = {.blocks = ceil_div(rows, 8),
                  .parameters = {{ParameterKind::scalar, 1},
                                 {ParameterKind::tensor_map, 0},
                                 {ParameterKind::address, 2},
                                 {ParameterKind::extent, 0}},
                  .tensor_maps = {{.sizes = {number(64), rows},
                                   .byte_strides = {times(pitch, 2)},
                                   .box = {64, 8},
                                   .swizzle_bytes = 128}}}});
}

// One matrix, whose sizes and strides are all open.
CompiledKernel open_kernel(OperandKind kind) {
  CompiledKernel kernel = idle_kernel();
  for (const char* name : {"m", "n", "row_step", "column_step"}) {
    kernel.signature.extents.push_back({name, 1, INT64_MAX});
  }
  kernel.signature.operands = {{.name = "t",
                                .kind = kind,
                                .dtype = u8,
                                .shape = {Expr::extent(0), Expr::extent(1)},
                                .strides = {Expr::extent(2), Expr::extent(3)}}};
  return kernel;
}

struct Launches : FakeGpus {
  std::string refusal(const Instance& instance, const auto&... arguments) {
    const size_t before = driver.launches.size();
    std::string message =
        without_footer(message_of<ArgumentError>([&] { instance(stream, arguments...); }));
    CHECK(driver.launches.size() == before);
    return message;
  }

  Instance scalar_instance(DType dtype) const {
    CompiledKernel kernel = idle_kernel();
    kernel.signature.operands = {{.name = "s", .kind = OperandKind::scalar, .dtype = dtype}};
    kernel.launch.parameters = {{ParameterKind::scalar, 0}};
    return {for_double(kernel), gpu0};
  }

  uint64_t bits_of(DType dtype, auto value) {
    scalar_instance(dtype)(stream, value);
    return driver.launches.back().parameter(0);
  }

  FakeTensorMap last_map() const { return driver.launches.back().parameter<FakeTensorMap>(1); }

  Instance scale{scale_kernel(), gpu0};
  TensorView x{0x1000, f16, {20, 64}, {72, 1}};
  TensorView y{0x8000, f16, {20, 64}};
};

TEST_CASE_METHOD(Launches, "a launch binds its extents and packs its parameters") {
  scale(stream, x, 0.5, y);
  const FakeLaunch& launch = driver.launches.at(0);
  CHECK(launch.blocks == 3);
  CHECK(launch.threads == 128);
  CHECK(launch.parameter(0) == std::bit_cast<uint32_t>(0.5F));
  CHECK(launch.parameter(2) == 0x8000);
  CHECK(launch.parameter(3) == 20);
  const FakeTensorMap map = last_map();
  CHECK(map.base == 0x1000);
  CHECK(map.sizes == std::array<uint64_t, 5>{64, 20});
  CHECK(map.byte_strides == std::array<uint64_t, 4>{144});
  CHECK(map.box == std::array<uint32_t, 5>{64, 8});
  CHECK(map.type == detail::cuda::MapType::f16);
  CHECK(map.swizzle == detail::cuda::MapSwizzle::bytes_128);
}

TEST_CASE_METHOD(Launches, "what an instance remembers of earlier launches changes no later one") {
  std::mt19937 random(GENERATE(1, 2));
  const auto outcome = [&](const Instance& instance, double factor) {
    try {
      instance(stream, x, factor, y);
    } catch (const ArgumentError& error) {
      return without_footer(error.what());
    }
    if (x.shape[0] == 0) return std::string("no blocks");
    const FakeLaunch& launch = driver.launches.back();
    const FakeTensorMap map = last_map();
    return fmt::format("{} {} {} {} {} {} {}", launch.blocks, launch.parameter(0),
                       launch.parameter(2), launch.parameter(3), map.base, map.sizes[1],
                       map.byte_strides[0]);
  };
  const auto one_of = [&](std::initializer_list<int64_t> values) {
    return values.begin()[random() % values.size()];
  };
  for (int step = 0; step < 1000; ++step) {
    switch (random() % 6) {
      case 0:
        x.address = one_of({0x1000, 0x2000, 0x3000, 0x1008, 0});
        break;
      case 1:
        y.address = one_of({0x8000, 0x9000, 0xa000, 0x8002});
        break;
      case 2:
        x.shape[0] = y.shape[0] = one_of({20, 9, 1, 0, 1001});
        break;
      case 3:
        x.strides[0] = one_of({64, 72, 80, 68});
        break;
      case 4:
        y.dtype = random() % 4 == 0 ? bf16 : f16;
        break;
      default:
        break;
    }
    const auto factor = static_cast<double>(one_of({1, 2}));
    REQUIRE(outcome(scale, factor) == outcome(Instance(scale_kernel(), gpu0), factor));
  }
  CHECK(driver.launches.size() > 100);
}

TEST_CASE_METHOD(Launches, "the count and the kinds of arguments are checked") {
  CHECK(refusal(scale, x, y) == "k.cpp:3: scale: takes 3 arguments (x, factor, y), but got 2");
  CHECK(refusal(scale, 1, 1, y) == "k.cpp:3: scale: operand 'x' is a tensor, but got a number");
  CHECK(refusal(scale, x, y, y) ==
        "k.cpp:4: scale: operand 'factor' is a scalar f32, but got a tensor");
}

TEST_CASE_METHOD(Launches, "a tensor that breaks a rule is refused") {
  const auto [tensor, complaint] = GENERATE(table<TensorView, std::string>({
      {{0x8000, bf16, {20, 64}}, "must have type f16, but has bf16"},
      {{0x8000, f16, {1280}}, "must be 2-dimensional, but has shape [1280]"},
      {{0x8000, f16, {20, 65}}, "must have size 64 in dimension 1, but has 65"},
      {{0x8000, f16, {21, 64}}, "must have size rows = 20 in dimension 0, but has 21"},
      {{0x8000, f16, {-20, 64}}, "has a negative size in its shape [-20, 64]"},
      {{0x8000, f16, {20, 64}, {128, 1}}, "must have stride 64 in dimension 0, but has 128"},
      {{0x8000, f16, {20, 64}, {1}},
       "needs a stride for each dimension, but has shape [20, 64] and strides [1]"},
      {{0x8002, f16, {20, 64}}, "must be aligned to 16 bytes, but is at 0x8002"},
      {{0, f16, {20, 64}}, "is not empty, but has a null address"},
  }));
  CHECK(refusal(scale, x, 1, tensor) == "k.cpp:5: scale: operand 'y' " + complaint);
  scale(stream, x, 1, y);
  CHECK(driver.launches.size() == 1);
}

TEST_CASE_METHOD(Launches, "an extent keeps to its declaration") {
  CHECK(refusal(scale, TensorView{0x1000, f16, {1001, 64}}, 1, y) ==
        "k.cpp:1: scale: operand 'x' makes extent 'rows' 1001, but it must be at most 1000");
  x.strides = {68, 1};
  CHECK(refusal(scale, x, 1, y) ==
        "k.cpp:2: scale: operand 'x' makes extent 'pitch' 68, but it must be a multiple of 8");
  x.strides = {-64, 1};
  CHECK_CONTAINS(refusal(scale, x, 1, y), "'pitch' -64, but it must be at least 0");
}

TEST_CASE_METHOD(Launches, "a formula may use an extent that only a later argument gives") {
  CompiledKernel kernel = scale_kernel();
  kernel.signature.operands[0].shape[0] = times(rows, 2);
  const Instance doubled(kernel, gpu0);
  CHECK_CONTAINS(refusal(doubled, x, 1, y), "size (rows * 2) = 40 in dimension 0, but has 20");
  y.shape[0] = 10;
  doubled(stream, x, 1, y);
  CHECK(driver.launches.at(0).parameter(3) == 10);
}

TEST_CASE_METHOD(Launches, "a view without strides is not taken to have the last launch's") {
  scale(stream, x, 1, y);
  scale(stream, TensorView{x.address, f16, x.shape}, 1, y);
  CHECK(last_map().byte_strides[0] == 128);
  scale(stream, x, 1, y);
  CHECK(last_map().byte_strides[0] == 144);
}

TEST_CASE_METHOD(Launches, "the stride of a dimension of size 1 does not matter") {
  scale(stream, TensorView{0x1000, f16, {1, 64}, {3, 1}}, 1,
        TensorView{0x8000, f16, {1, 64}, {0, 1}});
  CHECK(last_map().sizes[1] == 1);
  CHECK(last_map().byte_strides[0] == 16);
}

TEST_CASE_METHOD(Launches, "empty tensors are legal") {
  const TensorView odd{0x3, f16, {0, 64}, {5, 7}};
  const Buffer none = gpu0.allocate(f16, {0, 64});
  scale(stream, odd, 1, none);
  CHECK(driver.launches.empty());

  CompiledKernel kernel = scale_kernel();
  kernel.launch.blocks = number(1);
  const Instance always(kernel, gpu0);
  always(stream, x, 1, y);
  always(stream, odd, 1, none);
  const FakeTensorMap map = last_map();
  CHECK(fake_allocations().contains(map.base));
  CHECK(map.sizes == std::array<uint64_t, 5>{1, 1});
  CHECK(map.byte_strides == std::array<uint64_t, 4>{16});
  CHECK(map.box == std::array<uint32_t, 5>{64, 8});

  kernel.launch.tensor_maps[0].sizes[1] = times(rows, -1);
  Instance(kernel, gpu0)(stream, x, 1, y);
  CHECK(last_map().base != x.address);
  CHECK(last_map().sizes == map.sizes);
}

TEST_CASE_METHOD(Launches, "TMA moves the types that it lacks as bytes or words") {
  using detail::cuda::MapType;
  const auto [dtype, moved_as] = GENERATE(table<DType, MapType>({{i4, MapType::u8},
                                                                 {u4, MapType::u8},
                                                                 {e4m3, MapType::u8},
                                                                 {e5m2, MapType::u8},
                                                                 {tf32, MapType::u32}}));
  CompiledKernel kernel = scale_kernel();
  kernel.signature.operands[0].dtype = x.dtype = dtype;
  kernel.launch.tensor_maps[0].sizes[0] = number(32);
  kernel.launch.tensor_maps[0].box[0] = 32;
  Instance(kernel, gpu0)(stream, x, 1, y);
  CHECK(last_map().type == moved_as);
  CHECK(last_map().sizes[0] == 32);
  CHECK(last_map().box[0] == 32);
}

TEST_CASE_METHOD(Launches, "the memory behind 4-bit buffers and scratch ends with a whole word") {
  const auto [count, allocated] = GENERATE(table<int64_t, size_t>({{1, 4}, {8, 4}, {9, 8}}));
  CHECK(fake_allocations().at(gpu0.allocate(u4, {count}).view().address).bytes == allocated);

  CompiledKernel kernel = idle_kernel();
  kernel.signature.operands = {{.name = "s",
                                .kind = OperandKind::scratch,
                                .dtype = i4,
                                .shape = {number(count)},
                                .strides = {number(1)}}};
  kernel.launch.parameters = {{ParameterKind::address, 0}};
  const Instance instance(for_double(kernel), gpu0);
  instance(stream);
  CHECK(fake_allocations().at(driver.launches.back().parameter(0)).bytes == allocated);
}

TEST_CASE_METHOD(Launches, "sizes are multiplied in 64 bits, with overflow checked") {
  const Instance reader(open_kernel(OperandKind::input), gpu0);
  reader(stream, TensorView{0x1000, u8, {7168, 300000}});
  CHECK(driver.launches.size() == 1);
  const int64_t huge = int64_t{1} << 32;
  CHECK_CONTAINS(refusal(reader, TensorView{0x1000, u8, {huge, huge}}), "overflows 64 bits");
  for (const int64_t stride : {INT64_MAX, INT64_MIN}) {
    CHECK_CONTAINS(refusal(reader, TensorView{0x1000, u8, {3, 2}, {stride, 1}}),
                   "overflows 64 bits");
  }
  CompiledKernel wide = open_kernel(OperandKind::input);
  wide.signature.operands[0].dtype = i64;
  CHECK_CONTAINS(refusal({wide, gpu0}, TensorView{0x1000, i64, {huge, huge / 16}}),
                 "overflows 64 bits");
}

TEST_CASE_METHOD(Launches, "only an input may overlap itself") {
  const Instance reader(open_kernel(OperandKind::input), gpu0);
  const Instance writer(open_kernel(GENERATE(OperandKind::output, OperandKind::in_out)), gpu0);
  for (const Shape& strides : {Shape{0, 1}, Shape{7, 1}, Shape{1, 1}, Shape{1, 3}}) {
    const TensorView tensor{0x1000, u8, {4, 8}, strides};
    reader(stream, tensor);
    CHECK_CONTAINS(refusal(writer, tensor), "its dimensions must not overlap");
  }
  for (const Shape& strides : {Shape{8, 1}, Shape{1, 4}, Shape{15, 2}}) {
    writer(stream, TensorView{0x1000, u8, {4, 8}, strides});
  }
  CHECK(driver.launches.size() == 7);
}

TEST_CASE_METHOD(Launches, "a scalar arrives in its operand's type") {
  CHECK(bits_of(i8, -128) == 0x80);
  CHECK(bits_of(i32, 3.0) == 3);
  CHECK(bits_of(boolean, true) == 1);
  CHECK(bits_of(i64, INT64_MIN + 1) == 0x8000'0000'0000'0001);
  CHECK(bits_of(u64, UINT64_MAX) == UINT64_MAX);
  CHECK(bits_of(f32, uint64_t{1} << 63) == std::bit_cast<uint32_t>(0x1p63F));
  CHECK(bits_of(bf16, 1.001) == 0x3F80);
  CHECK(bits_of(f16, std::numeric_limits<double>::infinity()) == 0x7C00);
  CHECK(bits_of(i4, -8) == 8);
  CHECK(bits_of(e4m3, 464.0) == 0x7E);
  CHECK(bits_of(e5m2, -std::numeric_limits<double>::infinity()) == 0xFC);
  CHECK(bits_of(tf32, 1.0001) == std::bit_cast<uint32_t>(1.0F));
}

TEST_CASE_METHOD(Launches, "a scalar that does not fit is refused") {
  CHECK(refusal(scalar_instance(i8), 128) == "idle: operand 's' is i8, which cannot hold 128");
  CHECK_CONTAINS(refusal(scalar_instance(u64), -1), "cannot hold -1");
  CHECK_CONTAINS(refusal(scalar_instance(i64), UINT64_MAX), "cannot hold 18446744073709551615");
  CHECK_CONTAINS(refusal(scalar_instance(i32), 0.5), "cannot hold 0.5");
  CHECK_CONTAINS(refusal(scalar_instance(i32), std::numeric_limits<double>::quiet_NaN()), "nan");
  CHECK_CONTAINS(refusal(scalar_instance(boolean), 2), "cannot hold 2");
  CHECK_CONTAINS(refusal(scalar_instance(f32), 16777217), "cannot hold 16777217");
  CHECK_CONTAINS(refusal(scalar_instance(f16), 1e6), "cannot hold 1000000");
  CHECK_CONTAINS(refusal(scalar_instance(i4), 8), "cannot hold 8");
  CHECK_CONTAINS(refusal(scalar_instance(e4m3), 465.0), "cannot hold 465");
  CHECK_CONTAINS(refusal(scalar_instance(e4m3), 512), "cannot hold 512");
  CHECK_CONTAINS(refusal(scalar_instance(e4m3), std::numeric_limits<double>::infinity()), "inf");
  CHECK_CONTAINS(refusal(scalar_instance(e5m2), 61440.0), "cannot hold 61440");
}

TEST_CASE_METHOD(Launches, "a stream or a buffer of another device is refused") {
  CHECK_CONTAINS(refusal(scale, x, 1, gpu1.allocate(f16, {20, 64})),
                 "operand 'y' is a buffer of another device (Fake H100 PCIe #1)");
  stream = gpu1.create_stream();
  CHECK_CONTAINS(refusal(scale, x, 1, y), "the stream is of another device");
}

TEST_CASE_METHOD(Launches, "a grid has limits") {
  CompiledKernel kernel = scale_kernel();
  kernel.launch.blocks = times(rows, 1 << 30);
  CHECK_CONTAINS(refusal({kernel, gpu0}, x, 1, y),
                 "0 to 2147483647 blocks, but this one would have 21474836480");
  kernel.launch.blocks = times(rows, -1);
  CHECK_CONTAINS(refusal({kernel, gpu0}, x, 1, y), "would have -20");
  kernel.launch.blocks = rows;
  kernel.launch.cluster_size = 8;
  CHECK_CONTAINS(refusal({kernel, gpu0}, x, 1, y),
                 "20 blocks is not a whole number of clusters of 8");
}

TEST_CASE_METHOD(Launches, "what TMA cannot address is refused") {
  CompiledKernel kernel = scale_kernel();
  detail::TensorMapRecipe& recipe = kernel.launch.tensor_maps[0];
  SECTION("start") {
    recipe.base_offset = number(-8);
    CHECK_CONTAINS(refusal({kernel, gpu0}, x, 1, y), "the copied view is at 0xff8");
  }
  SECTION("stride") {
    recipe.byte_strides = {pitch};
    CHECK_CONTAINS(refusal({kernel, gpu0}, x, 1, y), "has a stride of 72 bytes");
  }
  SECTION("size") {
    recipe.sizes[1] = times(rows, 1 << 30);
    CHECK_CONTAINS(refusal({kernel, gpu0}, x, 1, y), "at most 2^32, but has size 21474836480");
  }
}

TEST_CASE_METHOD(Launches, "a tensor map is encoded again only when more than its base changes") {
  scale(stream, x, 1, y);
  scale(stream, x, 2, y);
  CHECK(calls_of("cuTensorMapEncodeTiled") == 1);
  x.address = 0x2000;
  scale(stream, x, 2, y);
  CHECK(last_map().base == 0x2000);
  CHECK(calls_of("cuTensorMapEncodeTiled") == 1);
  x.strides = {80, 1};
  scale(stream, x, 2, y);
  CHECK(last_map().byte_strides[0] == 160);
  CHECK(last_map().base == 0x2000);
}

TEST_CASE_METHOD(Launches, "a tensor map that failed to change is not taken for changed") {
  scale(stream, x, 1, y);
  x.address = 0x2000;
  const bool is_resized = GENERATE(false, true);
  if (is_resized) x.strides = {80, 1};
  const char* call = is_resized ? "cuTensorMapEncodeTiled" : "cuTensorMapReplaceAddress";
  driver.failures[call] = detail::cuda::Result::invalid_value;
  CHECK_THROWS_AS(scale(stream, x, 1, y), DeviceError);
  driver.failures.clear();
  scale(stream, x, 1, y);
  CHECK(last_map().base == 0x2000);
  CHECK(last_map().byte_strides[0] == static_cast<uint64_t>(2 * x.strides[0]));
}

}  // namespace
}  // namespace inlay::test
