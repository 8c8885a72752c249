#include "exporter/domain.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/choices.h"
#include "model/interface.h"
#include "support/error.h"

namespace fusile::exporter {
namespace {

using sym::Expr;

/// No memory holds a tensor of more elements, and below this limit no arithmetic on sizes wraps.
constexpr int64_t kMostElements = int64_t{1} << 44;
/// A larger bound would prove nothing of use, and products of such bounds could overflow in a
/// proof.
constexpr int64_t kLargestTellingBound = 1 << 20;

ir::Graph with_own_kernels(ir::Graph graph) {
  for (ir::Alternative& way : graph.alternatives) way.prefers_library = false;
  graph = compiler::settle_alternatives(std::move(graph), {});
  if (std::ranges::count(graph.nodes, ir::Kind::Call, &ir::Node::kind) > 0)
    throw Error("the program calls a library, which an exported model cannot do.");
  return graph;
}

}  // namespace

void InSizes::define(std::span<const sym::Definition> definitions) {
  for (const auto& [symbol, value] : definitions) define(symbol, (*this)(value));
}

Expr InSizes::operator()(const Expr& e) const {
  return sym::substitute(e, [&](sym::Symbol symbol) { return std::optional(values_.at(symbol)); });
}

int64_t value_at(const Expr& e, const Point& point) {
  return sym::evaluate(e, [&](sym::Symbol size) { return point[size.id]; });
}

Domain::Domain(ir::Graph given, std::span<const model::Port> ports)
    : graph(with_own_kernels(std::move(given))), sizes(model::sizes_of(ports)), box(box_of(sizes)) {
  declare(ports);
  in_sizes.define(graph.definitions);
  for (const ir::Requirement& requirement : graph.requirements) require(requirement);
  require_possible_shapes();
}

void Domain::declare(std::span<const model::Port> ports) {
  std::vector<ir::Requirement> declared;
  std::map<int, sym::Symbol> first_of_size;
  const auto declare_extent = [&](sym::Symbol symbol, const model::Extent& extent, int size) {
    in_sizes.define(symbol, size < 0 ? Expr(extent.most) : size_symbol(size));
    if (extent.least == extent.most) return declared.push_back({sym::equal(symbol, extent.most)});
    const auto [first, is_first] = first_of_size.try_emplace(size, symbol);
    if (!is_first) return declared.push_back({sym::equal(symbol, first->second)});
    const auto tells = [](int64_t bound) {
      return -kLargestTellingBound <= bound && bound <= kLargestTellingBound;
    };
    if (tells(extent.least)) declared.push_back({sym::at_most(extent.least, symbol)});
    if (tells(extent.most)) declared.push_back({sym::at_most(symbol, extent.most)});
  };

  in_sizes.define(ir::kOverlap, 0);
  const model::Interface interface(ports);
  for (size_t i = 0; i < ports.size(); ++i) {
    const ir::Argument& argument = graph.arguments[i];
    std::vector<Expr> shape;
    for (int axis = 0; axis < ports[i].extents.size(); ++axis) {
      const bool is_integer = argument.kind == ir::Argument::Kind::Integer;
      const sym::Symbol symbol = is_integer ? argument.integer() : argument.extent(axis);
      declare_extent(symbol, ports[i].extents[axis], interface.parameters[i].sizes[axis]);
      shape.push_back(in_sizes(symbol));
    }
    if (argument.kind != ir::Argument::Kind::Tensor) continue;
    const std::vector<Expr> strides = model::strides_in_order(shape, ports[i].order);
    for (int axis = 0; axis < argument.rank; ++axis)
      in_sizes.define(argument.stride(axis), strides[axis]);
    in_sizes.define(argument.misalignment(), 0);
  }
  graph.requirements.insert(graph.requirements.begin(), declared.begin(), declared.end());
}

void Domain::require(const ir::Requirement& requirement) {
  ir::Requirement own{in_sizes(requirement.cond), requirement.message};
  if (decide(own.cond, box) == true ||
      std::ranges::count(requirements, own.cond, &ir::Requirement::cond) > 0) {
    return;
  }
  for (const Expr& value : requirement.values) own.values.push_back(in_sizes(value));
  requirements.push_back(std::move(own));
}

void Domain::require_possible_shapes() {
  std::unordered_set<uint64_t> seen;
  for (const ir::Node& node : graph.nodes) {
    for (const Expr& extent : node.shape) {
      if (seen.insert(extent.hash()).second)
        require({sym::at_most(0, extent), "a tensor cannot have the extent {}.", {extent}});
    }
  }
  // Among element counts that differ by a constant factor, only the largest needs checking.
  std::map<uint64_t, Expr> largest;
  for (const ir::Node& node : graph.nodes) {
    const Expr elements = in_sizes(sym::product(node.shape));
    if (elements.is_constant()) continue;
    const int64_t factor = elements.terms()[0].coefficient;
    const Expr unit = sym::divide_exactly(elements, factor).value_or(elements);
    Expr& known = largest.try_emplace(unit.hash(), elements).first->second;
    if (known.terms()[0].coefficient < factor) known = elements;
  }
  for (const auto& [_, elements] : largest) {
    const sym::Cond fits = sym::at_most(elements, kMostElements);
    if (decide(fits, box) != true)
      requirements.push_back({fits, "a tensor would be too large for any memory."});
  }
}

std::vector<int64_t> Domain::hints_at(const Point& point) const {
  std::vector<int64_t> hints(graph.symbol_count);
  for (int id = 0; id < graph.symbol_count; ++id)
    hints[id] = value_at(in_sizes(sym::Symbol{sym::Symbol::Kind::Size, id}), point);
  return hints;
}

std::optional<std::string> Domain::refusal_at(const Point& point) const {
  for (const auto& [cond, message, values] : requirements) {
    if (holds_at(cond, point)) continue;
    std::vector<std::string> shown;
    shown.reserve(values.size());
    for (const Expr& value : values) shown.push_back(to_string(value_at(value, point)));
    return fill(message, shown);
  }
  return std::nullopt;
}

std::string Domain::describe(const Point& point) const {
  return sizes.empty() ? "its fixed sizes" : model::describe(sizes, point);
}

}  // namespace fusile::exporter
