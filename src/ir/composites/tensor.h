// A value with operators, so that composites read like their formulas.
//
// C++ evaluates the two sides of an operator in either order. Give each reduction a statement of
// its own, so that kernels do not depend on the compiler that built Fusile.
#pragma once

#include "ir/builder.h"

namespace fusile::ir {

struct Tensor {
  Tensor(Builder& builder, Value value) : b(&builder), value(value) {}

  DType dtype() const { return b->dtype(value); }
  Shape shape() const { return b->shape(value); }
  int rank() const { return b->rank(value); }

  Tensor to(DType type) const { return {*b, b->cast(value, type)}; }
  /// Cast to the type that its arithmetic is done in.
  Tensor wide() const { return to(arithmetic_type(dtype())); }
  /// The same, for ops that refuse integers.
  Tensor wide_float() const;
  /// Rounds a result to the type of `operand`.
  Value like(Value operand) const { return b->cast(value, b->dtype(operand)); }
  Tensor reshape(const Shape& shape) const { return {*b, b->reshape(value, shape)}; }

  /// A weight or the like, converted to this type. Floats do not mix with integers.
  Tensor parameter(Value other, std::string_view name) const;
  /// The product of the extents of `dims`, in this type.
  Tensor count(const std::vector<int>& dims) const;

  Builder* b;
  Value value;
};

/// A tensor, or a number that takes the type of the tensor beside it.
struct Operand {
  // NOLINTBEGIN(google-explicit-constructor)
  Operand(Tensor tensor) : tensor(tensor) {}
  Operand(double number) : number(number) {}
  // NOLINTEND(google-explicit-constructor)

  std::optional<Tensor> tensor;
  double number = 0;
};

/// At least one operand is a tensor.
Tensor map(Op op, const std::vector<Operand>& operands);
/// At least one of `x` and `y` is a tensor.
Tensor where(Tensor condition, const Operand& x, const Operand& y);
/// int64. `value` may use `axis(i)`.
inline Tensor positions(Builder& b, const Shape& shape, const Expr& value) {
  return {b, b.index(shape, value)};
}

inline Tensor operator-(Tensor x) { return map(Op::Neg, {x}); }
inline Tensor operator~(Tensor x) { return map(Op::BitNot, {x}); }
inline Tensor operator&(Tensor x, Tensor y) { return map(Op::BitAnd, {x, y}); }
inline Tensor operator|(Tensor x, Tensor y) { return map(Op::BitOr, {x, y}); }
inline Tensor operator^(Tensor x, Tensor y) { return map(Op::BitXor, {x, y}); }
inline Tensor operator+(const Operand& x, const Operand& y) { return map(Op::Add, {x, y}); }
inline Tensor operator-(const Operand& x, const Operand& y) { return map(Op::Sub, {x, y}); }
inline Tensor operator*(const Operand& x, const Operand& y) { return map(Op::Mul, {x, y}); }
inline Tensor operator/(const Operand& x, const Operand& y) { return map(Op::Div, {x, y}); }
inline Tensor operator<(const Operand& x, const Operand& y) { return map(Op::Lt, {x, y}); }
inline Tensor operator<=(const Operand& x, const Operand& y) { return map(Op::Le, {x, y}); }
inline Tensor eq(Tensor x, const Operand& y) { return map(Op::Eq, {x, y}); }
inline Tensor ne(Tensor x, const Operand& y) { return map(Op::Ne, {x, y}); }

/// `first` up to, but not including, `end`.
std::vector<int> axes_between(int first, int end);

}  // namespace fusile::ir
