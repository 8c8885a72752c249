#include "runtime/arithmetic.h"

#include "support/error.h"

namespace fusile::runtime {
namespace {

using Op = Arithmetic::Instruction::Op;
using Kind = sym::AtomNode::Kind;

/// The operations of atoms come in the same order in both enumerations.
constexpr int kOpAfterKind = static_cast<int>(Op::FloorDiv) - static_cast<int>(Kind::FloorDiv);
constexpr Op op_of(Kind kind) { return static_cast<Op>(static_cast<int>(kind) + kOpAfterKind); }
constexpr Kind kind_of(Op op) { return static_cast<Kind>(static_cast<int>(op) - kOpAfterKind); }
static_assert(op_of(Kind::Mod) == Op::Mod && op_of(Kind::Min) == Op::Min &&
              op_of(Kind::Max) == Op::Max);

}  // namespace

Slot Arithmetic::add(const sym::Expr& e) {
  if (const auto found = known_.find(e); found != known_.end()) return found->second;
  const Slot slot =
      e.is_constant() ? append({.op = Op::Constant, .k = e.constant_part()}) : add_sum(e);
  known_.emplace(e, slot);
  return slot;
}

std::vector<Slot> Arithmetic::add(std::span<const sym::Expr> expressions) {
  std::vector<Slot> slots;
  slots.reserve(expressions.size());
  for (const sym::Expr& e : expressions) slots.push_back(add(e));
  return slots;
}

Slot Arithmetic::add_sum(const sym::Expr& e) {
  const auto terms = e.terms();
  if (terms.size() == 1 && terms[0].coefficient == 1 && e.constant_part() == 0) {
    return add_product(terms[0].factors);
  }
  Slot sum = add(e.constant_part());
  for (const sym::Term& term : terms) {
    const Slot product = add_product(term.factors);
    sum = append({.op = Op::Affine, .a = product, .b = sum, .k = term.coefficient});
  }
  return sum;
}

Slot Arithmetic::add_product(const std::vector<sym::Atom>& factors) {
  Slot product = add_atom(factors[0]);
  for (size_t i = 1; i < factors.size(); ++i) {
    const Slot factor = add_atom(factors[i]);
    product = append({.op = Op::Product, .a = product, .b = factor});
  }
  return product;
}

Slot Arithmetic::add_atom(const sym::Atom& atom) {
  const sym::Expr alone(atom);
  if (const auto found = known_.find(alone); found != known_.end()) return found->second;
  if (atom->kind == Kind::Symbol) {
    ensure(atom->symbol.kind == sym::Symbol::Kind::Size && atom->symbol.id < symbol_count_,
           "a plan uses only the call's own size symbols and those that it defines");
    return atom->symbol.id;
  }
  const Slot a = add(atom->a);
  const Slot b = add(atom->b);
  const Slot slot = append({.op = op_of(atom->kind), .a = a, .b = b});
  known_.emplace(alone, slot);
  return slot;
}

Slot Arithmetic::append(Instruction instruction) {
  instructions_.push_back(instruction);
  return slot_count() - 1;
}

void Arithmetic::evaluate(std::span<int64_t> values, Slot begin, Slot end) const {
  for (Slot slot = begin; slot < end; ++slot) {
    const Instruction& instruction = instructions_[slot - symbol_count_];
    const auto a = static_cast<uint64_t>(values[instruction.a]);
    const auto b = static_cast<uint64_t>(values[instruction.b]);
    switch (instruction.op) {
      case Op::Constant:
        values[slot] = instruction.k;
        break;
      case Op::Affine:
        values[slot] = static_cast<int64_t>(static_cast<uint64_t>(instruction.k) * a + b);
        break;
      case Op::Product:
        values[slot] = static_cast<int64_t>(a * b);
        break;
      default:
        values[slot] =
            sym::apply(kind_of(instruction.op), values[instruction.a], values[instruction.b]);
        break;
    }
  }
}

}  // namespace fusile::runtime
