// Runs the passes that a file's "// PASSES:" line names on each of its parts, and prints the IR or
// the error for FileCheck. Whatever is printed has to parse again.
#include "llvm/Support/MemoryBuffer.h"
#include "mlir/Parser/Parser.h"

#include "inlay/compiler/ir/diagnostics.h"
#include "inlay/compiler/passes/pipeline.h"

namespace inlay::ir {
namespace {

std::string print(ModuleOp module) {
  std::string text;
  llvm::raw_string_ostream out(text);
  module.print(out);
  return text;
}

std::string transform(StringRef source, ArrayRef<StringRef> names) {
  const std::unique_ptr<MLIRContext> context = create_context();
  ErrorCollector errors(context.get());
  const auto parse = [&](const std::string& text) {
    OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(text, context.get(), "input");
    if (!module) errors.raise();
    return module;
  };
  OwningOpRef<ModuleOp> module = parse(source.str());
  inlay::detail::LaunchRecipe launch;
  PassManager passes(context.get());
  for (Stage& stage : pipeline({}, launch)) {
    if (llvm::is_contained(names, stage.name)) passes.addPass(std::move(stage.pass));
  }
  if (passes.size() != names.size()) throw ArgumentError("the file names an unknown pass");
  if (failed(passes.run(*module))) errors.raise();
  return print(*parse(print(*module)));
}

}  // namespace
}  // namespace inlay::ir

int main(int argc, char** argv) {
  const auto file = llvm::MemoryBuffer::getFile(argc == 2 ? argv[1] : "");
  if (!file) return 2;
  const llvm::StringRef text = (*file)->getBuffer();
  llvm::SmallVector<llvm::StringRef> names;
  text.split("// PASSES:").second.split('\n').first.split(names, ' ', -1, /*KeepEmpty=*/false);
  for (const llvm::StringRef part : llvm::split(text, "// -----")) {
    try {
      llvm::outs() << inlay::ir::transform(part, names) << "\n";
    } catch (const inlay::Error& error) {
      llvm::outs() << "error: " << error.what() << "\n";
    }
  }
  return 0;
}
