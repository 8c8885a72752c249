// The public activations, norms, pooling and resampling, over src/ir/composites.
#include "access.h"
#include "ir/composites.h"

namespace fusile {
namespace {

using detail::Call;
using detail::on_tensor;

ir::Affine affine_of(const Call& call, const NormOptions& options) {
  const auto open = [&](const std::optional<Tensor>& tensor) {
    return tensor ? std::optional(call(*tensor)) : std::nullopt;
  };
  return {open(options.weight), open(options.bias)};
}

/// `build(builder, x, settings..., affine, epsilon)`.
auto norm(const Call& call, auto build, const Tensor& x, const NormOptions& options,
          const auto&... settings) {
  return build(call.builder(), call(x), settings..., affine_of(call, options),
               call(options.epsilon, DType::F64));
}

ir::Pooling pooling_of(const Call& call, const Tensor& x, const std::vector<PoolWindow>& given) {
  std::vector<ir::Window> windows;
  for (const PoolWindow& w : given)
    windows.push_back({call(w.size), call(w.stride), call(w.before), call(w.after),
                       call(w.dilation), w.ceil_mode});
  return {ir::pooled_extents(call.builder(), call(x), windows), windows};
}

/// Checks that a public enum has the same values as its counterpart in src/ir.
template <class Outer, class Inner>
constexpr bool same_number(Outer outer, Inner inner) {
  return static_cast<int>(outer) == static_cast<int>(inner);
}
static_assert(same_number(ResizeOptions::Mode::Cubic, ir::Interpolation::Cubic));
static_assert(same_number(ResizeOptions::Coordinates::Asymmetric, ir::Coordinates::Asymmetric));
static_assert(same_number(ResizeOptions::Rounding::Ceil, ir::Rounding::Ceil));

}  // namespace

Tensor relu(const Tensor& x) { return on_tensor("relu", ir::relu, x); }

Tensor leaky_relu(const Tensor& x, const Operand& slope) {
  const Call call("leaky_relu", x);
  const DType wide = detail::outer(ir::arithmetic_type(detail::inner(x.dtype())));
  return call.result(ir::leaky_relu(call.builder(), call(x), call(slope, wide)));
}

Tensor elu(const Tensor& x, double alpha) { return on_tensor("elu", ir::elu, x, alpha); }

Tensor celu(const Tensor& x, double alpha) { return on_tensor("celu", ir::celu, x, alpha); }

Tensor selu(const Tensor& x) {
  return on_tensor("selu", ir::selu, x, ir::kSeluAlpha, ir::kSeluScale);
}

Tensor silu(const Tensor& x) { return on_tensor("silu", ir::silu, x); }

Tensor gelu(const Tensor& x, GeluForm form) {
  return on_tensor("gelu", ir::gelu, x, form == GeluForm::Tanh);
}

Tensor softplus(const Tensor& x) { return on_tensor("softplus", ir::softplus, x); }

Tensor mish(const Tensor& x) { return on_tensor("mish", ir::mish, x); }

Tensor hardsigmoid(const Tensor& x, double slope, double offset) {
  return on_tensor("hardsigmoid", ir::hardsigmoid, x, slope, offset);
}

Tensor hardswish(const Tensor& x) { return on_tensor("hardswish", ir::hardswish, x); }

Tensor layer_norm(const Tensor& x, const Dims& dims, const NormOptions& options) {
  const Call call("layer_norm", x);
  return call.result(norm(call, ir::layer_norm, x, options, dims).value);
}

Tensor rms_norm(const Tensor& x, const Dims& dims, const NormOptions& options) {
  const Call call("rms_norm", x);
  return call.result(norm(call, ir::rms_norm, x, options, dims));
}

Tensor group_norm(const Tensor& x, const Size& groups, const NormOptions& options) {
  const Call call("group_norm", x);
  return call.result(norm(call, ir::group_norm, x, options, call(groups)).value);
}

Tensor instance_norm(const Tensor& x, const NormOptions& options) {
  const Call call("instance_norm", x);
  return call.result(norm(call, ir::instance_norm, x, options).value);
}

Tensor batch_norm(const Tensor& x, const Tensor& mean, const Tensor& variance,
                  const NormOptions& options) {
  const Call call("batch_norm", x);
  const ir::Moments given{call(mean), call(variance)};
  return call.result(norm(call, ir::batch_norm, x, options, 1, given).value);
}

Tensor normalize(const Tensor& x, const Dims& dims, double p, double epsilon) {
  return on_tensor("normalize", ir::normalize, x, dims, p, epsilon);
}

Tensor max_pool(const Tensor& x, const std::vector<PoolWindow>& windows) {
  const Call call("max_pool", x);
  return call.result(ir::max_pool(call.builder(), call(x), pooling_of(call, x, windows)).first);
}

Tensor avg_pool(const Tensor& x, const std::vector<PoolWindow>& windows, bool count_padding) {
  const Call call("avg_pool", x);
  return call.result(
      ir::avg_pool(call.builder(), call(x), pooling_of(call, x, windows), {count_padding}));
}

Tensor adaptive_max_pool(const Tensor& x, const Shape& extents) {
  const Call call("adaptive_max_pool", x);
  return call.result(ir::max_pool(call.builder(), call(x), {call(extents)}).first);
}

Tensor adaptive_avg_pool(const Tensor& x, const Shape& extents) {
  const Call call("adaptive_avg_pool", x);
  return call.result(ir::avg_pool(call.builder(), call(x), {call(extents)}, {}));
}

Tensor resize(const Tensor& x, const Shape& extents, const ResizeOptions& options) {
  const ir::Resampling how{.interpolation = static_cast<ir::Interpolation>(options.mode),
                           .coordinates = static_cast<ir::Coordinates>(options.coordinates),
                           .rounding = static_cast<ir::Rounding>(options.rounding),
                           .scales = options.scales,
                           .cubic_coefficient = options.cubic_coefficient,
                           .antialias = options.antialias,
                           .exclude_outside = options.exclude_outside};
  return on_tensor("resize", ir::resize, x, extents, how);
}

}  // namespace fusile
