// Expressions and conditions as Python would spell them.
#include "support/text.h"
#include "sym/expr.h"

namespace fusile::sym {
namespace {

using Namer = std::function<std::string(Symbol)>;

std::string default_name(Symbol symbol) {
  return "sit"[static_cast<int>(symbol.kind)] + std::to_string(symbol.id);
}

std::string operand(const Expr& e, const Namer& name) {
  return e.is_constant() || e.symbol() ? to_string(e, name) : "(" + to_string(e, name) + ")";
}

std::string factor(const Atom& atom, const Namer& name) {
  using enum AtomNode::Kind;
  if (atom->kind == Symbol) return name(atom->symbol);
  if (atom->kind == Min || atom->kind == Max) {
    return format("{}({}, {})", atom->kind == Min ? "min" : "max", to_string(atom->a, name),
                  to_string(atom->b, name));
  }
  return format("({} {} {})", operand(atom->a, name), atom->kind == Mod ? "%" : "//",
                operand(atom->b, name));
}

void append(std::string& out, int64_t coefficient, const std::string& factors) {
  const std::string digits = std::to_string(coefficient).substr(coefficient < 0 ? 1 : 0);
  if (coefficient < 0) out += out.empty() ? "-" : " - ";
  if (coefficient > 0 && !out.empty()) out += " + ";
  if (factors.empty()) {
    out += digits;
  } else {
    out += digits == "1" ? factors : digits + " * " + factors;
  }
}

}  // namespace

std::string to_string(const Expr& e, const Namer& name) {
  std::string out;
  for (const Term& term : e.terms()) {
    append(out, term.coefficient,
           join(term.factors, " * ", [&](const Atom& atom) { return factor(atom, name); }));
  }
  if (e.constant_part() != 0 || out.empty()) append(out, e.constant_part(), "");
  return out;
}

std::string to_string(const Cond& c, const Namer& name) {
  std::vector<Term> negative;
  for (const Term& term : c.expr.terms()) {
    if (term.coefficient < 0) negative.push_back(term);
  }
  if (c.expr.constant_part() < 0) negative.push_back({c.expr.constant_part(), {}});
  const Expr right = -Expr(std::move(negative));
  constexpr const char* kSigns[] = {">=", "==", "!="};
  return format("{} {} {}", to_string(c.expr + right, name), kSigns[static_cast<int>(c.relation)],
                to_string(right, name));
}

std::string to_string(const Expr& e) { return to_string(e, default_name); }

std::string to_string(const Cond& c) { return to_string(c, default_name); }

}  // namespace fusile::sym
