// The builder's bookkeeping: arguments, requirements, results and library calls.
#include "ir/builder.h"

#include <algorithm>

#include "ir/layout.h"

namespace fusile::ir {

const Node& Builder::operator[](Value value) const {
  if (value < 0 || value >= graph_.size() || graph_[value].kind == Kind::Call)
    throw error("value {} is not in this graph. Use values where they were made.", value);
  return graph_[value];
}

void Builder::set_context(int origin, std::string name) {
  origin_ = origin;
  context_ = std::make_shared<std::string>(std::move(name));
}

std::string Builder::in_context(const std::string& message) const {
  // The name is prefixed to requirements' format patterns, so a `{}` in it must not consume one of
  // their values.
  std::string name = *context_;
  for (size_t at; (at = name.find("{}")) != std::string::npos;) name.insert(at + 1, " ");
  return name.empty() ? message : name + ": " + message;
}

int Builder::axis_among(int rank, int dim) const {
  if (rank == 0) throw error("there is no axis {} in a tensor of rank 0. Add an axis first.", dim);
  if (dim < -rank || dim >= rank)
    throw error("there is no axis {} at rank {}. Name one from {} to {}.", dim, rank, -rank,
                rank - 1);
  return dim < 0 ? dim + rank : dim;
}

std::vector<int> Builder::axes_among(int rank, const std::vector<int>& dims) const {
  std::vector<int> axes;
  for (const int dim : dims) {
    const int found = axis_among(rank, dim);
    if (std::count(axes.begin(), axes.end(), found) > 0)
      throw error("axis {} is repeated in {}. Name each axis once.", found, dims);
    axes.push_back(found);
  }
  return axes;
}

Value Builder::add(Node node) {
  if (node.rank() > kMaxRank)
    throw error("rank {} is above the limit of {}. Merge some axes.", node.rank(), kMaxRank);
  if (graph_.size() >= kMaxNodes)
    throw error("the graph has reached the limit of {} nodes. Split the program.", kMaxNodes);
  node.origin = origin_;
  if (!node.context) node.context = context_;
  for (Expr& extent : node.shape) extent = shortened(extent);
  return graph_.add(std::move(node));
}

// The extent of a slice mentions that of its operand several times, so a chain of slices would
// make formulas of exponential length.
Expr Builder::shortened(const Expr& extent) {
  if (extent.weight() <= sym::kLongFormula) return extent;
  std::vector<sym::Definition>& all = graph_.definitions;
  size_t& position = definitions_.try_emplace(extent.hash(), all.size()).first->second;
  if (position == all.size() || all[position].value != extent) {
    position = all.size();
    all.push_back({{sym::Symbol::Kind::Size, graph_.symbol_count++}, extent});
  }
  return all[position].symbol;
}

Argument& Builder::add_argument(Argument::Kind kind, DType dtype, int rank, int symbols) {
  graph_.arguments.push_back({kind, dtype, rank, graph_.symbol_count});
  graph_.symbol_count += symbols;
  return graph_.arguments.back();
}

Value Builder::input(DType dtype, const std::vector<std::optional<Expr>>& shape) {
  const int rank = static_cast<int>(shape.size());
  const int slot = static_cast<int>(graph_.arguments.size());
  const Argument next{Argument::Kind::Tensor, dtype, rank, graph_.symbol_count};
  Node node{.kind = Kind::Input, .dtype = dtype, .slot = slot};
  for (int dim = 0; dim < rank; ++dim) {
    node.shape.push_back(shape[dim].value_or(next.extent(dim)));
    if (node.shape.back().is_constant()) require_extents({node.shape.back()});
  }
  const Value value = add(std::move(node));
  add_argument(next.kind, dtype, rank, 2 * rank + 1).value = value;
  for (int dim = 0; dim < rank; ++dim) {
    if (!shape[dim]) continue;
    require(sym::equal(next.extent(dim), *shape[dim]),
            format("axis {} of input {} has extent ", dim, slot) +
                "{}, but was declared with {}. Pass that extent, or declare the axis as dynamic.",
            {next.extent(dim), *shape[dim]});
  }
  return value;
}

Value Builder::weight(DType dtype, std::vector<int64_t> shape, std::vector<int64_t> strides) {
  if (shape.size() != strides.size() ||
      std::ranges::any_of(strides, [](auto s) { return s < 0; })) {
    throw error("a weight has shape {} and strides {}. Give each axis a stride of 0 or more.",
                shape, strides);
  }
  require_extents({shape.begin(), shape.end()});
  const Value value = add({.kind = Kind::Weight,
                           .dtype = dtype,
                           .shape = {shape.begin(), shape.end()},
                           .strides = {strides.begin(), strides.end()},
                           .slot = static_cast<int>(graph_.weights.size())});
  graph_.weights.push_back({dtype, std::move(shape), std::move(strides)});
  return value;
}

Expr Builder::integer_input() {
  return add_argument(Argument::Kind::Integer, DType::I64, 0, 1).integer();
}

Value Builder::real_input() {
  const int slot = static_cast<int>(graph_.arguments.size());
  const Value value = add({.kind = Kind::Scalar, .dtype = DType::F64, .slot = slot});
  return add_argument(Argument::Kind::Real, DType::F64, 0, 0).value = value;
}

int Builder::argument_of(Value input) const {
  if ((*this)[input].kind != Kind::Input)
    throw error("expected one of the input tensors, but got a computed value.");
  return graph_[input].slot;
}

Expr Builder::stride(Value input, int dim) const {
  return graph_.arguments[argument_of(input)].stride(axis_among(rank(input), dim));
}

void Builder::require(const sym::Cond& cond, const std::string& message, std::vector<Expr> values) {
  if (const auto known = cond.expr.constant()) {
    if (cond.holds_at(*known)) return;
    std::vector<std::string> shown;
    for (const Expr& value : values) shown.push_back(to_string(value));
    throw error("{}", fill(message, shown));
  }
  if (cond.expr.varies()) throw error("a size cannot depend on a position: {}.", cond);
  graph_.requirements.push_back({cond, in_context(message), std::move(values)});
}

void Builder::require_extents(const Shape& shape) {
  for (const Expr& extent : shape)
    require(sym::at_most(0, extent), "an extent of {} is negative. Give 0 or more.", {extent});
}

std::vector<Expr> Builder::checked_strides(const Shape& shape, std::vector<Expr> strides) const {
  if (strides.empty()) return dense_strides(shape);
  if (strides.size() != shape.size())
    throw error("got {} strides for rank {}. Give one for each axis.", strides.size(),
                shape.size());
  return strides;
}

Value Builder::copy(Value value, std::vector<Expr> strides, bool boundary) {
  if (!strides.empty()) strides = checked_strides(shape(value), std::move(strides));
  return add({.kind = Kind::Copy,
              .dtype = dtype(value),
              .shape = shape(value),
              .operands = {value},
              .strides = std::move(strides),
              .boundary = boundary});
}

std::vector<Value> Builder::call(int callee, std::vector<Value> operands, std::vector<Expr> sizes,
                                 const std::vector<TensorType>& results) {
  for (const Value operand : operands) (void)(*this)[operand];
  check_index(sizes, 0, 0);
  const Value call = add({.kind = Kind::Call,
                          .operands = std::move(operands),
                          .index = std::move(sizes),
                          .slot = callee});
  std::vector<Value> values;
  for (const TensorType& result : results) {
    values.push_back(add({.kind = Kind::Result,
                          .dtype = result.dtype,
                          .shape = result.shape,
                          .operands = {call},
                          .strides = checked_strides(result.shape, result.strides),
                          .slot = static_cast<int>(values.size())}));
  }
  return values;
}

void Builder::offer(const std::vector<Value>& results, std::vector<Value> own, int kind,
                    bool prefers_library) {
  bool fits = !results.empty() && results.size() == own.size();
  for (int i = 0; fits && i < results.size(); ++i) {
    const Node& result = (*this)[results[i]];
    fits = result.kind == Kind::Result && results[i] == results[0] + i && result.slot == i &&
           own[i] < results[0] - 1 && dtype(own[i]) == result.dtype &&
           rank(own[i]) == result.rank();
  }
  if (!fits) throw error("each result of the call needs an earlier value of its type and shape.");
  graph_.alternatives.push_back({results[0] - 1, std::move(own), kind, prefers_library});
}

void Builder::output(Value value, std::vector<Expr> strides) {
  graph_.outputs.push_back({value, checked_strides(shape(value), std::move(strides))});
}

void Builder::output_size(Expr size) {
  check_index({size}, 0, 0);
  graph_.size_outputs.push_back(std::move(size));
}

void Builder::update(Value input, Value value) {
  const int argument = argument_of(input);
  if (dtype(value) != dtype(input) || rank(value) != rank(input))
    throw error(
        "cannot write {} of rank {} into input {}, which is {} of rank {}. Make them alike.",
        dtype(value), rank(value), argument, dtype(input), rank(input));
  for (const Update& earlier : graph_.updates) {
    if (earlier.argument == argument)
      throw error("input {} is written twice. Write only its final value.", argument);
  }
  for (int from_end = 1; from_end <= rank(input); ++from_end)
    require_same_extent(shape(value), shape(input), from_end,
                        "Write a value of the input's shape.");
  graph_.updates.push_back({argument, value});
}

}  // namespace fusile::ir
