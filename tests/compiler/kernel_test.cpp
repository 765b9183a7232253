// Compiling, dumping and parsing whole kernels.
#include <random>
#include <thread>

#include "inlay/inlay.h"
#include "inlay/tests/support/catch.h"

namespace inlay::test {
namespace {

Kernel ring() {
  return all_gather_matmul({.n = 256, .k = 128}, 3, {.cluster_dimension = MatmulDimension::m});
}

Kernel fill(const std::string& name, const std::string& operand = "out") {
  return record(name, [&] { output(operand, u8, {4}).store(scalar("number", u8) / 3); });
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  REQUIRE(text.find(from) != std::string::npos);
  return text.replace(text.find(from), from.size(), to);
}

std::string parse_error(const std::string& text) {
  return message_of<FileError>([&] { Kernel::parse(text, "stored.mlir"); });
}

}  // namespace

TEST_CASE("dumped IR reads back as the same kernel") {
  for (const Kernel& kernel : {ring(), fill("fill")}) {
    const std::string text = dump(kernel, Emit::ir);
    const Kernel parsed = Kernel::parse(text);
    CHECK(dump(parsed, Emit::ir) == text);
    CHECK(compile(parsed).ptx == compile(kernel).ptx);
    CHECK(parsed.signature().operands.back().dtype == kernel.signature().operands.back().dtype);
  }
}

TEST_CASE("recording and compiling give the same PTX every time, on any thread") {
  const Kernel shared = ring();
  std::vector<std::string> results(4);
  std::vector<std::thread> threads(results.size());
  for (size_t at = 0; at < results.size(); ++at) {
    threads[at] =
        std::thread([&, at] { results[at] = compile(at % 2 == 0 ? shared : ring()).ptx; });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(std::ranges::count(results, compile(shared).ptx) == 4);
}

TEST_CASE("every stage can be dumped") {
  const Kernel kernel = ring();
  CHECK_CONTAINS(dump(kernel, Emit::lowered), "llvm.inline_asm");
  CHECK_CONTAINS(dump(kernel, Emit::llvm), "define ptx_kernel void @inlay_all_gather_matmul");
  CHECK_CONTAINS(dump(kernel, Emit::ptx), ".version 8.0");
  CHECK_CONTAINS(dump(kernel, Emit::resources), "200, 200, 56, 56");
  CHECK_CONTAINS(dump_after(kernel, "lower-copies"), "inlay.tma_store");
  CHECK(dump_after(kernel, pass_names().back()) == dump(kernel, Emit::lowered));
  CHECK_CONTAINS(message_of<ArgumentError>([&] { dump_after(kernel, "unroll"); }),
                 "infer-layouts, ");
}

TEST_CASE("a helper's instructions lead back to its caller's line") {
  const int line = __LINE__ + 3;
  const CompiledKernel compiled = compile(record("sites", [] {
    const Ref out = output("out", i64, {4, 4});
    nd_loop({4, 4}, grid_axis("block", 3),
            [&](const LoopInfo& info) { out[{info.index[0], info.index[1]}].store(1); });
  }));
  CHECK(std::ranges::any_of(compiled.launch.call_sites, [&](const detail::CallSite& site) {
    return site.lines.size() == 2 && site.lines[0].file.ends_with("dsl/schedules/grid.cpp") &&
           site.lines[1] == SourceLine{__FILE__, line};
  }));
  CHECK_CONTAINS(compiled.ptx, std::string("\"") + __FILE__ + "\"");
}

TEST_CASE("names stay text") {
  const std::string name = "a\"; }\n.entry $0 %r1 {} \\ é";
  const CompiledKernel compiled = compile(Kernel::parse(dump(fill(name, name), Emit::ir)));
  CHECK(compiled.name == name);
  CHECK(compiled.signature.operands.front().name == name);
  CHECK(compiled.launch.entry == "inlay_a______entry__0__r1________");
  const std::string moved = replaced(dump(fill("fill"), Emit::ir), __FILE__, R"(\22\0Aexit; \\)");
  CHECK(compile(Kernel::parse(moved)).ptx.find("\nexit") == std::string::npos);
}

TEST_CASE("text that is not stored IR is refused with its cause") {
  const std::string text = dump(fill("fill"), Emit::ir);
  CHECK_CONTAINS(parse_error(""), "stored.mlir is not valid Inlay IR");
  CHECK_CONTAINS(parse_error(text + text), "stored.mlir");
  CHECK_CONTAINS(parse_error(text.substr(0, text.size() / 3)), "stored.mlir:");
  CHECK_CONTAINS(parse_error(replaced(text, "format = 1", "format = 2")), "it has format 2");
  CHECK_CONTAINS(parse_error(dump_after(fill("fill"), "cse")), "before any pass");
  CHECK_CONTAINS(parse_error(replaced(text, "output", "input")), "is an input");
  CHECK_CONTAINS(parse_error(std::string(100'000, '[')), "nest over 256 deep");
}

TEST_CASE("damaged IR is refused or compiled, and never crashes") {
  const std::string text = dump(ring(), Emit::ir);
  const size_t body = text.find("inlay.kernel");
  const size_t length = text.find("\n#loc", body) - body;
  std::mt19937_64 random(12);
  int compiled = 0;
  int refused = 0;
  for (int trial = 0; trial < 400; ++trial) {
    std::string damaged = text;
    // Another digit names another value, size or dimension, and often still parses.
    damaged[damaged.find_first_of("0123456789", body + random() % length)] =
        "01234789"[random() % 8];
    try {
      compile(Kernel::parse(damaged));
      ++compiled;
    } catch (const InternalError&) {
      throw;
    } catch (const Error&) {
      ++refused;
    }
  }
  CHECK(compiled > 40);
  CHECK(refused > 40);
}

}  // namespace inlay::test
