// Constants, held as the bits that a tensor of their type would store.
#pragma once

#include "ir/dtype.h"
#include "ir/op.h"

namespace fusile::ir {

struct Literal {
  DType dtype = DType::Bool;
  uint64_t bits = 0;  // zero above the type's width

  /// Both convert as the `cast` op does.
  static Literal of(DType dtype, double value);
  static Literal of_integer(DType dtype, int64_t value);

  double real() const;
  int64_t integer() const;
  Literal cast(DType to) const;
  bool operator==(const Literal&) const = default;
};

/// The identity element of `combiner` (Add, Mul, Min or Max). For a float Add it is +0, the empty
/// sum.
Literal identity(Op combiner, DType dtype);

std::string to_string(const Literal& literal);

}  // namespace fusile::ir
