// What the routing may be, and what it may not. Random problems are in random_collectives_test.cpp.
#include <cmath>

#include "inlay/tests/dsl/harness.h"

namespace inlay::test {
namespace {

constexpr int ranks = 3;
constexpr int64_t width = 16;
constexpr int64_t groups = 2;
constexpr Routing routing{.top = 2, .max_tokens = 1100};

// Expert e multiplies by e + 1, twice. A token is all its rank + 1, and a slot's weight its j + 1.
class Layer {
 public:
  explicit Layer(int64_t rows)
      : problem_{.m = rows, .n = width, .k = width, .out_dtype = f32, .groups = groups},
        dispatch_(jit(dispatch_matmul(halved(), routing, ranks), mesh, soon)),
        combine_(jit(matmul_combine(problem_, routing, ranks), mesh, soon)),
        b_(mesh.allocate_symmetric(bf16, {groups, width, width})),
        h_(mesh.allocate_symmetric(bf16, {rows, width})),
        offsets_(mesh.allocate_symmetric(i32, {groups + 1})),
        origins_(mesh.allocate_symmetric(i32, {rows})) {
    for (int rank = 0; rank < ranks; ++rank) {
      Numbers diagonals(groups * width * width);
      for (int64_t row = 0; row < groups * width; ++row) {
        const int64_t expert = rank * groups + row / width;
        diagonals[row * width + row % width] = static_cast<double>(expert + 1);
      }
      b_[rank].write(diagonals);
    }
  }

  /// Takes each rank's ids, and any others for the dispatch. Returns how many results are wrong.
  int64_t run(const std::vector<Numbers>& ids, const std::vector<Numbers>& others = {}) const {
    std::vector<Buffer> x;
    std::vector<Buffer> dispatched;
    std::vector<Buffer> chosen;
    std::vector<Buffer> weights;
    std::vector<Buffer> out;
    std::vector<Numbers> expected(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      const int64_t tokens = std::ssize(ids[rank]) / routing.top;
      const Device& device = mesh.device(rank);
      const Numbers& sent = others.empty() ? ids[rank] : others[rank];
      const int64_t count = std::ssize(sent) / routing.top;
      x.emplace_back(device.allocate(bf16, {count, width})).write(Numbers(count * width, rank + 1));
      dispatched.emplace_back(device.allocate(i32, {count, routing.top})).write(sent);
      chosen.emplace_back(device.allocate(i32, {tokens, routing.top})).write(ids[rank]);
      out.push_back(device.allocate(f32, {tokens, width}));
      Numbers own;
      for (int64_t token = 0; token < tokens; ++token) {
        double gain = 0;
        for (const int j : {0, 1}) {
          const double factor = ids[rank][2 * token + j] + 1;
          own.push_back(factor == 0 ? std::nan("") : j + 1);
          gain += (j + 1) * factor * factor;
        }
        expected[rank].insert(expected[rank].end(), width, gain * (rank + 1));
      }
      weights.emplace_back(device.allocate(f32, {tokens, routing.top})).write(own);
    }
    dispatch_(x, dispatched, b_, h_, offsets_, origins_);
    combine_(h_, b_, offsets_, origins_, chosen, weights, out);
    mesh.synchronize();
    int64_t wrong = 0;
    for (int rank = 0; rank < ranks; ++rank) wrong += out[rank].read() != expected[rank] ? 1 : 0;
    return wrong;
  }

  /// Each rank refuses to go on, until the mesh is reset.
  void check_fails(const std::vector<Numbers>& ids, const char* message,
                   const std::vector<Numbers>& others = {}) const {
    CHECK_CONTAINS(message_of<DeviceFault>([&] { run(ids, others); }), message);
    CHECK_THROWS_AS(run({{}, {}, {}}), DeviceFault);
    mesh.reset();
    CHECK(run({{0, 5}, {3, 2}, {}}) == 0);
  }

  const Mesh mesh = test_mesh(ranks);

 private:
  static inline const PrepareOptions soon{.deadline = std::chrono::seconds(2)};

  MatmulProblem halved() const {
    MatmulProblem first = problem_;
    first.out_dtype = bf16;
    return first;
  }

  MatmulProblem problem_;
  MeshInstance dispatch_;
  MeshInstance combine_;
  std::vector<Buffer> b_, h_, offsets_, origins_;
};

TEST_CASE("any routing that fits is right", "[device]") {
  const Layer layer(2500);
  const Numbers crowd(2 * routing.max_tokens, 4);
  CHECK(layer.run({crowd, {5, 4}, Numbers(298, 5)}) == 0);
  CHECK(layer.run({{}, {0, 3, 1, 1}, {}}) == 0);
  CHECK(layer.run({{}, {}, {}}) == 0);
  CHECK(layer.run({{-1, -1}, {-1, 2}, {5, -1}}) == 0);
}

TEST_CASE("a routing that does not fit is an error on all ranks", "[device]") {
  const Layer layer(10);
  layer.check_fails({{0, 1}, {2, 3, 4, 6}, {}}, "token 1 has expert 6");
  layer.check_fails({{-2, 1}, {}, {}}, "token 0 has expert -2");
  layer.check_fails({Numbers(4, 2), Numbers(4, 3), Numbers(4, 2)},
                    "get 12 rows, and it has room for m = 10");
  CHECK_CONTAINS(message_of<ArgumentError>([&] { layer.run({{}, Numbers(2202, -1), {}}); }),
                 "1100");
  CHECK(layer.run({Numbers(4, 2), Numbers(4, 3), {2, 2}}) == 0);
}

TEST_CASE("the combine may drop what was dispatched, and adds nothing else", "[device]") {
  const Layer layer(10);
  const std::vector<Numbers> all{{0, 1}, {2, 3, 4, 5}, {}};
  const char* message = "token 1 has an id in 'ids'";
  // Each of these leaves a result in the slot that is then asked for.
  for (const Numbers& before : {all[1], Numbers{2, 3, 4, -1}, Numbers{2, 3}}) {
    for (const Numbers& sent : {Numbers{2, 3, 4, -1}, Numbers{2, 3, 4, 0}, Numbers{2, 3}}) {
      CHECK(layer.run({all[0], before, {}}, all) == 0);
      layer.check_fails(all, message, {all[0], sent, {}});
    }
  }
}

TEST_CASE("the combine checks the ids too", "[device]") {
  const Kernel kernel = matmul_combine({.m = 2, .n = 8, .k = 8, .groups = 1}, {1, 1}, 2);
  const double id = GENERATE(-2, 2);
  const Arrays inputs{{"a", Numbers(32)}, {"b", Numbers(128)},       {"offsets", {0, 1, 0, 1}},
                      {"ids", {0, id}},   {"origins", {0, 0, 1, 0}}, {"weights", {1, 1}}};
  CHECK_CONTAINS(message_of<DeviceFault>([&] {
                   run(kernel, inputs, {.extents = {{"tokens", 1}}, .is_checked = false});
                 }),
                 "token 0 has an id in 'ids'");
}

TEST_CASE("an origin that no dispatch made is a fault", "[device]") {
  const Kernel kernel = matmul_combine({.m = 2, .n = 8, .k = 8, .groups = 1}, {1, 1}, 2);
  const double origin = GENERATE(-1, 2);
  const Arrays inputs{{"a", Numbers(32)},
                      {"b", Numbers(128)},
                      {"offsets", {0, 1, 0, 1}},
                      {"ids", {0, 1}},
                      {"origins", {0, 0, origin, 0}},
                      {"weights", {1, 1}}};
  CHECK_CONTAINS(message_of<DeviceFault>([&] {
                   run(kernel, inputs, {.extents = {{"tokens", 1}}, .is_checked = false});
                 }),
                 "'origins'");
}

TEST_CASE("the expert-parallel products refuse what they cannot do") {
  const auto refusal = [](const MatmulProblem& problem, const Routing& own = routing) {
    return message_of<ConfigError>([&] { dispatch_matmul(problem, own, 2); });
  };
  const MatmulProblem usual{.n = 8, .k = 8, .groups = 1};
  CHECK_CONTAINS(refusal({.n = 8, .k = 8}), "the experts of a rank");
  CHECK_CONTAINS(refusal({.n = 8, .k = 8, .groups = 513}), "512");
  CHECK_CONTAINS(refusal({.n = 8, .groups = 1}), "n and k are known");
  CHECK_CONTAINS(refusal({.n = 8, .k = 8, .dtype = i8, .groups = 1}), "e4m3 with block scales");
  CHECK_CONTAINS(refusal({.n = 8, .k = 8, .groups = 1, .gathers = true}), "plain grouped");
  CHECK_CONTAINS(refusal(usual, {}), "max_tokens");
  CHECK_CONTAINS(refusal(usual, {65, 1}), "top");
  CHECK_CONTAINS(refusal(usual, {1, 1, f32}), "token_dtype");
}

}  // namespace
}  // namespace inlay::test
