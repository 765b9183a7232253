#include "inlay/compiler/codegen/back_end_passes.h"

#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/Pass.h"
#include "llvm/PassInfo.h"

namespace inlay::ir {
namespace {

constexpr int64_t most_address_terms = 256;
constexpr size_t most_instructions = 12'000;
constexpr int64_t longest_block = 512;

bool is_address_term(const llvm::Instruction& instruction) {
  return instruction.getType()->isIntegerTy(64) &&
         llvm::is_contained(
             {llvm::Instruction::Add, llvm::Instruction::Mul, llvm::Instruction::Shl},
             instruction.getOpcode());
}

bool has_ptx(const llvm::Function& entry, llvm::StringRef text) {
  return llvm::any_of(llvm::instructions(entry), [&](const llvm::Instruction& instruction) {
    const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
    return call != nullptr && call->isInlineAsm() &&
           llvm::cast<llvm::InlineAsm>(call->getCalledOperand())->getAsmString().contains(text);
  });
}

}  // namespace

// A kernel that multiplies on the tensor cores is worth more time.
bool is_large(const llvm::Function& entry) {
  const size_t count = entry.getInstructionCount();
  return count > most_instructions && (count > 3 * most_instructions || !has_ptx(entry, "wgmma."));
}

void split_long_blocks(llvm::Function& entry) {
  llvm::SmallVector<llvm::Instruction*> starts;
  for (llvm::BasicBlock& block : entry) {
    int64_t length = 0;
    for (llvm::Instruction& instruction :
         llvm::make_range(block.getFirstNonPHIOrDbgOrAlloca(), block.end())) {
      if (++length % longest_block == 0) starts.push_back(&instruction);
    }
  }
  // Each split moves all that follows it.
  for (llvm::Instruction* start : llvm::reverse(starts)) start->getParent()->splitBasicBlock(start);
}

void BackEndPasses::suit(const llvm::Function& entry, bool is_collective) {
  if (is_large(entry) ||
      llvm::count_if(llvm::instructions(entry), is_address_term) > most_address_terms)
    left_out_.push_back("slsr");
  // It gives each address in a loop a register, which a role with a budget cannot spare. But a
  // collective's loops over ranks keep more without it.
  if (!is_collective && has_ptx(entry, "setmaxnreg.")) left_out_.push_back("loop-reduce");
  if (is_large(entry))
    left_out_.append({"early-cse", "nary-reassociate", "canon-freeze", "loop-reduce",
                      "codegenprepare", "early-machinelicm", "machine-cse", "machine-sink",
                      "register-coalescer"});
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
