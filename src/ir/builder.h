// Builds the primitives of a graph: checks types, infers shapes and records what calls must meet.
// There is no type promotion here; that belongs to the front ends.
#pragma once

#include <map>

#include "ir/graph.h"
#include "support/error.h"

namespace fusile::ir {

struct TensorType {
  DType dtype;
  Shape shape;
  std::vector<Expr> strides;
};

class Builder {
 public:
  /// Adding may move nodes: do not hold the reference across it.
  const Node& operator[](Value value) const;
  const Graph& graph() const { return graph_; }
  Shape shape(Value value) const { return (*this)[value].shape; }
  DType dtype(Value value) const { return (*this)[value].dtype; }
  int rank(Value value) const { return (*this)[value].rank(); }

  /// Nodes made from now on carry `origin`, and errors and requirements start with `name`.
  void set_context(int origin, std::string name);
  const std::string& context() const { return *context_; }
  /// See Graph::deterministic.
  void make_deterministic() { graph_.deterministic = true; }
  template <class... Args>
  Error error(std::string_view pattern, const Args&... args) const {
    return Error("{}", in_context(fusile::format(pattern, args...)));
  }
  /// Checks an axis number, which may be negative to count from the end, and returns it counted
  /// from the start.
  int axis_among(int rank, int dim) const;
  /// The same for a set of axes, whose order is kept.
  std::vector<int> axes_among(int rank, const std::vector<int>& dims) const;

  // Arguments, in the order of a call.

  /// An extent that is not given becomes the argument's own symbol. One that is given becomes a
  /// requirement.
  Value input(DType dtype, const std::vector<std::optional<Expr>>& shape);
  Expr integer_input();
  /// A 0-d float64.
  Value real_input();
  /// The stride of an input, in elements, for requirements.
  Expr stride(Value input, int dim) const;

  /// Weights are passed separately from the arguments, and are numbered separately.
  Value weight(DType dtype, std::vector<int64_t> shape, std::vector<int64_t> strides);

  /// Raises now if `cond` is false whatever the sizes. Write an equality of extents as
  /// `sym::equal(a, b)`, so that they share a symbol.
  void require(const sym::Cond& cond, const std::string& message, std::vector<Expr> values = {});
  /// Asks for a size to be compiled in while it is small. Meant for sizes that take few values and
  /// strongly affect the code, such as a filter's.
  void pin(const Expr& size) {
    if (!size.is_constant()) graph_.pinned.push_back(size);
  }
  void require_extents(const Shape& shape);

  // Primitives. See ir::Kind.

  Value constant(Literal literal);
  /// `value` may use `axis(i)`.
  Value index(Shape shape, Expr value);
  /// Operands are broadcast as in NumPy, but only along extents that are the constant 1; other
  /// extents are required to be equal. Narrow floats are cast to float32 and the result back, so
  /// cast, bitcast and where are the only Maps on them. On bools, add and max become bit_or, mul
  /// and min become bit_and, and lt and le go through int8.
  Value map(Op op, std::vector<Value> operands);
  Value cast(Value value, DType to);
  Value bitcast(Value value, DType to);
  /// Returns `value`, with a run-time check: a call that uses an element where the bool `holds` is
  /// false raises `message`.
  Value checked(Value value, Value holds, const std::string& message);
  /// The shape that `shapes` broadcast to, as in `map`.
  Shape common_shape(const std::vector<Shape>& shapes);
  /// `value` with exactly this shape: it gains leading axes, and its extents of 1 are broadcast.
  Value broadcast(Value value, const Shape& shape);
  /// Requires equal element counts. One extent may be the constant -1.
  Value reshape(Value value, Shape shape);
  /// The caller must ensure that `index` stays inside the source. `tensors` are cast to int64 and
  /// broadcast to `shape`; their elements are checked at run time.
  Value view(Value source, Shape shape, std::vector<Expr> index,
             const std::vector<Value>& tensors = {}, bool wraps = false);
  Value concat(std::vector<Value> pieces, int dim);
  /// The result has the operand's type. Reduce, Scan and combining Scatter nodes only ever have
  /// types of 32 or 64 bits: narrower ones are cast to float32 or int32 and back.
  Value reduce(Op combiner, Value value, std::vector<int> dims);
  Value scan(Op combiner, Value value, int dim);
  /// `index` is over the axes of `updates`, to whose shape `tensors` are broadcast. Two updates may
  /// write the same element only if they differ solely along axes that `index` does not mention.
  /// Without a combiner the last such update wins on the CPU, and any one of them on a GPU unless
  /// the graph is deterministic. As for `view`, the caller must keep `index` inside `base`.
  Value scatter(Value base, Value updates, std::vector<Expr> index,
                const std::vector<Value>& tensors = {}, std::optional<Op> combiner = std::nullopt,
                bool wraps = false);
  /// Operands of rank 2 or more, whose batch axes broadcast as in `map`. They have one float type,
  /// or are both 8-bit floats or both 8-bit integers. The result has their `sum_type`.
  Value matmul(Value a, Value b, bool tf32 = false);
  /// Over `dims`, of operands of one type that broadcast as in `map`. Narrow floats are multiplied
  /// and summed in float32, which is then the result's type.
  Value sum_of_products(Value a, Value b, std::vector<int> dims, bool tf32 = false);
  Value copy(Value value, std::vector<Expr> strides = {}, bool boundary = false);
  /// A library call, which must not write to its operands and whose results must not alias them.
  /// Calls run in the order they were made, used or not. An operand arrives as a strided view of
  /// whatever holds it; pass it through `copy` to prescribe its strides, which costs nothing if it
  /// has them already.
  std::vector<Value> call(int callee, std::vector<Value> operands, std::vector<Expr> sizes,
                          const std::vector<TensorType>& results);

  /// Offers `own` as an alternative to the `results` of a call, which nothing may have used yet.
  /// See ir::Alternative.
  void offer(const std::vector<Value>& results, std::vector<Value> own, int kind,
             bool prefers_library);

  // What a call gives back.

  /// Row-major if `strides` is empty.
  void output(Value value, std::vector<Expr> strides = {});
  void output_size(Expr size);
  /// `value` has the input's type and shape. A Scatter into the input, or a chain of them, writes
  /// only what changes.
  void update(Value input, Value value);

 private:
  Value add(Node node);
  Expr shortened(const Expr& extent);
  std::string in_context(const std::string& message) const;
  Argument& add_argument(Argument::Kind kind, DType dtype, int rank, int symbols);
  int argument_of(Value input) const;
  void require_same_extent(const Shape& a, const Shape& b, int from_end, std::string_view remedy);
  void check_index(const std::vector<Expr>& index, int axes, int tensors) const;
  std::vector<Expr> checked_strides(const Shape& shape, std::vector<Expr> strides) const;
  void add_index_tensors(Node& node, const Shape& shape, const std::vector<Value>& tensors);
  Value stretch(Value value, const Shape& shape);
  Value add_map(Op op, DType result, std::vector<Value> operands);
  Value accumulate(Node node, Op combiner);

  Graph graph_;
  std::map<uint64_t, size_t> definitions_;  // their positions, by the hash of their value
  int origin_ = -1;
  Text context_ = std::make_shared<std::string>();
};

}  // namespace fusile::ir
