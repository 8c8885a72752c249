#include "fusion/inlined.h"

#include <algorithm>

#include "ir/specialise.h"

namespace fusile::fusion {
namespace {

using ir::Kind;

bool divides(const Expr& e) {
  return std::ranges::any_of(e.terms(), [](const sym::Term& term) {
    return std::ranges::any_of(term.factors, [](const sym::Atom& atom) {
      return atom->kind != sym::AtomNode::Kind::Symbol && atom->varies();
    });
  });
}

bool is_gathered(const Expr& e) {
  return e.symbol() && e.symbol()->kind == sym::Symbol::Kind::Data;
}

}  // namespace

Inlined measure(const ir::Graph& graph, std::span<const Inlined> known, const ir::Node& node,
                const sym::Oracle& oracle) {
  Inlined in;
  if (node.kind == Kind::Call) return in;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const auto first = std::ranges::find(node.operands, node.operands[i]) - node.operands.begin();
    if (node.kind == Kind::Map && first != i) continue;
    const Inlined& part = known[node.operands[i]];
    const bool is_one_of = node.kind == Kind::Concat;
    in.cost = is_one_of ? std::max(in.cost, part.cost) : in.cost + part.cost;
    in.full_reads =
        is_one_of ? std::max(in.full_reads, part.full_reads) : in.full_reads + part.full_reads;
    in.ops += part.ops;
    in.loads += part.loads;
    in.depth = std::max(in.depth, part.depth);
    in.divisions = std::max(in.divisions, part.divisions);
    in.contracts = in.contracts || part.contracts;
    in.nests = in.nests || part.nests;
  }
  if (is_stored(node) && node.operands.size() < 2) return in;
  ++in.depth;
  if (node.kind == Kind::Contract) {
    in.nests = in.nests || in.contracts;
    in.contracts = true;
  }
  if (node.kind == Kind::Fold) in = {.nests = true};
  if (node.kind == Kind::Map) in.cost += ir::info(*node.op).cost;
  // Few targets turn floats into int64 at full speed, and its users get half as many lanes.
  if (node.kind == Kind::Map && node.op == ir::Op::Cast && node.dtype == ir::DType::I64 &&
      ir::is_float(graph[node.operands[0]].dtype)) {
    in.cost += kCheap;
  }
  if (!ir::is_plain_view(node))
    in.ops += node.kind == Kind::Concat ? static_cast<int>(node.operands.size()) : 1;
  if (node.kind != Kind::View) return in;
  const auto elements = [&](const ir::Node& n) { return estimate(sym::product(n.shape), oracle); };
  // A broadcast value that is worth storing is stored before its broadcast.
  if (elements(node) > elements(graph[node.operands[0]])) in.full_reads = in.cost = 0;
  // Along the last axis, a gather takes its elements one at a time.
  if (!ir::is_plain_view(node) && is_gathered(node.index.back())) in.cost += kCheap / 2;
  in.divisions += std::ranges::any_of(node.index, divides) ? 1 : 0;
  return in;
}

}  // namespace fusile::fusion
