#include "cuda/alignment.h"

#include <algorithm>
#include <numeric>

namespace fusile::cuda {
namespace {

int factor_of(int64_t number) {
  return static_cast<int>(std::gcd(number % kVectorBytes, kVectorBytes));
}

/// A size that is not constant, as `content * primitive`, the latter's first term being positive.
struct Factored {
  int64_t content;
  Expr primitive;
};

Factored factored(const Expr& size) {
  int64_t content = size.constant_part();
  for (const sym::Term& term : size.terms()) content = std::gcd(content, term.coefficient);
  if (size.terms()[0].coefficient < 0) content = -content;
  std::vector<sym::Term> terms(size.terms().begin(), size.terms().end());
  for (sym::Term& term : terms) term.coefficient /= content;
  return {content, Expr(std::move(terms)) + size.constant_part() / content};
}

}  // namespace

std::vector<Part> parts_of(const Expr& index) {
  std::vector<Part> parts{{1, index.constant_part()}};
  for (const sym::Term& term : index.terms()) {
    sym::Term varying, fixed{term.coefficient, {}};
    for (const sym::Atom& f : term.factors) (f->varies() ? varying : fixed).factors.push_back(f);
    const Expr key({varying});
    auto part = std::ranges::find(parts, key, &Part::varying);
    if (part == parts.end()) part = parts.insert(part, {key, 0});
    part->coefficient = part->coefficient + Expr({fixed});
  }
  return parts;
}

bool Alignment::ask(const Expr& index, int factor) {
  std::vector<Part> parts = parts_of(index);
  std::erase_if(parts, [&](const Part& part) { return known_of_size(part.coefficient) >= factor; });
  if (std::ranges::any_of(parts, &Expr::is_constant, &Part::coefficient)) return false;
  // A stride is usually a multiple of the faster ones, so asking about those first often decides
  // it.
  std::ranges::stable_sort(parts, {}, [](const Part& part) { return part.coefficient.weight(); });
  return std::ranges::all_of(parts, [&](const Part& part) {
    if (known_of_size(part.coefficient) >= factor) return true;
    const auto [content, primitive] = factored(part.coefficient);
    const int lacking = factor / factor_of(content);
    if (!oracle_.ask(sym::equal(primitive % lacking, 0))) return false;
    answers_.emplace_back(primitive, lacking);
    return true;
  });
}

bool Alignment::ask(const kernel::Buffer& buffer, const Expr& offset, int count) {
  return ask(offset, count) && ask(buffer.misalignment, count * ir::bytes(buffer.dtype));
}

int Alignment::known(const Expr& index) const {
  int factor = kVectorBytes;
  for (const Part& part : parts_of(index))
    factor = std::min(factor, known_of_size(part.coefficient));
  return factor;
}

int Alignment::known(const kernel::Buffer& buffer, const Expr& offset) const {
  return std::max(1, std::min(known(offset), known(buffer.misalignment) / ir::bytes(buffer.dtype)));
}

int Alignment::known_of_size(const Expr& size) const {
  int of_terms = factor_of(size.constant_part());
  if (size.is_constant()) return of_terms;
  for (const sym::Term& term : size.terms()) {
    int factor = factor_of(term.coefficient);
    for (const sym::Atom& atom : term.factors) factor = factor_of(factor * answered(Expr(atom)));
    of_terms = std::min(of_terms, factor);
  }
  const auto [content, primitive] = factored(size);
  return std::max(of_terms, factor_of(factor_of(content) * answered(primitive)));
}

int Alignment::answered(const Expr& size) const {
  int factor = 1;
  for (const auto& [asked, answer] : answers_) {
    if (asked == size) factor = std::max(factor, answer);
  }
  return factor;
}

Expr Alignment::quotient(const Expr& index, int factor) {
  Expr sum;
  for (const auto& [varying, coefficient] : parts_of(index)) {
    if (coefficient.is_constant()) {
      sum = sum + varying * (coefficient / factor);
      continue;
    }
    const auto [content, primitive] = factored(coefficient);
    const int common = std::min(factor, factor_of(content));
    sum = sum + varying * (content / common) * (primitive / (factor / common));
  }
  return sum;
}

sym::Cond Alignment::tighten(const sym::Cond& cond) const {
  if (cond.relation != sym::Cond::Relation::NonNegative || !cond.expr.varies()) return cond;
  const Expr rest = without_constant(cond.expr);
  const int factor = known(rest);
  return {quotient(rest, factor) + Expr(cond.expr.constant_part()) / factor};
}

}  // namespace fusile::cuda
