// ptxas reports a spill, a serialised wgmma or an ignored setmaxnreg, and still succeeds. So these
// tests read its log.
#include "inlay/compiler/assembly.h"

#include "inlay/dsl/kernels/matmul/candidates.h"
#include "inlay/tests/dsl/kernels/products.h"

namespace inlay::test {
namespace {

using Assembler = std::function<AssemblerReport(const Kernel&)>;

void check_log(const AssemblerReport& report) {
  INFO(report.log);
  CHECK(report.registers.has_value());
  CHECK(report.spill_store_bytes + report.spill_load_bytes == 0);
  CHECK(report.notes.empty());
}

void check_matmul_options(const Assembler& assemble) {
  using enum MatmulDimension;
  MatmulProblem problem{.m = 4096, .n = 4096, .k = 4096, .b_layout = BLayout::nk};
  for (const TuningConfig& config : std::vector<TuningConfig>{
           {.cluster_dimension = m, .defer_stores = true, .split_k = 2},
           {.tile_m = 128, .tile_n = 192, .ping_pong = true, .b_cache = CachePolicy::evict_first},
           {.tile_m = 16, .tile_n = 64, .swap_operands = true, .split_k = 4}}) {
    INFO(to_string(problem, config));
    check_log(assemble(matmul(problem, config)));
  }
  // These have the default's largest tiles, unless there is an epilogue to leave room for.
  const Epilogue residual([](const OutputShape& out) {
    const Ref added = input("added", bf16, {out.rows, out.columns});
    return [=](const OutputPiece& x) { return gelu(x.sums) + x.by_element(added).as(f32); };
  });
  for (const auto& [rows, columns] : {std::pair{144 * 11, 256 * 12}, {8192, 8192}}) {
    const MatmulProblem large{.m = rows, .n = columns, .k = 8192};
    INFO(to_string(large, default_matmul_config(large)));
    check_log(assemble(matmul(large)));
    check_log(assemble(matmul(large, residual)));
  }
  problem.gated = true;
  for (const DType dtype : {bf16, e4m3, i8}) {
    problem.dtype = dtype;
    problem.a_scale = problem.b_scale = dtype == bf16 ? Scale::none : Scale::row;
    INFO(to_string(problem, default_matmul_config(problem)));
    check_log(assemble(matmul(problem, [](const OutputPiece& x) {
      return silu(x.sums, Precision::fast) * x.gated_sums();
    })));
  }
}

// Their defaults, at the sizes of decoding and of prefill.
void check_serving_matmuls(const Assembler& assemble) {
  for (const int64_t rows : {16, 8192}) {
    MatmulProblem problem{.m = rows, .n = 4096, .k = 4096, .b_layout = BLayout::nk};
    MatmulProblem weights = problem;
    weights.weight_dtype = u4;
    weights.zeros = true;
    check_log(assemble(quantized_matmul(weights)));
    problem.dtype = e4m3;
    problem.a_scale = problem.b_scale = Scale::block;
    check_log(assemble(matmul(problem)));
    problem.groups = 32;
    problem.gathers = true;
    check_log(assemble(grouped_matmul(problem)));
  }
  const Kernel any_rows = matmul({.n = 6144, .k = 4096, .b_layout = BLayout::nk});
  for (const Kernel& variant : any_rows.variants()) check_log(assemble(variant));
}

AttentionVariant capped_window() {
  const auto squashed = [](const Scores& s) { return tanh(s.values * 0.02, Precision::fast); };
  return {.window = [](const Value& query) { return KeyRange{.first = query - 4095}; },
          .score = [=](const Scores& s) { return 50 * squashed(s); },
          .slope = [=](const Scores& s) { return 1 - squashed(s) * squashed(s); }};
}

void check_attention_family(const Assembler& assemble) {
  for (const PagedAttentionProblem& problem : std::vector<PagedAttentionProblem>{
           {.heads = 32, .kv_heads = 8},
           {.heads = 32, .kv_heads = 8, .kv_dtype = e4m3},
           {.heads = 16, .kv_heads = 1, .dim = 576, .value_dim = 512, .latent = true}}) {
    CAPTURE(problem.dim, problem.kv_dtype == e4m3);
    const Kernel kernel = paged_attention(problem);
    check_log(assemble(kernel));
    for (const Kernel& variant : kernel.variants()) check_log(assemble(variant));
  }
  for (const bool causal : {false, true})
    check_log(assemble(attention_backward({.heads = 16, .dtype = bf16, .causal = causal})));
  AttentionProblem grouped{.heads = 32, .kv_heads = 8, .causal = true};
  check_log(assemble(attention_backward(grouped, {.deterministic = true})));
  check_log(assemble(attention_backward(grouped, {}, capped_window)));
  check_log(assemble(attention_backward({.heads = 8, .dim = 192, .value_dim = 64})));
  grouped.packed = true;
  check_log(assemble(attention_backward(grouped)));
}

void check_attention(const Assembler& assemble) {
  check_log(assemble(attention({.heads = 16, .dim = 64, .causal = true}, capped_window)));
  check_log(assemble(attention({.heads = 16}, {.queries_in_registers = true})));
  for (const int64_t dim : {64, 128, 256}) {
    for (const auto& [causal, packed] :
         {std::pair{false, false}, {true, false}, {false, true}, {true, true}}) {
      CAPTURE(dim, causal, packed);
      check_log(assemble(attention({.heads = 16,
                                    .kv_heads = 4,
                                    .dim = dim,
                                    .causal = causal,
                                    .log_sum_exp = packed,
                                    .packed = packed})));
    }
  }
}

void check_library(const Assembler& assemble) {
  check_matmul_options(assemble);
  check_serving_matmuls(assemble);
  check_attention(assemble);
  check_attention_family(assemble);
  using enum MatmulDimension;
  const MatmulProblem large{.m = 4096, .n = 4096, .k = 4096};
  std::vector<std::pair<MatmulProblem, TuningConfig>> cases{
      {large, {.tile_m = 128, .tile_n = 128, .wg_dimension = n, .cluster_dimension = n}},
      {large, {.tile_m = 128, .tile_n = 192, .max_concurrent_steps = 3}},
  };
  for (const MatmulProblem& problem : std::vector<MatmulProblem>{
           large,
           {.m = 1024, .n = 4096, .k = 4096},
           {.n = 4008, .k = 4104, .dtype = f16, .out_dtype = f32, .b_layout = BLayout::nk},
           {.m = 512, .n = 6144, .k = 4096, .b_layout = BLayout::nk},
           {.m = 1024, .n = 1024, .k = 64},
           {.m = 16, .n = 8192, .k = 8192},
           {.m = 4096, .n = 4097, .k = 4097}}) {
    check_log(assemble(matmul(problem)));
    cases.emplace_back(problem, detail::simplest_config(problem));
  }
  REQUIRE(cases.size() == 9);
  for (const auto& [problem, config] : cases) {
    INFO(to_string(problem, config));
    check_log(assemble(matmul(problem, config)));
    // More accumulators than this leave a helper too few registers.
    if (config.tile_m * config.tile_n > 64 * 256) continue;
    check_log(assemble(all_gather_matmul(problem, 4, config)));
    check_log(assemble(matmul_reduce_scatter(problem, 4, config)));
  }
  for (const int64_t rows : {1, 32})
    check_log(
        assemble(matmul_all_reduce({.m = rows, .n = 4096, .k = 1792, .b_layout = BLayout::nk}, 8)));
  for (const DType dtype : {bf16, f32, tf32, e4m3, i8, u4}) {
    CAPTURE(to_string(dtype));
    check_log(assemble(block_matmul({4096, 4096, 4096, dtype})));
    check_log(assemble(block_matmul({130, 257, 300, dtype})));
  }
  for (const RowProblem& problem : std::vector<RowProblem>{{64, 4095, f32},
                                                           {64, 8192, bf16},
                                                           {64, 16384, f32},
                                                           {64, 16384, bf16},
                                                           {64, 50257, f16}}) {
    CAPTURE(problem.width);
    check_log(assemble(rms_norm(problem)));
    check_log(assemble(softmax(problem)));
  }
}

AssemblerReport run_ptxas(const Kernel& kernel) { return assemble(compile(kernel)).value(); }

}  // namespace

TEST_CASE("ptxas assembles the library kernels without a spill or a warning", "[.ptxas]") {
  check_library(run_ptxas);
}

TEST_CASE("ptxas assembles each reduce-store, by TMA and by threads", "[.ptxas]") {
  const auto check = [](Combine combine, std::initializer_list<DType> types) {
    for (const DType dtype : types) {
      check_log(run_ptxas(record("reduce", [&] {
        const Ref part = in_out("y", dtype, {4096})[slice(scalar("start", i64), 2048)];
        run_scoped([&](Scope& scope) {
          const Ref buffer = scope.shared("buffer", dtype, {2048});
          buffer.store(1);
          reduce_smem_to_gmem(buffer, part, combine);
        });
      })));
    }
  };
  check(Combine::add, {i32, u32, u64, f16, bf16, f32});
  for (const Combine combine : {Combine::min, Combine::max})
    check(combine, {i32, u32, i64, u64, f16, bf16});
  for (const Combine combine : {Combine::bit_and, Combine::bit_or, Combine::bit_xor})
    check(combine, {i32, u32, u64});
}

TEST_CASE("the driver assembles the library kernels without a spill or a warning", "[.gpu]") {
  check_library([](const Kernel& kernel) {
    PrepareOptions options;
    for (const ExtentSpec& extent : kernel.signature().extents)
      options.largest_extents[extent.name] = std::min<int64_t>(extent.max, 128);
    const MeshInstance instance = jit(kernel, test_mesh(kernel.signature().ranks), options);
    return read_assembler_log(instance.load_log(), instance.kernel());
  });
}

}  // namespace inlay::test
