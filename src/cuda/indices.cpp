#include "cuda/indices.h"

#include <algorithm>

#include "cuda/alignment.h"
#include "kernel/analysis.h"
#include "support/text.h"

namespace fusile::cuda {
namespace {

using kernel::Axis;
using Kind = sym::AtomNode::Kind;

// Leaves room for the threads of the last block, whose positions run past the end.
constexpr int64_t kLargestNarrow = (int64_t{1} << 31) - (1 << 22);

/// Collects sizes that together bound every intermediate result of an index.
class Magnitudes {
 public:
  Magnitudes(const kernel::Kernel& kernel, const sym::Facts& facts)
      : kernel_(kernel), axes_(all_axes(kernel)), facts_(facts) {}

  Expr add(const Expr& index) {
    Expr sum;
    for (const auto& [varying, coefficient] : parts_of(index)) {
      Expr product = of_size(coefficient);
      if (product.is_constant() && product.constant_part() > kLargestNarrow) return note(product);
      for (const sym::Term& term : varying.terms()) {
        for (const sym::Atom& atom : term.factors) product = product * of_atom(*atom);
      }
      sum = sum + product;
    }
    return note(sum);
  }

  std::vector<Expr> all;

 private:
  Expr note(const Expr& size) {
    if (std::ranges::count(all, size) == 0) all.push_back(size);
    return size;
  }

  // A bound on the magnitude. It uses `-1 - size` because negation could wrap; being off by 1 does
  // not matter.
  Expr of_size(const Expr& size) {
    return note(facts_.proves({size}) ? size : max(size, -1 - size));
  }

  Expr of_atom(const sym::AtomNode& atom) {
    if (atom.kind == Kind::Symbol) {
      return atom.symbol.kind == sym::Symbol::Kind::Data
                 ? of_size(kernel_.body[atom.symbol.id].index)
                 : std::ranges::find(axes_, atom.symbol, &Axis::var)->extent - 1;
    }
    Expr a = add(atom.a), b = add(atom.b);
    if (atom.kind == Kind::Mod) return b;
    if (atom.kind != Kind::FloorDiv) return max(a, b);
    return b == atom.b ? a / b + 1 : a;
  }

  const kernel::Kernel& kernel_;
  std::vector<Axis> axes_;
  const sym::Facts& facts_;
};

}  // namespace

bool needs_wide_indices(const kernel::Kernel& kernel, sym::Oracle& oracle) {
  Magnitudes magnitudes(kernel, oracle.facts());
  for (const kernel::Stage& stage : kernel.stages) {
    magnitudes.add(count(kernel.outer) * count(stage.axes));
    for (const kernel::Effect& effect : stage.effects) magnitudes.add(effect.offset);
  }
  for (const kernel::Instr& instr : kernel.body) {
    // A size that is only used as a value, such as a seed, is a 64-bit parameter of its own.
    if (instr.kind != kernel::Instr::Kind::Index || instr.index.varies())
      magnitudes.add(instr.index);
    for (const sym::Cond& cond : instr.when) magnitudes.add(cond.expr);
  }
  for (const kernel::Depth& depth : kernel.depths) magnitudes.add(depth.axis.extent);
  // The largest sizes come last, so go in reverse: their answers often decide the rest. The facts
  // stay local to this kernel, because each one would slow every later proof.
  sym::Facts learnt(&oracle.facts());
  return !std::all_of(magnitudes.all.rbegin(), magnitudes.all.rend(), [&](const Expr& size) {
    return oracle.ask(sym::at_most(size, kLargestNarrow), learnt);
  });
}

std::string IndexPrinter::atom(const sym::AtomNode& atom) {
  const bool divides = atom.kind == Kind::FloorDiv || atom.kind == Kind::Mod;
  if (!divides || atom.b.varies() || !facts_.proves(sym::less(0, atom.b))) {
    return kernel::IndexPrinter::atom(atom);
  }
  std::string divisor = sizes_.name(atom.b.constant_part());
  if (!atom.b.is_constant()) {
    auto found = std::ranges::find(divisors_, atom.b);
    if (found == divisors_.end()) found = divisors_.insert(found, atom.b);
    divisor = format("d{}", found - divisors_.begin());
  }
  return format("{}{}<I>({}, {})", facts_.proves({atom.a}) ? "" : "signed_",
                atom.kind == Kind::Mod ? "modulo" : "quotient", (*this)(atom.a), divisor);
}

}  // namespace fusile::cuda
