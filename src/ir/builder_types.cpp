// The primitives that compute, and their type rules.
#include <algorithm>

#include "ir/builder.h"
#include "support/float_mode.h"

namespace fusile::ir {
namespace {

struct DomainRule {
  bool holds;
  std::string_view wanted;
};

DomainRule check_domain(Domain domain, DType type) {
  switch (domain) {
    case Domain::Any:
      return {true, ""};
    case Domain::Number:
      return {type != DType::Bool, "integers or floats"};
    case Domain::Float:
      return {is_float(type), "floats"};
    case Domain::Integer:
      return {is_integer(type), "integers"};
    case Domain::Bits:
      return {!is_float(type), "integers or bools"};
    case Domain::Int32:
      return {type == DType::I32, "int32"};
  }
  throw InternalError("unknown domain");
}

Op on_bools(Op op) {
  if (op == Op::Add || op == Op::Max) return Op::BitOr;
  if (op == Op::Mul || op == Op::Min) return Op::BitAnd;
  return op;
}

/// The type that `op` works in on operands of this type.
DType working_type(Op op, DType type) {
  if (op == Op::Where) return type;
  if (type == DType::Bool && (op == Op::Lt || op == Op::Le)) return DType::I8;
  return arithmetic_type(type);
}

/// The next float32 would round back to `from`, so a narrow float steps its own bit pattern
/// instead.
Value narrow_nextafter(Builder& b, Value from, Value to) {
  const DType type = b.dtype(from), word = bytes(type) == 1 ? DType::I8 : DType::I16;
  const auto integer = [&](int64_t n) { return b.constant(Literal::of_integer(word, n)); };
  const auto where = [&](Value c, Value x, Value y) { return b.map(Op::Where, {c, x, y}); };
  const Value zero = b.constant(Literal::of(type, 0));
  const Value rises = b.map(Op::Lt, {from, to});
  const Value grows = b.map(Op::Eq, {rises, b.map(Op::Lt, {zero, from})});
  const Value step = where(grows, integer(1), integer(-1));
  const Value smallest = where(rises, integer(1), integer((1 << (8 * bytes(word) - 1)) + 1));
  const Value next =
      where(b.map(Op::Eq, {from, zero}), smallest, b.map(Op::Add, {b.bitcast(from, word), step}));
  const Value differ = b.map(Op::BitOr, {rises, b.map(Op::Lt, {to, from})});
  return where(differ, b.bitcast(next, type), where(b.map(Op::Eq, {from, from}), to, from));
}

}  // namespace

Value Builder::constant(Literal literal) {
  return add({.kind = Kind::Constant, .dtype = literal.dtype, .literal = literal});
}

Value Builder::add_map(Op op, DType result, std::vector<Value> operands) {
  std::vector<Shape> shapes;
  for (const Value operand : operands) shapes.push_back(shape(operand));
  const Shape common = common_shape(shapes);
  for (Value& operand : operands) operand = stretch(operand, common);
  return add({.kind = Kind::Map, .dtype = result, .shape = common, .operands = operands, .op = op});
}

Value Builder::cast(Value value, DType to) {
  if (dtype(value) == to) return value;
  if (graph_[value].kind != Kind::Constant) return add_map(Op::Cast, to, {value});
  const FloatMode exact;
  return constant(graph_[value].literal.cast(to));
}

Value Builder::bitcast(Value value, DType to) {
  const DType from = dtype(value);
  if (from == to) return value;
  if (bytes(from) != bytes(to) || from == DType::Bool || to == DType::Bool)
    throw error("cannot reinterpret {} as {}. Name a number type of the same width.", from, to);
  return add_map(Op::Bitcast, to, {value});
}

// Selecting by the outcome of the check makes every use of the value depend on it.
Value Builder::checked(Value value, Value holds, const std::string& message) {
  const Value passed = add({.kind = Kind::Check,
                            .dtype = DType::I32,
                            .shape = shape(holds),
                            .operands = {cast(holds, DType::I32)},
                            .context = std::make_shared<std::string>(in_context(message))});
  return map(Op::Where, {cast(passed, DType::Bool), value, constant({dtype(value), 0})});
}

Value Builder::map(Op op, std::vector<Value> operands) {
  if (info(op).yields == Yields::Given) throw error("{} needs a type. Call it by name.", op);
  if (std::ssize(operands) != info(op).arity)
    throw error("{} takes {} operands, but got {}.", op, info(op).arity, operands.size());
  if (op == Op::Where && dtype(operands[0]) != DType::Bool)
    throw error("the condition is {}, not bool. Compare or cast it.", dtype(operands[0]));

  const std::span<Value> typed = std::span(operands).subspan(op == Op::Where ? 1 : 0);
  const DType type = dtype(typed[0]);
  if (type == DType::Bool) op = on_bools(op);
  const DType working = working_type(op, type);
  if (const DomainRule rule = check_domain(info(op).domain, working); !rule.holds)
    throw error("{} takes {}, but got {}. Cast its operands.", op, rule.wanted, type);
  for (const Value operand : typed) {
    if (dtype(operand) != type)
      throw error("{} got both {} and {}. Cast its operands to one type.", op, type,
                  dtype(operand));
  }
  if (op == Op::Nextafter && is_narrow_float(type))
    return narrow_nextafter(*this, operands[0], operands[1]);

  for (Value& operand : typed) operand = cast(operand, working);
  if (info(op).yields == Yields::Bool) return add_map(op, DType::Bool, std::move(operands));
  return cast(add_map(op, working, std::move(operands)), type);
}

/// Adds a node that combines the elements of its operands, in a type of 32 bits or more.
Value Builder::accumulate(Node node, Op combiner) {
  if (combiner != Op::Add && combiner != Op::Mul && combiner != Op::Min && combiner != Op::Max)
    throw error("cannot combine elements by {}. Use add, mul, min or max.", combiner);
  const DType type = node.dtype;
  if (type == DType::Bool) combiner = on_bools(combiner) == Op::BitOr ? Op::Max : Op::Min;
  const DType wide = bytes(type) >= 4 ? type : is_float(type) ? DType::F32 : DType::I32;
  const bool may_be_empty = node.kind == Kind::Reduce;
  for (int i = 0; i < (node.kind == Kind::Scatter ? 2 : 1); ++i)
    node.operands[i] = cast(node.operands[i], wide);
  node.dtype = wide;
  node.op = combiner;
  Value result = add(std::move(node));
  // An empty min or max must give the narrow integer's own limit, and casting int32's limit does
  // not give that.
  if (may_be_empty && wide != type && !is_float(type) &&
      (combiner == Op::Min || combiner == Op::Max))
    result = map(combiner, {result, constant(identity(combiner, type).cast(wide))});
  return cast(result, type);
}

Value Builder::reduce(Op combiner, Value value, std::vector<int> dims) {
  if (dims.empty()) return value;
  dims = axes_among(rank(value), dims);
  std::sort(dims.begin(), dims.end());
  Shape kept = shape(value);
  for (size_t i = dims.size(); i-- > 0;) kept.erase(kept.begin() + dims[i]);
  return accumulate({.kind = Kind::Reduce,
                     .dtype = dtype(value),
                     .shape = kept,
                     .operands = {value},
                     .dims = dims},
                    combiner);
}

Value Builder::sum_of_products(Value a, Value b, std::vector<int> dims, bool tf32) {
  if (dtype(a) != dtype(b))
    throw error("cannot multiply {} by {}. Cast both to one type.", dtype(a), dtype(b));
  const DType type = arithmetic_type(dtype(a));
  const Value terms = map(Op::Mul, {cast(a, type), cast(b, type)});
  const Value sum = reduce(Op::Add, terms, std::move(dims));
  if (graph_[sum].kind == Kind::Reduce) graph_.nodes[sum].tf32 = tf32 && dtype(a) == DType::F32;
  return sum;
}

Value Builder::scan(Op combiner, Value value, int dim) {
  return accumulate({.kind = Kind::Scan,
                     .dtype = dtype(value),
                     .shape = shape(value),
                     .operands = {value},
                     .dims = {axis_among(rank(value), dim)}},
                    combiner);
}

}  // namespace fusile::ir
