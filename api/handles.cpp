// Sizes, tensors and fusions.

#include "access.h"
#include "ir/layout.h"
#include "ir/print.h"
#include "ir/random.h"
#include "ir/views.h"
#include "support/float_mode.h"

namespace fusile {
namespace detail {

Size Access::size(sym::Expr expr, std::shared_ptr<Recording> recording, bool is_real) {
  if (expr.is_constant()) recording = nullptr;
  Size size;
  size.formula_ =
      std::make_shared<Formula>(Formula{std::move(expr), std::move(recording), is_real});
  return size;
}

Tensor Access::tensor(std::shared_ptr<Recording> recording, ir::Value value) {
  Tensor tensor;
  tensor.recording_ = std::move(recording);
  tensor.value_ = value;
  return tensor;
}

Call::Call(const char* name, std::shared_ptr<Recording> recording)
    : recording_(std::move(recording)) {
  builder().set_context(-1, name);
}

void Call::check_own(const std::shared_ptr<Recording>& recording) const {
  if (recording && recording != recording_)
    throw builder().error(
        "an argument belongs to another fusion. Use values where they were made.");
}

ir::Value Call::operator()(const Tensor& tensor) const {
  check_own(Access::recording(tensor));
  return Access::value(tensor);
}

sym::Expr Call::operator()(const Size& size) const {
  check_own(Access::formula(size).recording);
  return Access::formula(size).expr;
}

ir::Shape Call::operator()(const Shape& shape) const {
  ir::Shape extents;
  for (const Size& extent : shape) extents.push_back((*this)(extent));
  return extents;
}

ir::Value Call::operator()(const Operand& operand, DType dtype) const {
  const auto& contents = Access::contents(operand);
  const ir::DType type = inner(dtype);
  if (const auto* tensor = std::get_if<Tensor>(&contents)) return (*this)(*tensor);
  if (const auto* size = std::get_if<Size>(&contents)) {
    const auto number = size->constant();
    return number ? builder().constant(ir::Literal::of_integer(type, *number))
                  : builder().cast(builder().index({}, (*this)(*size)), type);
  }
  const FloatMode exact;
  if (const auto* large = std::get_if<uint64_t>(&contents))
    return builder().constant(ir::Literal{ir::DType::U64, *large}.cast(type));
  const double real = std::get<double>(contents);
  if (!is_float(type) && ir::Literal::of(type, real).real() != real)
    throw builder().error("{} is not a value of {}. Cast the tensor to a float type.",
                          ir::Literal::of(ir::DType::F64, real), type);
  return builder().constant(ir::Literal::of(type, real));
}

}  // namespace detail

using detail::Access;
using detail::Call;
using detail::inner;

namespace {

Size combine(sym::Expr (*op)(const sym::Expr&, const sym::Expr&), const Size& a, const Size& b) {
  const detail::Formula &x = Access::formula(a), &y = Access::formula(b);
  if (x.recording && y.recording && x.recording != y.recording)
    throw Error("the sizes belong to different fusions. Use sizes where they were made.");
  return Access::size(op(x.expr, y.expr), x.recording ? x.recording : y.recording,
                      x.is_real || y.is_real);
}

Tensor draw(const Call& call, decltype(ir::uniform) distribution, const Shape& shape, DType dtype,
            const Size& seed, const Size& offset) {
  return call.result(distribution(call.builder(), call(shape), inner(dtype), call(seed, DType::I64),
                                  call(offset, DType::I64)));
}

}  // namespace

Size::Size(int64_t constant) : Size(Access::size(constant, nullptr)) {}
std::optional<int64_t> Size::constant() const { return formula_->expr.constant(); }

Size Size::of_real(double constant) {
  const ir::Literal whole = ir::Literal::of(ir::DType::I64, constant);
  if (whole.real() != constant) {
    throw Error("{} is not a size. Sizes are integers: write `n * 3 / 2` for `n * 1.5`.",
                ir::Literal::of(ir::DType::F64, constant));
  }
  return Access::size(whole.integer(), nullptr, /*is_real=*/true);
}

Size operator+(const Size& a, const Size& b) { return combine(sym::operator+, a, b); }
Size operator-(const Size& a, const Size& b) { return combine(sym::operator-, a, b); }
Size operator-(const Size& a) { return 0 - a; }
Size operator*(const Size& a, const Size& b) { return combine(sym::operator*, a, b); }
Size operator%(const Size& a, const Size& b) { return combine(sym::operator%, a, b); }
Size min(const Size& a, const Size& b) { return combine(sym::min, a, b); }
Size max(const Size& a, const Size& b) { return combine(sym::max, a, b); }

Size operator/(const Size& a, const Size& b) {
  const detail::Formula rest = Access::formula(a % b);
  if (rest.is_real) {
    const Call call("operator/",
                    rest.recording ? rest.recording : std::make_shared<detail::Recording>());
    call.builder().require(sym::equal(rest.expr, 0),
                           "sizes are integers, and this quotient of floats leaves a remainder of "
                           "{}. Divide a tensor by the size instead.",
                           {rest.expr});
  }
  return combine(sym::operator/, a, b);
}

DType Tensor::dtype() const { return detail::outer(recording_->builder.dtype(value_)); }
int Tensor::rank() const { return recording_->builder.rank(value_); }

Size Tensor::size(int dim) const {
  return shape()[Call("size", *this).builder().axis_among(rank(), dim)];
}

Shape Tensor::shape() const {
  Shape shape;
  for (const sym::Expr& extent : recording_->builder.shape(value_))
    shape.push_back(Access::size(extent, recording_));
  return shape;
}

Fusion::Fusion() : recording_(std::make_shared<detail::Recording>()) {}

Tensor Fusion::input(DType dtype, const Shape& shape) {
  const Call call("input", recording_);
  std::vector<std::optional<sym::Expr>> extents;
  for (const sym::Expr& extent : call(shape))
    extents.push_back(extent == kDynamic ? std::nullopt : std::optional(extent));
  return call.result(call.builder().input(inner(dtype), extents));
}

Size Fusion::integer_input() {
  return Access::size(recording_->builder.integer_input(), recording_);
}

Tensor Fusion::real_input(DType dtype) {
  const Call call("real_input", recording_);
  return call.result(call.builder().cast(call.builder().real_input(), inner(dtype)));
}

Tensor Fusion::full(const Shape& shape, const Operand& fill, DType dtype) {
  const Call call("full", recording_);
  const ir::Value scalar = call.builder().cast(call(fill, dtype), inner(dtype));
  return call.result(ir::full(call.builder(), call(shape), scalar));
}

Tensor Fusion::iota(const Size& length, const Size& start, const Size& step) {
  const Call call("iota", recording_);
  return call.result(ir::iota(call.builder(), call(length), call(start), call(step)));
}

Tensor Fusion::uniform(const Shape& shape, DType dtype, const Size& seed, const Size& offset) {
  return draw({"uniform", recording_}, ir::uniform, shape, dtype, seed, offset);
}

Tensor Fusion::normal(const Shape& shape, DType dtype, const Size& seed, const Size& offset) {
  return draw({"normal", recording_}, ir::normal, shape, dtype, seed, offset);
}

void Fusion::output(const Tensor& value, const Dims& order) {
  const Call call("output", recording_);
  ir::Builder& b = call.builder();
  if (!order.empty() && std::ssize(order) != value.rank())
    throw b.error("got the order {} for rank {}. Name each axis once.", order, value.rank());
  b.output(call(value), ir::dense_strides(b.shape(call(value)), b.axes_among(value.rank(), order)));
}

void Fusion::update(const Tensor& input, const Tensor& value) {
  const Call call("update", recording_);
  call.builder().update(call(input), call(value));
}

std::string Fusion::text() const { return to_string(recording_->builder.graph()); }

}  // namespace fusile
