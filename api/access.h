// The objects behind the public API's handles.
#pragma once

#include <fusile/fusile.h>

#include "ir/builder.h"

namespace fusile::detail {

struct Recording {
  ir::Builder builder;
};

struct Formula {
  sym::Expr expr;
  std::shared_ptr<Recording> recording;  // owns its symbols; null for a constant
  bool is_real = false;                  // written with a float, so a quotient must not be rounded
};

struct Access {
  static Size size(sym::Expr expr, std::shared_ptr<Recording> recording, bool is_real = false);
  static Tensor tensor(std::shared_ptr<Recording> recording, ir::Value value);
  static const Formula& formula(const Size& size) { return *size.formula_; }
  static ir::Value value(const Tensor& tensor) { return tensor.value_; }
  static const auto& contents(const Operand& operand) { return operand.value_; }
  static const std::shared_ptr<Recording>& recording(const auto& owner) { return owner.recording_; }
};

static_assert(static_cast<size_t>(DType::F64) + 1 == ir::kDTypes.size());
inline ir::DType inner(DType dtype) { return static_cast<ir::DType>(dtype); }
inline DType outer(ir::DType dtype) { return static_cast<DType>(dtype); }

/// One call of a public function. Puts the function's name in errors, and unwraps its arguments
/// from their handles, checking that they all belong to one fusion.
class Call {
 public:
  Call(const char* name, std::shared_ptr<Recording> recording);
  Call(const char* name, const Tensor& any) : Call(name, Access::recording(any)) {}

  ir::Builder& builder() const { return recording_->builder; }
  Tensor result(ir::Value value) const { return Access::tensor(recording_, value); }

  ir::Value operator()(const Tensor& tensor) const;
  sym::Expr operator()(const Size& size) const;
  ir::Shape operator()(const Shape& shape) const;
  /// A number becomes a scalar of this type.
  ir::Value operator()(const Operand& operand, DType dtype) const;

 private:
  void check_own(const std::shared_ptr<Recording>& recording) const;

  std::shared_ptr<Recording> recording_;
};

/// Calls `build(builder, x, rest...)`, after unwrapping any handles among `rest`.
Tensor on_tensor(const char* name, auto build, const Tensor& x, const auto&... rest) {
  const Call call(name, x);
  [[maybe_unused]] const auto open = [&]<class T>(const T& argument) {
    if constexpr (std::same_as<T, Tensor> || std::same_as<T, Size> || std::same_as<T, Shape>) {
      return call(argument);
    } else {
      return argument;
    }
  };
  return call.result(std::invoke(build, call.builder(), call(x), open(rest)...));
}

}  // namespace fusile::detail
