#include "inlay/compiler/codegen/nvptx.h"

#include <fmt/format.h>
#include <mutex>

#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/PatternMatch.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/BuryPointer.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Support/VirtualFileSystem.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/InstCombine/InstCombine.h"
#include "llvm/Transforms/Scalar/ADCE.h"
#include "llvm/Transforms/Scalar/EarlyCSE.h"
#include "llvm/Transforms/Scalar/LoopPassManager.h"
#include "llvm/Transforms/Scalar/LoopRotation.h"
#include "llvm/Transforms/Scalar/SimplifyCFG.h"
#include "llvm/Transforms/Utils/Mem2Reg.h"
#include "mlir/IR/Operation.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"

#include "inlay/compiler/codegen/back_end_passes.h"

namespace inlay::ir {
namespace {

// Left to itself LLVM would end the host's process. This copy of LLVM is Inlay's alone.
[[noreturn]] void give_up(void* /*unused*/, const char* reason, bool /*is_crash*/) {
  throw InternalError(fmt::format("LLVM cannot compile this kernel: {}", reason));
}

void give_up_on_error(const llvm::DiagnosticInfo* diagnostic, void* /*unused*/) {
  if (diagnostic->getSeverity() != llvm::DS_Error) return;
  std::string text;
  llvm::raw_string_ostream out(text);
  llvm::DiagnosticPrinterRawOStream printer(out);
  diagnostic->print(printer);
  give_up(nullptr, text.c_str(), false);
}

std::unique_ptr<llvm::TargetMachine> create_target_machine(int version) {
  static std::once_flag registered;
  std::call_once(registered, [] {
    llvm::install_fatal_error_handler(give_up);
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    // ThreadSanitizer cannot see LLVM's own guard of this singleton.
    llvm::vfs::getRealFileSystem();
  });
  const llvm::Triple triple("nvptx64-nvidia-cuda");
  std::string error;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, error);
  if (target == nullptr) throw InternalError(error);
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(
      target->createTargetMachine(triple, "sm_90a", "+ptx" + std::to_string(version), options,
                                  std::nullopt, std::nullopt, llvm::CodeGenOptLevel::Default));
}

// What the LLVM dialect cannot say without the NVVM dialect.
void annotate(llvm::Function& entry, mlir::Operation* module,
              const inlay::detail::LaunchRecipe& launch) {
  entry.addFnAttr("nvvm.maxntid", std::to_string(launch.threads));
  // Without this ptxas has no register count at entry, and ignores setmaxnreg.
  const auto occupancy = module->getAttrOfType<mlir::IntegerAttr>(occupancy_attribute);
  entry.addFnAttr("nvvm.minctasm", std::to_string(occupancy ? occupancy.getInt() : 1));
  if (launch.cluster_size > 1)
    entry.addFnAttr("nvvm.cluster_dim", std::to_string(launch.cluster_size));
  entry.setConvergent();
  for (llvm::Argument& argument : entry.args()) {
    if (argument.hasByValAttr())
      argument.addAttr(llvm::Attribute::get(entry.getContext(), "nvvm.grid_constant"));
  }
  for (llvm::Instruction& instruction : llvm::instructions(entry)) {
    auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
    if (call != nullptr && call->isInlineAsm() &&
        llvm::cast<llvm::InlineAsm>(call->getCalledOperand())->hasSideEffects())
      call->setConvergent();
  }
}

// ptxas unrolls, hoists and schedules anyway, so this only tidies what lowering left.
void optimize(llvm::Function& entry, llvm::TargetMachine& machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager call_graph;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, call_graph, modules);

  llvm::FunctionPassManager passes;
  passes.addPass(llvm::PromotePass());
  passes.addPass(llvm::EarlyCSEPass());
  passes.addPass(llvm::InstCombinePass());
  passes.run(entry, functions);
  passes = llvm::FunctionPassManager();
  // Each rotation walks the whole dominator tree.
  if (!is_large(entry))
    passes.addPass(llvm::createFunctionToLoopPassAdaptor(llvm::LoopRotatePass()));
  passes.addPass(llvm::SimplifyCFGPass());
  passes.addPass(llvm::ADCEPass());
  passes.run(entry, functions);
}

// ptxas 13.0 takes abs.s16 of -32768 for 32768, and hands that to a division unwrapped.
void expand_magnitudes(llvm::Function& entry) {
  using namespace llvm::PatternMatch;
  for (llvm::Instruction& magnitude : llvm::make_early_inc_range(llvm::instructions(entry))) {
    llvm::Value* operand = nullptr;
    if (!match(&magnitude, m_Intrinsic<llvm::Intrinsic::abs>(m_Value(operand)))) continue;
    llvm::IRBuilder<> builder(&magnitude);
    magnitude.replaceAllUsesWith(
        builder.CreateBinaryIntrinsic(llvm::Intrinsic::smax, operand, builder.CreateNeg(operand)));
    magnitude.eraseFromParent();
  }
}

// ptxas 13.0 drops a negation that feeds Hopper's three-input minimum or maximum, so that
// max(max(-a, -b), c) becomes max(max(-a, b), c). It does not see one in `~x + 1`.
void hide_negations(llvm::Function& entry) {
  using namespace llvm::PatternMatch;
  for (llvm::Instruction& negation : llvm::make_early_inc_range(llvm::instructions(entry))) {
    llvm::Value* operand = nullptr;
    llvm::Type* type = negation.getType();
    if (!type->isIntegerTy() || type->getIntegerBitWidth() > 32 ||
        !match(&negation, m_Neg(m_Value(operand))))
      continue;
    llvm::IRBuilder<> builder(&negation);
    llvm::Type* word = builder.getInt32Ty();
    auto* flip = llvm::InlineAsm::get(llvm::FunctionType::get(word, word, /*isVarArg=*/false),
                                      "not.b32 $0, $1;", "=r,r", /*hasSideEffects=*/false);
    llvm::Value* flipped = builder.CreateCall(flip, builder.CreateZExt(operand, word));
    negation.replaceAllUsesWith(
        builder.CreateTrunc(builder.CreateAdd(flipped, builder.getInt32(1)), type));
    negation.eraseFromParent();
  }
}

struct Generator {
  std::string run(mlir::Operation* module, const inlay::detail::LaunchRecipe& launch,
                  Assembly assembly) {
    machine = create_target_machine(ptx_version(module));
    context.setDiagnosticHandlerCallBack(give_up_on_error);
    mlir::registerBuiltinDialectTranslation(*module->getContext());
    mlir::registerLLVMDialectTranslation(*module->getContext());
    code = mlir::translateModuleToLLVMIR(module, context, "inlay");
    if (!code) throw InternalError("the lowered kernel does not translate to LLVM IR");

    code->setTargetTriple(machine->getTargetTriple());
    code->setDataLayout(machine->createDataLayout());
    llvm::Function& entry = *code->getFunction(launch.entry);
    annotate(entry, module, launch);
    optimize(entry, *machine);
    expand_magnitudes(entry);
    hide_negations(entry);
    if (is_large(entry)) split_long_blocks(entry);
    passes.suit(entry, launch.waits_for_peers);

    if (assembly == Assembly::llvm) {
      out << *code;
    } else if (machine->addPassesToEmitFile(passes, out, nullptr,
                                            llvm::CodeGenFileType::AssemblyFile)) {
      throw InternalError("LLVM's NVPTX back end cannot write PTX");
    } else {
      passes.run(*code);
    }
    return std::string(text);
  }

  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> code;
  std::unique_ptr<llvm::TargetMachine> machine;
  llvm::SmallString<0> text;
  llvm::raw_svector_ostream out{text};
  BackEndPasses passes;
};

}  // namespace

int ptx_version(mlir::Operation* module) {
  const auto required = module->getAttrOfType<mlir::IntegerAttr>(ptx_version_attribute);
  return required ? static_cast<int>(required.getInt()) : 80;
}

std::string generate_code(mlir::Operation* module, const inlay::detail::LaunchRecipe& launch,
                          Assembly assembly) {
  auto generator = std::make_unique<Generator>();
  try {
    return generator->run(module, launch, assembly);
  } catch (const InternalError&) {
    // LLVM has no clean-up for exceptions, so what it was working on is not safe to destroy.
    llvm::BuryPointer(std::move(generator));
    throw;
  }
}

}  // namespace inlay::ir
