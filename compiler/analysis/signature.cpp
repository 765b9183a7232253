#include "inlay/compiler/analysis/signature.h"

#include "inlay/compiler/ir/diagnostics.h"

namespace inlay::ir {
namespace {

using Kind = Expr::Kind;

// An Expr is a tree, so a value that is used twice counts twice.
constexpr int max_expression_size = 1000;

std::optional<Kind> expression_kind(Value value) {
  Operation* op = value.getDefiningOp();
  if (op == nullptr || !value.getType().isInteger(64)) return std::nullopt;
  return TypeSwitch<Operation*, std::optional<Kind>>(op)
      .Case([](arith::ConstantOp) { return Kind::constant; })
      .Case([](ExtentOp) { return Kind::extent; })
      .Case([](SmCountOp) { return Kind::sm_count; })
      .Case([](arith::AddIOp) { return Kind::add; })
      .Case([](arith::SubIOp) { return Kind::subtract; })
      .Case([](arith::MulIOp) { return Kind::multiply; })
      .Case([](arith::MinSIOp) { return Kind::min; })
      .Case([](arith::MaxSIOp) { return Kind::max; })
      .Case([](DivideOp division) -> std::optional<Kind> {
        if (division.getIsUnsigned()) return std::nullopt;
        if (division.getKind() == Division::remainder) return Kind::remainder;
        return division.getKind() == Division::ceiling ? Kind::ceil_divide : Kind::divide;
      })
      .Default(std::nullopt);
}

OperandSpec spec_of(OperandOp operand) {
  // By `Access`.
  constexpr std::array kinds{OperandKind::input, OperandKind::output, OperandKind::in_out,
                             OperandKind::scratch};
  OperandSpec spec{.name = operand.getLabel().str(),
                   .kind = kinds[static_cast<size_t>(operand.getAccess())],
                   .dtype = dtype_of(operand.getType().getElementType(), operand.getIsUnsigned()),
                   .alignment = operand.getAlignmentAttr().getInt(),
                   .sharded_dim = operand.getShardedDim(),
                   .declared_at = author_line(operand.getLoc()),
                   .is_inbox = operand.getIsInbox()};
  llvm::transform(operand.getSizes().drop_front(operand.hidden_dims()),
                  std::back_inserter(spec.shape), host_expression);
  llvm::transform(operand.getStrides().drop_front(operand.hidden_dims()),
                  std::back_inserter(spec.strides), host_expression);
  for (const OperandOp other : operand.in_place_operands()) {
    spec.in_place_with.push_back(signature_index(other));
  }
  return spec;
}

}  // namespace

bool is_host_operation(Value value) { return expression_kind(value).has_value(); }

bool is_host_expression(Value value) {
  SetVector<Value> parts;
  parts.insert(value);
  for (size_t at = 0; at < parts.size(); ++at) {
    if (!expression_kind(parts[at])) return false;
    parts.insert_range(parts[at].getDefiningOp()->getOperands());
  }
  return true;
}

Value remake_host_expression(OpBuilder& b, Value value) {
  Operation* op = value.getDefiningOp();
  if (isa<ExtentOp>(op)) return value;
  IRMapping mapping;
  for (const Value operand : op->getOperands())
    mapping.map(operand, remake_host_expression(b, operand));
  return b.clone(*op, mapping)->getResult(0);
}

void hoist(Operation* op, Operation* first) {
  if (op->getBlock() == first->getBlock() && op->isBeforeInBlock(first)) return;
  for (const Value operand : op->getOperands()) hoist(operand.getDefiningOp(), first);
  op->moveBefore(first);
}

void hoist_declarations(KernelOp kernel, Operation* first) {
  for (Operation* op : llvm::to_vector(llvm::make_pointer_range(*kernel.getBody()))) {
    if (op->hasTrait<Declaration>()) hoist(op, first);
  }
}

LogicalResult verify_host_expression(Operation* user, Value value) {
  SmallVector<Value> pending{value};
  for (int size = 1; !pending.empty(); ++size) {
    const Value part = pending.pop_back_val();
    if (!expression_kind(part)) {
      return reject(user,
                    "the host computes this size, so it can use only constants, extents, sm_count "
                    "and + - * / % min max ceil_div; the value from {} is none of those",
                    line_of(part.getLoc()));
    }
    if (size > max_expression_size) {
      return reject(user, "a size that the host computes has at most {} terms",
                    max_expression_size);
    }
    llvm::append_range(pending, part.getDefiningOp()->getOperands());
  }
  return success();
}

LogicalResult verify_same_on_all_ranks(Operation* user, Operation* declaration) {
  SetVector<Value> parts(declaration->operand_begin(), declaration->operand_end());
  for (size_t at = 0; at < parts.size(); ++at) {
    Operation* op = parts[at].getDefiningOp();
    if (auto extent = dyn_cast_or_null<ExtentOp>(op); extent && extent.getByRank()) {
      return reject(user,
                    "other ranks reach this, so its size cannot follow from '{}', which is by_rank",
                    extent.getLabel().str());
    }
    if (op != nullptr) parts.insert_range(op->getOperands());
  }
  return success();
}

Expr host_expression(Value value) {
  Operation* op = value.getDefiningOp();
  Expr expression{*expression_kind(value)};
  if (expression.kind == Kind::constant) expression.value = *constant_of(value);
  if (expression.kind == Kind::extent) expression.value = signature_index(op);
  llvm::transform(op->getOperands(), std::back_inserter(expression.operands), host_expression);
  return expression;
}

int signature_index(Operation* declaration) {
  int index = 0;
  for (Operation* op = declaration->getPrevNode(); op != nullptr; op = op->getPrevNode()) {
    if (isa<ExtentOp>(declaration) ? !isa<ExtentOp>(op) : !isa<OperandOp, ScalarOp>(op)) continue;
    auto operand = dyn_cast<OperandOp>(op);
    index += static_cast<int>(operand ? operand.getTable().value_or(1) : 1);
  }
  return index;
}

Signature signature_of(KernelOp kernel) {
  Signature signature{.ranks = static_cast<int>(kernel.axis_size(Level::rank))};
  for (Operation& op : *kernel.getBody()) {
    if (auto extent = dyn_cast<ExtentOp>(op)) {
      signature.extents.push_back({extent.getLabel().str(), extent.getMultipleOfAttr().getInt(),
                                   extent.getMaxAttr().getInt(), author_line(op.getLoc()),
                                   extent.getByRank()});
    } else if (auto operand = dyn_cast<OperandOp>(op)) {
      const OperandSpec spec = spec_of(operand);
      for (const uint64_t entry : llvm::seq(operand.getTable().value_or(1))) {
        signature.operands.push_back(spec);
        if (operand.getTable()) signature.operands.back().name += fmt::format("[{}]", entry);
      }
    } else if (auto scalar = dyn_cast<ScalarOp>(op)) {
      signature.operands.push_back({.name = scalar.getLabel().str(),
                                    .kind = OperandKind::scalar,
                                    .dtype = dtype_of(scalar.getType(), scalar.getIsUnsigned()),
                                    .declared_at = author_line(op.getLoc())});
    }
  }
  return signature;
}

bool has_workspace(KernelOp kernel) {
  return llvm::any_of(*kernel.getBody(), [](Operation& op) {
    auto operand = dyn_cast<OperandOp>(op);
    return isa<SemaphoresOp>(op) || (operand && operand.getAccess() == Access::scratch);
  });
}

}  // namespace inlay::ir
