// The sizes that an exported model takes, and how a graph's symbols follow from them.
#pragma once

#include "exporter/search.h"
#include "ir/graph.h"

namespace fusile::exporter {

/// Rewrites expressions over a graph's or a plan's symbols as ones over the model's sizes.
class InSizes {
 public:
  void define(sym::Symbol symbol, const sym::Expr& in_sizes) { values_[symbol] = in_sizes; }
  void define(std::span<const sym::Definition> definitions);

  sym::Expr operator()(const sym::Expr& e) const;
  sym::Cond operator()(const sym::Cond& cond) const { return {(*this)(cond.expr), cond.relation}; }

 private:
  std::map<sym::Symbol, sym::Expr> values_;
};

/// Arguments are dense, aligned and disjoint, so their sizes determine all of the graph's symbols.
struct Domain {
  /// `ports` describe the graph's arguments. Raises an Error if it needs a library call.
  Domain(ir::Graph given, std::span<const model::Port> ports);

  /// The values of the graph's symbols.
  std::vector<int64_t> hints_at(const Point& point) const;
  /// The first requirement that fails there, as a message.
  std::optional<std::string> refusal_at(const Point& point) const;
  /// Such as "batch = 2, length = 16".
  std::string describe(const Point& point) const;

  ir::Graph graph;  // which now requires what the ports declare
  std::vector<model::Extent> sizes;
  Box box;
  InSizes in_sizes;
  /// Over the sizes. Those that hold in the whole box are left out.
  std::vector<ir::Requirement> requirements;

 private:
  void declare(std::span<const model::Port> ports);
  void require(const ir::Requirement& requirement);
  void require_possible_shapes();
};

int64_t value_at(const sym::Expr& e, const Point& point);
inline bool holds_at(const sym::Cond& cond, const Point& point) {
  return cond.holds_at(value_at(cond.expr, point));
}

}  // namespace fusile::exporter
