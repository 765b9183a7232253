#include "inlay/compiler/kernel.h"

#include "inlay/compiler/analysis/signature.h"
#include "inlay/compiler/code_digest.h"
#include "inlay/compiler/codegen/nvptx.h"
#include "inlay/compiler/driver/kernel_module.h"
#include "inlay/compiler/driver/pipeline.h"
#include "inlay/compiler/driver/uncached.h"
#include "inlay/compiler/ir/diagnostics.h"
#include "inlay/compiler/plain/report.h"
#include "inlay/compiler/support/fork_guard.h"
#include "inlay/runtime/core/default_floats.h"
#include "inlay/runtime/core/digest.h"
#include "inlay/runtime/core/target.h"

namespace inlay {
namespace {

using detail::KernelModule;

ir::KernelOp kernel_of(mlir::ModuleOp module) { return *module.getOps<ir::KernelOp>().begin(); }

std::string print(mlir::ModuleOp module, bool with_lines = true) {
  std::string text;
  llvm::raw_string_ostream out(text);
  module.print(out, mlir::OpPrintingFlags().enableDebugInfo(with_lines).assumeVerified());
  return text;
}

// Tests set this, because the LLVM that distributions ship has no assertions.
bool verifies_each_pass() {
  static const bool is_set = std::getenv("INLAY_VERIFY_PASSES") != nullptr;
  return is_set;
}

// The sole use of a kernel's context.
class ContextLock {
 public:
  explicit ContextLock(const Kernel& kernel) : lock_(KernelModule::of(kernel).mutex) {}

 private:
  detail::ForkGuard guard_;
  std::scoped_lock<std::mutex> lock_;
};

// A copy of a kernel, on its way through the passes.
class Compilation {
 public:
  Compilation(const Kernel& kernel, const CompileOptions& options)
      : options_(options), lock_(kernel), module_(KernelModule::of(kernel).module->clone()) {
    kernel_of(*module_).removeFormatAttr();
  }

  // An empty `last` runs them all.
  void run_passes(std::string_view last = {}, const detail::StageSink& sink = {}) {
    ir::ErrorCollector errors(module_->getContext());
    for (ir::Stage& stage : ir::pipeline(options_, launch)) {
      mlir::PassManager manager(module_->getContext());
      manager.enableVerifier(verifies_each_pass());
      manager.addPass(std::move(stage.pass));
      if (failed(manager.run(*module_))) errors.raise();
      if (sink) sink(stage.name.str() + ".mlir", print(*module_));
      if (std::string_view(stage.name) == last) break;
    }
    remarks = errors.remarks();
  }

  mlir::ModuleOp module() { return *module_; }
  std::string generate(ir::Assembly assembly) { return generate_code(*module_, launch, assembly); }

  detail::LaunchRecipe launch;
  std::vector<std::string> remarks;

 private:
  CompileOptions options_;
  detail::DefaultFloats floats_;
  ContextLock lock_;
  mlir::OwningOpRef<mlir::ModuleOp> module_;
};

std::vector<int64_t> register_budgets(ir::KernelOp budgeted) {
  if (budgeted.getRegisters()) return budgeted.getRegisters()->vec();
  std::vector<int64_t> equal_shares(budgeted.warpgroups(), budgeted.entry_registers());
  return equal_shares;
}

std::string describe_resources(const Kernel& kernel, const CompileOptions& options) {
  const CompiledKernel compiled = detail::compile_afresh(kernel, options);
  const detail::LaunchRecipe& launch = compiled.launch;
  Compilation routed(kernel, options);
  routed.run_passes("route-copies");
  std::vector<std::string> extents;
  std::ranges::transform(compiled.signature.extents, std::back_inserter(extents),
                         &ExtentSpec::name);
  std::string text = fmt::format(
      "kernel         {}\nranks          {}\nblocks         {}, in clusters of {}\n"
      "threads        {} a block\nregisters      at most {} a thread, by warpgroup\n"
      "tensor maps    {}\nshared memory  {} of {} bytes\n",
      compiled.name, compiled.signature.ranks, launch.blocks.to_string(extents),
      launch.cluster_size, launch.threads,
      fmt::join(register_budgets(kernel_of(routed.module())), ", "), launch.tensor_maps.size(),
      launch.shared_bytes, Target::shared_bytes);
  for (const detail::SharedBuffer& buffer : launch.shared_buffers) {
    text += fmt::format("  {:>6} +{:<6}  {:<16} {:<24} {}\n", buffer.offset, buffer.bytes,
                        buffer.name, buffer.type, to_string(buffer.declared_at));
  }
  text +=
      ir::describe_plan(kernel_of(routed.module()), kernel_of(*KernelModule::of(kernel).module));
  if (launch.overlaps) text += "overlap        with the launch before\n";
  if (!routed.remarks.empty()) {
    text += fmt::format("copies by threads, which are slower than TMA's\n  {}\n",
                        fmt::join(routed.remarks, "\n  "));
  }
  return text;
}

}  // namespace

detail::KernelModule::KernelModule(std::unique_ptr<mlir::MLIRContext> context,
                                   mlir::OwningOpRef<mlir::ModuleOp> module)
    : context(std::move(context)),
      module(std::move(module)),
      name(kernel_of(*this->module).getLabel()),
      signature(signature_of(kernel_of(*this->module))) {}

Kernel::Kernel(std::shared_ptr<detail::KernelModule> module) : module_(std::move(module)) {}

const std::string& Kernel::name() const { return module_->name; }

const Signature& Kernel::signature() const { return module_->signature; }

std::string detail::ir_digest(const Kernel& kernel) {
  KernelModule& own = KernelModule::of(kernel);
  const ContextLock lock(kernel);
  if (own.digest.empty()) own.digest = wide_digest(print(*own.module));
  return own.digest;
}

std::string detail::code_digest(const Kernel& kernel) {
  std::string variants;
  for (const Kernel& variant : kernel.variants()) variants += code_digest(variant);
  const ContextLock lock(kernel);
  return digest(print(*KernelModule::of(kernel).module, /*with_lines=*/false) + variants);
}

CompiledKernel detail::compile_afresh(const Kernel& kernel, const CompileOptions& options,
                                      const StageSink& sink) {
  if (sink) sink("recorded.mlir", dump(kernel, Emit::ir));
  Compilation compilation(kernel, options);
  compilation.run_passes({}, sink);
  if (sink) sink("optimized.ll", compilation.generate(ir::Assembly::llvm));
  std::string ptx = compilation.generate(ir::Assembly::ptx);
  if (sink) sink("kernel.ptx", ptx);
  return {kernel.name(), std::move(ptx), kernel.signature(), std::move(compilation.launch)};
}

std::string dump(const Kernel& kernel, Emit what, const CompileOptions& options) {
  if (what == Emit::ptx) return detail::compile_afresh(kernel, options).ptx;
  if (what == Emit::resources) return describe_resources(kernel, options);
  if (what == Emit::ir) {
    std::string variants;
    for (const Kernel& variant : kernel.variants())
      variants += fmt::format("\n{}\n{}", detail::variant_marker, dump(variant, Emit::ir));
    const ContextLock lock(kernel);
    return print(*KernelModule::of(kernel).module) + variants;
  }
  Compilation compilation(kernel, options);
  compilation.run_passes();
  return what == Emit::llvm ? compilation.generate(ir::Assembly::llvm)
                            : print(compilation.module());
}

std::string dump_after(const Kernel& kernel, std::string_view pass, const CompileOptions& options) {
  const std::vector<std::string> names = pass_names();
  if (!llvm::is_contained(names, pass)) {
    throw ArgumentError(
        fmt::format("there is no pass \"{}\"; the passes are {}", pass, fmt::join(names, ", ")));
  }
  Compilation compilation(kernel, options);
  compilation.run_passes(pass);
  return print(compilation.module());
}

std::vector<std::string> pass_names() {
  detail::LaunchRecipe unused;
  std::vector<std::string> names;
  for (const ir::Stage& stage : ir::pipeline({}, unused)) names.emplace_back(stage.name);
  return names;
}

}  // namespace inlay
