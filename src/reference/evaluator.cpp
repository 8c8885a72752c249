// Fetching, elementwise nodes and library calls.
#include "reference/evaluator.h"

#include "reference/products.h"
#include "support/error.h"

namespace fusile::reference {

using ir::Kind;
using ir::Node;
using ir::Value;

Evaluator::Evaluator(const ir::Graph& graph, std::span<const runtime::Argument> arguments,
                     std::span<const runtime::Callee> callees)
    : graph_(graph),
      arguments_(arguments),
      callees_(callees),
      symbols_(Symbols::checked(graph, arguments)),
      nodes_(graph.nodes.size()),
      feeds_weights_(sources_of_weights(graph)) {
  for (Value value = 0; value < graph.size(); ++value) {
    nodes_[value].shape = symbols_.numbers(graph[value].shape);
    for (const ir::Expr& entry : graph[value].index) {
      std::optional<IndexFormula>& formula = nodes_[value].index.emplace_back();
      const auto symbol = entry.symbol();
      if (!symbol || symbol->kind != sym::Symbol::Kind::Data) formula.emplace(entry, symbols_);
    }
  }
}

void Evaluator::spend(int64_t work) {
  work_ += work;
  if (work_ > limit_) throw OverLimit{};
}

Elements Evaluator::fetch(Value value, Offsets offsets) {
  if (offsets.empty()) return {};
  if (std::ssize(offsets) <= kBatch) return fetch_batch(value, offsets);
  Elements elements;
  elements.reserve(offsets.size());
  for (size_t first = 0; first < offsets.size(); first += kBatch) {
    const size_t count = std::min<size_t>(kBatch, offsets.size() - first);
    const Elements batch = fetch_batch(value, offsets.subspan(first, count));
    elements.insert(elements.end(), batch.begin(), batch.end());
  }
  return elements;
}

Elements Evaluator::fetch_batch(Value value, Offsets offsets) {
  spend(std::ssize(offsets));
  Cache& cache = nodes_[value].cache;
  if (cache.capacity() == 0) return compute(value, offsets);

  Elements elements(offsets.size());
  std::vector<std::pair<int64_t, size_t>> misses;  // each offset, and its index in `offsets`
  misses.reserve(offsets.size());
  for (size_t i = 0; i < offsets.size(); ++i) {
    if (const Element* found = cache.find(offsets[i])) {
      elements[i] = *found;
    } else {
      misses.emplace_back(offsets[i], i);
    }
  }
  if (misses.empty()) return elements;

  if (!std::ranges::is_sorted(misses)) std::ranges::sort(misses);
  Integers wanted;
  wanted.reserve(misses.size());
  for (const auto& [offset, i] : misses) {
    if (wanted.empty() || wanted.back() != offset) wanted.push_back(offset);
  }
  const Elements computed = compute(value, wanted);
  for (size_t next = 0; const auto& [offset, i] : misses) {
    next += wanted[next] != offset ? 1 : 0;
    cache.keep(offset, elements[i] = computed[next]);
  }
  return elements;
}

Elements Evaluator::compute(Value value, Offsets offsets) {
  const Node& node = graph_[value];
  switch (node.kind) {
    case Kind::Input:
      return load(std::get<runtime::Tensor>(arguments_[node.slot]), offsets);
    case Kind::Weight:  // They follow the arguments.
      return load(std::get<runtime::Tensor>(arguments_[graph_.arguments.size() + node.slot]),
                  offsets);
    case Kind::Scalar: {
      const runtime::Argument& given = arguments_[node.slot];
      const auto* integer = std::get_if<int64_t>(&given);
      const double real = integer ? static_cast<double>(*integer) : std::get<double>(given);
      return Elements(offsets.size(), {ir::Literal::of(node.dtype, real)});
    }
    case Kind::Constant:
      return Elements(offsets.size(), {node.literal});
    case Kind::Index:
      return index(value, offsets);
    case Kind::Reshape:
    case Kind::Copy:
      return fetch(node.operands[0], offsets);
    case Kind::Map:
      return map(value, offsets);
    case Kind::Check:
      return check(value, offsets);
    case Kind::View:
      return view(value, offsets);
    case Kind::Concat:
      return concat(value, offsets);
    case Kind::Reduce:
      return reduce(value, offsets);
    case Kind::Scan:
      return scan(value, offsets);
    case Kind::Scatter:
      return scatter(value, offsets);
    case Kind::Contract:
    case Kind::Fold:
      throw InternalError("only the compiler's own graphs have contractions");
    case Kind::Matmul:
      return matmul(value, offsets);
    case Kind::Result:
      return result(value, offsets);
    case Kind::Call:
      break;
  }
  throw InternalError("a call has no elements of its own");
}

Elements Evaluator::map(Value value, Offsets offsets) {
  const Node& node = graph_[value];
  const size_t arity = node.operands.size();
  const bool may_add_a_mask =
      node.op == ir::Op::Add && is_float(node.dtype) && feeds_weights_[value];
  std::array<Elements, 3> operands;
  for (size_t j = 0; j < arity; ++j) operands[j] = fetch(node.operands[j], offsets);
  for (size_t i = 0; i < offsets.size(); ++i) {
    std::array<Element, 3> x;
    for (size_t j = 0; j < arity; ++j) x[j] = operands[j][i];
    operands[0][i] = reference::apply(*node.op, node.dtype, {x.data(), arity});
    if (may_add_a_mask) allow_for_masks(operands[0][i], {x.data(), arity});
  }
  return std::move(operands[0]);
}

Elements Evaluator::check(Value value, Offsets offsets) {
  const Node& node = graph_[value];
  Elements elements = fetch(node.operands[0], offsets);
  for (const Element& element : elements) {
    if (element.value.bits == 0 && !element.is_unknown()) throw Error("{}", *node.context);
  }
  return elements;
}

Stored Evaluator::memory_for(Value value) const {
  const Node& node = graph_[value];
  return {node.dtype, shape(value),
          node.strides.empty() ? row_major_strides(shape(value)) : symbols_.numbers(node.strides)};
}

void Evaluator::call(Value value) {
  const Node& node = graph_[value];
  std::optional<std::vector<Stored>>& known = nodes_[value].results;
  if (known) return;
  if (node.slot < 0 || node.slot >= std::ssize(callees_))
    throw Error("the graph calls library function {}, but was given {}.", node.slot,
                callees_.size());

  std::vector<Stored> given, made;
  std::vector<runtime::Tensor> operands, results;
  for (const Value operand : node.operands) {
    operands.push_back(given.emplace_back(memory_for(operand)).tensor());
    const int64_t count = count_of(shape(operand));
    for (int64_t first = 0; first < count; first += kBatch) {
      const Integers offsets = consecutive(first, std::min(kBatch, count - first));
      const Elements elements = fetch(operand, offsets);
      // If an operand has slack, nothing is known about the library's results.
      if (std::ranges::any_of(elements, [](const Element& e) { return e.slack != 0; })) {
        known.emplace();
        return;
      }
      store(operands.back(), offsets, elements);
    }
  }
  // The builder puts a call's results right after it.
  for (Value next = value + 1; next < graph_.size() && graph_[next].kind == Kind::Result; ++next)
    results.push_back(made.emplace_back(memory_for(next)).tensor());
  callees_[node.slot](operands, symbols_.numbers(node.index), results, nullptr);
  for (Stored& stored : made) stored.allow_for_library();
  known = std::move(made);
}

Elements Evaluator::result(Value value, Offsets offsets) {
  const Node& node = graph_[value];
  call(node.operands[0]);
  const std::vector<Stored>& results = *nodes_[node.operands[0]].results;
  if (results.empty()) return Elements(offsets.size(), {{node.dtype}, kUnknown});
  return results[node.slot].read(offsets);
}

}  // namespace fusile::reference
