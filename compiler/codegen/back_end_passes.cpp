#include "inlay/compiler/codegen/back_end_passes.h"

#include "llvm/IR/InstIterator.h"
#include "llvm/Pass.h"
#include "llvm/PassInfo.h"

namespace inlay::ir {
namespace {

constexpr int64_t most_address_terms = 256;
constexpr size_t most_instructions = 12'000;

bool is_address_term(const llvm::Instruction& instruction) {
  return instruction.getType()->isIntegerTy(64) &&
         llvm::is_contained(
             {llvm::Instruction::Add, llvm::Instruction::Mul, llvm::Instruction::Shl},
             instruction.getOpcode());
}

}  // namespace

bool is_large(const llvm::Function& entry) {
  return entry.getInstructionCount() > most_instructions;
}

void BackEndPasses::suit(const llvm::Function& entry) {
  if (is_large(entry) ||
      llvm::count_if(llvm::instructions(entry), is_address_term) > most_address_terms)
    left_out_.push_back("slsr");
  if (is_large(entry))
    left_out_.append({"nary-reassociate", "canon-freeze", "loop-reduce", "codegenprepare",
                      "machine-cse", "machine-sink", "register-coalescer"});
}

void BackEndPasses::add(llvm::Pass* pass) {
  const llvm::PassInfo* info = llvm::Pass::lookupPassInfo(pass->getPassID());
  if (info != nullptr && llvm::is_contained(left_out_, info->getPassArgument())) {
    delete pass;
  } else {
    PassManager::add(pass);
  }
}

}  // namespace inlay::ir
