#include "runtime/arithmetic.h"

#include "support/error.h"

namespace fusile::runtime {

Slot Arithmetic::add(const sym::Expr& e) {
  if (const auto found = known_.find(e); found != known_.end()) return found->second;
  const Slot slot = e.is_constant()
                        ? append({.op = Instruction::Op::Constant, .k = e.constant_part()})
                        : add_sum(e);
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
    sum = append({.op = Instruction::Op::Affine, .a = product, .b = sum, .k = term.coefficient});
  }
  return sum;
}

Slot Arithmetic::add_product(const std::vector<sym::Atom>& factors) {
  Slot product = add_atom(factors[0]);
  for (size_t i = 1; i < factors.size(); ++i) {
    const Slot factor = add_atom(factors[i]);
    product = append({.op = Instruction::Op::Product, .a = product, .b = factor});
  }
  return product;
}

Slot Arithmetic::add_atom(const sym::Atom& atom) {
  const sym::Expr alone(atom);
  if (const auto found = known_.find(alone); found != known_.end()) return found->second;
  if (atom->kind == sym::AtomNode::Kind::Symbol) {
    ensure(atom->symbol.kind == sym::Symbol::Kind::Size && atom->symbol.id < symbol_count_,
           "a plan uses only the call's own size symbols and those that it defines");
    return atom->symbol.id;
  }
  const Slot a = add(atom->a);
  const Slot b = add(atom->b);
  const Slot slot = append({.op = Instruction::Op::Atom, .atom = atom->kind, .a = a, .b = b});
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
      case Instruction::Op::Constant:
        values[slot] = instruction.k;
        break;
      case Instruction::Op::Affine:
        values[slot] = static_cast<int64_t>(static_cast<uint64_t>(instruction.k) * a + b);
        break;
      case Instruction::Op::Product:
        values[slot] = static_cast<int64_t>(a * b);
        break;
      case Instruction::Op::Atom:
        values[slot] = sym::apply(instruction.atom, values[instruction.a], values[instruction.b]);
        break;
    }
  }
}

}  // namespace fusile::runtime
