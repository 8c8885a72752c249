#include "pickling.h"

#include <nanobind/stl/string.h>

namespace fusile::python {
namespace {

namespace nb = nanobind;
using sym::Expr;

template <class T, class Plain>
concept MaybeConst = std::same_as<std::remove_const_t<T>, Plain>;

// Naming every field makes a new one an error here, until it is added.
#define FUSILE_FIELDS(Type, ...)          \
  auto fields(MaybeConst<Type> auto& x) { \
    auto& [__VA_ARGS__] = x;              \
    return std::tie(__VA_ARGS__);         \
  }
FUSILE_FIELDS(sym::Symbol, kind, id)
FUSILE_FIELDS(sym::Term, coefficient, factors)
FUSILE_FIELDS(sym::Cond, expr, relation)
FUSILE_FIELDS(sym::Definition, symbol, value)
FUSILE_FIELDS(ir::Literal, dtype, bits)
FUSILE_FIELDS(ir::Node, kind, dtype, shape, operands, op, dims, index, strides, literal, slot,
              wraps, boundary, tf32, streamed, frozen, origin, context)
FUSILE_FIELDS(ir::Argument, kind, dtype, rank, first_symbol, value)
FUSILE_FIELDS(ir::Weight, dtype, shape, strides)
FUSILE_FIELDS(ir::Requirement, cond, message, values)
FUSILE_FIELDS(ir::Alternative, call, own, kind, prefers_library)
FUSILE_FIELDS(ir::Output, value, strides)
FUSILE_FIELDS(ir::Update, argument, value)
FUSILE_FIELDS(ir::Graph, nodes, arguments, weights, definitions, requirements, pinned, alternatives,
              outputs, updates, size_outputs, symbol_count, deterministic)
#undef FUSILE_FIELDS

template <class T>
concept List = std::same_as<T, std::vector<typename T::value_type>>;
template <class T>
concept Optional = std::same_as<T, std::optional<typename T::value_type>>;

// An expression is its constant, or a list of terms. A term's factor is a symbol, or an operation.
template <class T>
nb::object written(const T& x) {
  if constexpr (std::is_enum_v<T>) {
    return nb::int_(static_cast<int>(x));
  } else if constexpr (std::is_arithmetic_v<T> || std::same_as<T, std::string>) {
    return nb::cast(x);
  } else if constexpr (Optional<T> || std::same_as<T, ir::Text>) {
    return x ? written(*x) : nb::none();
  } else if constexpr (List<T>) {
    nb::list list;
    for (const auto& element : x) list.append(written(element));
    return list;
  } else if constexpr (std::same_as<T, Expr>) {
    if (x.is_constant()) return written(x.constant_part());
    std::vector<sym::Term> terms(x.terms().begin(), x.terms().end());
    terms.push_back({x.constant_part(), {}});
    return written(terms);
  } else if constexpr (std::same_as<T, sym::Atom>) {
    if (x->kind == sym::AtomNode::Kind::Symbol) return written(x->symbol);
    return nb::make_tuple(written(x->kind), written(x->a), written(x->b));
  } else {
    const auto each = [](const auto&... field) { return nb::make_tuple(written(field)...); };
    return std::apply(each, fields(x));
  }
}

Expr read_expr(nb::handle plain);

template <class T>
void read(nb::handle plain, T& x) {
  if constexpr (std::is_enum_v<T>) {
    x = static_cast<T>(nb::cast<int>(plain));
  } else if constexpr (std::is_arithmetic_v<T> || std::same_as<T, std::string>) {
    x = nb::cast<T>(plain);
  } else if constexpr (std::same_as<T, ir::Text>) {
    if (!plain.is_none()) x = std::make_shared<std::string>(nb::cast<std::string>(plain));
  } else if constexpr (Optional<T>) {
    if (!plain.is_none()) read(plain, x.emplace());
  } else if constexpr (List<T>) {
    for (const nb::handle element : plain) read(element, x.emplace_back());
  } else if constexpr (std::same_as<T, Expr>) {
    x = read_expr(plain);
  } else {
    size_t position = 0;
    std::apply([&](auto&... field) { (read(plain[position++], field), ...); }, fields(x));
  }
}

Expr read_factor(nb::handle plain) {
  if (nb::len(plain) == 2) {
    sym::Symbol symbol;
    read(plain, symbol);
    return symbol;
  }
  const auto kind = static_cast<sym::AtomNode::Kind>(nb::cast<int>(plain[0]));
  return sym::apply(kind, read_expr(plain[1]), read_expr(plain[2]));
}

Expr read_expr(nb::handle plain) {
  if (nb::isinstance<nb::int_>(plain)) return nb::cast<int64_t>(plain);
  Expr sum;
  for (const nb::handle term : plain) {
    Expr product = nb::cast<int64_t>(term[0]);
    for (const nb::handle factor : nb::object(term[1])) product = product * read_factor(factor);
    sum = sum + product;
  }
  return sum;
}

}  // namespace

nb::object to_plain(const ir::Graph& graph) { return written(graph); }

ir::Graph graph_from_plain(nb::handle plain) {
  ir::Graph graph;
  read(plain, graph);
  return graph;
}

}  // namespace fusile::python
