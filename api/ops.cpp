// The public ops: each hands its arguments to the function of the same meaning in src/ir.
#include "access.h"
#include "ir/composites.h"
#include "ir/indexing.h"
#include "ir/views.h"

namespace fusile {
namespace {

using detail::Access;
using detail::Call;
using detail::on_tensor;
using ir::Op;

/// Returns the first tensor among the operands. Plain numbers are converted to its type.
Tensor model_among(const char* name, const std::vector<Operand>& operands) {
  for (const Operand& operand : operands) {
    if (const auto* tensor = std::get_if<Tensor>(&Access::contents(operand))) return *tensor;
  }
  throw Error("{}: the operands are all numbers, and have no type. Make one with Fusion::full.",
              name);
}

template <class Build>
Tensor on_operands(const char* name, const std::vector<Operand>& operands, Build build) {
  const Tensor model = model_among(name, operands);
  const Call call(name, model);
  std::vector<ir::Value> values;
  for (const Operand& operand : operands) values.push_back(call(operand, model.dtype()));
  return call.result(build(call.builder(), values));
}

Tensor elementwise(const char* name, Op op, const std::vector<Operand>& operands) {
  return on_operands(name, operands, [op](ir::Builder& b, const auto& x) { return b.map(op, x); });
}

ir::Slice slice_of(const Call& call, const Slice& slice) {
  const auto bound = [&](const std::optional<Size>& size) {
    return size ? std::optional(call(*size)) : std::nullopt;
  };
  return {bound(slice.start), bound(slice.stop), call(slice.step)};
}

Tensor reduce_by(const char* name, Op op, const Tensor& x, const Dims& dims, bool keepdim) {
  const Call call(name, x);
  return call.result(ir::reduce(call.builder(), op, call(x), dims, keepdim));
}

Tensor scan_by(const char* name, Op op, const Tensor& x, int dim) {
  const Call call(name, x);
  return call.result(call.builder().scan(op, call(x), dim));
}

Tensor scatter_by(const char* name, std::optional<Op> op, const Tensor& base, int dim,
                  const Tensor& index, const Operand& source) {
  const Call call(name, base);
  return call.result(ir::scatter_along(call.builder(), call(base), dim, call(index),
                                       call(source, base.dtype()), op));
}

}  // namespace

Tensor cast(const Tensor& x, DType dtype) {
  return on_tensor("cast", &ir::Builder::cast, x, detail::inner(dtype));
}

Tensor bitcast(const Tensor& x, DType dtype) {
  return on_tensor("bitcast", &ir::Builder::bitcast, x, detail::inner(dtype));
}

#define FUSILE_DEFINE(name, op) \
  Tensor name(const Tensor& x) { return elementwise(#name, Op::op, {x}); }
FUSILE_UNARY_FUNCTIONS(FUSILE_DEFINE)
#undef FUSILE_DEFINE
#define FUSILE_DEFINE(name, op) \
  Tensor name(const Operand& a, const Operand& b) { return elementwise(#name, Op::op, {a, b}); }
FUSILE_BINARY_FUNCTIONS(FUSILE_DEFINE)
#undef FUSILE_DEFINE

Tensor operator>(const Operand& a, const Operand& b) {
  return elementwise("operator>", Op::Lt, {b, a});
}

Tensor operator>=(const Operand& a, const Operand& b) {
  return elementwise("operator>=", Op::Le, {b, a});
}

Tensor sigmoid(const Tensor& x) { return on_tensor("sigmoid", ir::sigmoid, x); }

Tensor floor_divide(const Operand& a, const Operand& b) {
  return on_operands("floor_divide", {a, b}, [](ir::Builder& builder, const auto& x) {
    return ir::floor_divide(builder, x[0], x[1]);
  });
}

Tensor remainder(const Operand& a, const Operand& b) {
  return on_operands("remainder", {a, b}, [](ir::Builder& builder, const auto& x) {
    return ir::remainder(builder, x[0], x[1]);
  });
}

Tensor fma(const Operand& a, const Operand& b, const Operand& c) {
  return elementwise("fma", Op::Fma, {a, b, c});
}

Tensor where(const Tensor& condition, const Operand& a, const Operand& b) {
  const DType dtype = model_among("where", {a, b}).dtype();
  const Call call("where", condition);
  return call.result(
      call.builder().map(Op::Where, {call(condition), call(a, dtype), call(b, dtype)}));
}

Tensor reshape(const Tensor& x, const Shape& shape) {
  return on_tensor("reshape", &ir::Builder::reshape, x, shape);
}

Tensor permute(const Tensor& x, const Dims& dims) {
  return on_tensor("permute", ir::permute, x, dims);
}

Tensor expand(const Tensor& x, const Shape& shape) {
  return on_tensor("expand", ir::expand, x, shape);
}

Tensor unsqueeze(const Tensor& x, int dim) { return on_tensor("unsqueeze", ir::unsqueeze, x, dim); }

Tensor squeeze(const Tensor& x, const Dims& dims) {
  return on_tensor("squeeze", ir::squeeze, x, dims);
}

Tensor flip(const Tensor& x, const Dims& dims) { return on_tensor("flip", ir::flip, x, dims); }

Tensor slice(const Tensor& x, int dim, const Slice& slice) {
  const Call call("slice", x);
  return call.result(ir::slice(call.builder(), call(x), dim, slice_of(call, slice)));
}

Tensor slice_scatter(const Tensor& base, const Tensor& updates, int dim, const Slice& slice) {
  const Call call("slice_scatter", base);
  return call.result(
      ir::slice_scatter(call.builder(), call(base), call(updates), dim, slice_of(call, slice)));
}

Tensor select(const Tensor& x, int dim, const Size& position) {
  return on_tensor("select", ir::select, x, dim, position);
}

Tensor pad(const Tensor& x, int dim, const Size& before, const Size& after, const Operand& fill) {
  const Call call("pad", x);
  return call.result(
      ir::pad(call.builder(), call(x), dim, call(before), call(after), call(fill, x.dtype())));
}

Tensor cat(const std::vector<Tensor>& pieces, int dim) {
  if (pieces.empty()) throw Error("cat: there is nothing to join. Give at least one tensor.");
  const Call call("cat", pieces[0]);
  std::vector<ir::Value> values;
  for (const Tensor& piece : pieces) values.push_back(call(piece));
  return call.result(call.builder().concat(values, dim));
}

Tensor windows(const Tensor& x, int dim, const Size& size, const Size& step) {
  return on_tensor("windows", ir::windows, x, dim, size, step, 1);
}

Tensor index_select(const Tensor& x, int dim, const Tensor& index) {
  return on_tensor("index_select", ir::index_select, x, dim, index, false);
}

Tensor gather(const Tensor& x, int dim, const Tensor& index) {
  return on_tensor("gather", ir::gather, x, dim, index, false);
}

Tensor scatter(const Tensor& base, int dim, const Tensor& index, const Operand& source) {
  return scatter_by("scatter", std::nullopt, base, dim, index, source);
}

Tensor scatter_add(const Tensor& base, int dim, const Tensor& index, const Operand& source) {
  return scatter_by("scatter_add", Op::Add, base, dim, index, source);
}

Tensor sum(const Tensor& x, const Dims& dims, bool keepdim) {
  return reduce_by("sum", Op::Add, x, dims, keepdim);
}

Tensor prod(const Tensor& x, const Dims& dims, bool keepdim) {
  return reduce_by("prod", Op::Mul, x, dims, keepdim);
}

Tensor amax(const Tensor& x, const Dims& dims, bool keepdim) {
  return reduce_by("amax", Op::Max, x, dims, keepdim);
}

Tensor amin(const Tensor& x, const Dims& dims, bool keepdim) {
  return reduce_by("amin", Op::Min, x, dims, keepdim);
}

Tensor mean(const Tensor& x, const Dims& dims, bool keepdim) {
  return on_tensor("mean", ir::mean, x, dims, keepdim);
}

std::pair<Tensor, Tensor> var_mean(const Tensor& x, const Dims& dims, double correction,
                                   bool keepdim) {
  const Call call("var_mean", x);
  const auto [variance, centre] = ir::var_mean(call.builder(), call(x), dims, correction, keepdim);
  return {call.result(variance), call.result(centre)};
}

Tensor argmax(const Tensor& x, int dim, bool keepdim) {
  return on_tensor("argmax", ir::argmax, x, dim, keepdim);
}

Tensor argmin(const Tensor& x, int dim, bool keepdim) {
  return on_tensor("argmin", ir::argmin, x, dim, keepdim);
}

Tensor softmax(const Tensor& x, int dim) { return on_tensor("softmax", ir::softmax, x, dim); }

Tensor log_softmax(const Tensor& x, int dim) {
  return on_tensor("log_softmax", ir::log_softmax, x, dim);
}

Tensor cumsum(const Tensor& x, int dim) { return scan_by("cumsum", Op::Add, x, dim); }

Tensor cumprod(const Tensor& x, int dim) { return scan_by("cumprod", Op::Mul, x, dim); }

Tensor matmul(const Tensor& a, const Tensor& b) {
  return cast(
      on_tensor(
          "matmul",
          [](ir::Builder& builder, ir::Value x, ir::Value y) { return builder.matmul(x, y); }, a,
          b),
      a.dtype());
}

}  // namespace fusile
