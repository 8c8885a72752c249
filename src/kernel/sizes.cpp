#include "kernel/sizes.h"

#include <algorithm>

#include "support/text.h"

namespace fusile::kernel {

using sym::Expr;

std::string Sizes::name(const Expr& size) {
  if (size.constant() == INT64_MIN) return "(-9223372036854775807 - 1)";
  if (size.is_constant()) return std::to_string(size.constant_part());
  auto found = std::ranges::find(sizes_, size);
  if (found == sizes_.end()) found = sizes_.insert(found, size);
  return format("n{}", found - sizes_.begin());
}

std::string IndexPrinter::operator()(const Expr& index) {
  // Group terms by their varying factors, so that each group's coefficient is a single parameter.
  std::vector<std::pair<Expr, Expr>> parts;
  Expr invariant = index.constant_part();
  for (const sym::Term& term : index.terms()) {
    sym::Term varying, fixed{term.coefficient, {}};
    for (const sym::Atom& f : term.factors) (f->varies() ? varying : fixed).factors.push_back(f);
    const Expr key({varying}), coefficient({fixed});
    const auto part = std::ranges::find(parts, key, &std::pair<Expr, Expr>::first);
    if (varying.factors.empty()) {
      invariant = invariant + coefficient;
    } else if (part == parts.end()) {
      parts.emplace_back(key, coefficient);
    } else {
      part->second = part->second + coefficient;
    }
  }
  std::ranges::stable_sort(parts, {}, [](const auto& part) { return part.first.symbols().back(); });

  std::string out;
  const auto append = [&](const Expr& coefficient, const std::string& factors) {
    const bool minus = coefficient.is_constant() && coefficient.constant_part() < 0 &&
                       coefficient.constant() != INT64_MIN;
    const std::string scale = sizes_.name(minus ? -coefficient : coefficient);
    out += out.empty() ? (minus ? "-" : "") : (minus ? " - " : " + ");
    out += factors.empty() ? scale : scale == "1" ? factors : factors + " * " + scale;
  };
  for (const auto& [varying, coefficient] : parts) {
    append(coefficient, join(varying.terms()[0].factors, " * ", [&](const sym::Atom& f) {
             return f->kind == sym::AtomNode::Kind::Symbol ? symbol(f->symbol) : atom(*f);
           }));
  }
  if (invariant != 0 || out.empty()) append(invariant, "");
  return out;
}

std::string IndexPrinter::operator()(const sym::Cond& cond) {
  constexpr const char* kSigns[] = {">=", "==", "!="};
  return format("{} {} 0", (*this)(cond.expr), kSigns[static_cast<int>(cond.relation)]);
}

std::string IndexPrinter::operand(const Expr& index) {
  const std::string text = (*this)(index);
  return text.find_first_of(" -") == std::string::npos ? text : "(" + text + ")";
}

std::string IndexPrinter::symbol(sym::Symbol symbol) {
  return format("{}{}", symbol.kind == sym::Symbol::Kind::Loop ? "j" : "v", symbol.id);
}

std::string IndexPrinter::atom(const sym::AtomNode& atom) {
  using enum sym::AtomNode::Kind;
  const bool divides = atom.kind == FloorDiv || atom.kind == Mod;
  const bool truncates = divides && facts_.proves({atom.a}) && facts_.proves(sym::less(0, atom.b));
  const std::string a = truncates ? operand(atom.a) : (*this)(atom.a);
  if (truncates) return format("({} {} {})", a, atom.kind == Mod ? "%" : "/", operand(atom.b));
  constexpr const char* kFunctions[] = {"", "floor_div", "floor_mod", "index_min", "index_max"};
  return format("{}({}, {})", kFunctions[static_cast<int>(atom.kind)], a, (*this)(atom.b));
}

}  // namespace fusile::kernel
