// The builder's composite ops, and the types of their settings.
#include "ir/composites.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "ir/random.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace fusile::python {
namespace {

using ir::Builder;
using ir::Shape;
using ir::Value;
using sym::Expr;
using Dims = std::vector<int>;
using Parameter = std::optional<Value>;

void bind_basics(nb::class_<Builder>& builder) {
  builder.def("mean", &ir::mean, "value"_a, "dims"_a, "keepdim"_a = false)
      .def("var_mean", &ir::var_mean, "value"_a, "dims"_a, "correction"_a = 1.0,
           "keepdim"_a = false)
      .def("softmax", &ir::softmax, "value"_a, "dim"_a)
      .def("log_softmax", &ir::log_softmax, "value"_a, "dim"_a)
      .def("argmax", &ir::argmax, "value"_a, "dim"_a, "keepdim"_a = false)
      .def("argmin", &ir::argmin, "value"_a, "dim"_a, "keepdim"_a = false)
      .def("argsort", &ir::argsort, "value"_a, "dim"_a, "count"_a, "descending"_a)
      .def("grouped_matmul", &ir::grouped_matmul, "a"_a, "weights"_a, "ends"_a, "tf32"_a = false)
      .def("in_four_bits", &ir::in_four_bits, "weight"_a)
      .def("floor_divide", &ir::floor_divide, "a"_a, "b"_a)
      .def("remainder", &ir::remainder, "a"_a, "b"_a)
      .def("uniform", &ir::uniform, "shape"_a, "dtype"_a, "seed"_a, "offset"_a)
      .def("normal", &ir::normal, "shape"_a, "dtype"_a, "seed"_a, "offset"_a);
}

void bind_activations(nb::class_<Builder>& builder) {
  builder.def("relu", &ir::relu, "value"_a)
      .def("leaky_relu", &ir::leaky_relu, "value"_a, "slope"_a)
      .def("elu", &ir::elu, "value"_a, "alpha"_a = 1.0)
      .def("celu", &ir::celu, "value"_a, "alpha"_a = 1.0)
      .def("selu", &ir::selu, "value"_a, "alpha"_a = ir::kSeluAlpha, "scale"_a = ir::kSeluScale)
      .def("sigmoid", &ir::sigmoid, "value"_a)
      .def("silu", &ir::silu, "value"_a)
      .def("gelu", &ir::gelu, "value"_a, "approximate"_a = false)
      .def("softplus", &ir::softplus, "value"_a)
      .def("mish", &ir::mish, "value"_a)
      .def("hardsigmoid", &ir::hardsigmoid, "value"_a, "slope"_a = 1.0 / 6, "offset"_a = 0.5)
      .def("hardswish", &ir::hardswish, "value"_a)
      .def("silu_backward", &ir::silu_backward, "grad"_a, "value"_a)
      .def("gelu_backward", &ir::gelu_backward, "grad"_a, "value"_a, "approximate"_a = false);
}

auto as_tuple(const ir::Normalised& n) { return std::tuple(n.value, n.mean, n.variance, n.rstd); }
auto as_tuple(const ir::NormGradients& g) { return std::tuple(g.value, g.weight, g.bias); }

auto layer_norm(Builder& b, Value value, const Dims& dims, Parameter weight, Parameter bias,
                Value epsilon) {
  return as_tuple(ir::layer_norm(b, value, dims, {weight, bias}, epsilon));
}

Value rms_norm(Builder& b, Value value, const Dims& dims, Parameter weight, Parameter bias,
               Value epsilon) {
  return ir::rms_norm(b, value, dims, {weight, bias}, epsilon);
}

auto group_norm(Builder& b, Value value, const Expr& groups, Parameter weight, Parameter bias,
                Value epsilon) {
  return as_tuple(ir::group_norm(b, value, groups, {weight, bias}, epsilon));
}

auto instance_norm(Builder& b, Value value, Parameter weight, Parameter bias, Value epsilon) {
  return as_tuple(ir::instance_norm(b, value, {weight, bias}, epsilon));
}

auto batch_norm(Builder& b, Value value, int dim, std::optional<std::pair<Value, Value>> given,
                Parameter weight, Parameter bias, Value epsilon) {
  std::optional<ir::Moments> moments;
  if (given) moments = {given->first, given->second};
  return as_tuple(ir::batch_norm(b, value, dim, moments, {weight, bias}, epsilon));
}

auto layer_norm_backward(Builder& b, Value grad, Value value, const Dims& dims, Value mean,
                         Value rstd, Parameter weight) {
  return as_tuple(ir::layer_norm_backward(b, grad, value, dims, mean, rstd, weight));
}

auto batch_norm_backward(Builder& b, Value grad, Value value, int dim, Value mean, Value rstd,
                         Parameter weight, bool training) {
  return as_tuple(ir::batch_norm_backward(b, grad, value, dim, mean, rstd, weight, training));
}

void bind_norms(nb::class_<Builder>& builder) {
  const auto weight = "weight"_a.none(), bias = "bias"_a.none();
  builder.def("layer_norm", &layer_norm, "value"_a, "dims"_a, weight, bias, "epsilon"_a)
      .def("rms_norm", &rms_norm, "value"_a, "dims"_a, weight, bias, "epsilon"_a)
      .def("normalize", &ir::normalize, "value"_a, "dims"_a, "p"_a, "epsilon"_a)
      .def("group_norm", &group_norm, "value"_a, "groups"_a, weight, bias, "epsilon"_a)
      .def("instance_norm", &instance_norm, "value"_a, weight, bias, "epsilon"_a)
      .def("batch_norm", &batch_norm, "value"_a, "dim"_a, "given"_a.none(), weight, bias,
           "epsilon"_a)
      .def("layer_norm_backward", &layer_norm_backward, "grad"_a, "value"_a, "dims"_a, "mean"_a,
           "rstd"_a, weight)
      .def("batch_norm_backward", &batch_norm_backward, "grad"_a, "value"_a, "dim"_a, "mean"_a,
           "rstd"_a, weight, "training"_a);
}

Value avg_pool(Builder& b, Value value, const ir::Pooling& pooling, bool counts_padding,
               const std::optional<Expr>& divisor) {
  return ir::avg_pool(b, value, pooling, {counts_padding, divisor});
}

Value avg_pool_backward(Builder& b, Value grad, const Shape& shape, const ir::Pooling& pooling,
                        bool counts_padding, const std::optional<Expr>& divisor) {
  return ir::avg_pool_backward(b, grad, shape, pooling, {counts_padding, divisor});
}

void bind_pooling(nb::module_& module, nb::class_<Builder>& builder) {
  nb::class_<ir::Window>(module, "Window")
      .def(nb::init<Expr, Expr, Expr, Expr, Expr, bool>(), "size"_a, "stride"_a, "before"_a = 0,
           "after"_a = 0, "dilation"_a = 1, "ceil_mode"_a = false);
  nb::class_<ir::Pooling>(module, "Pooling")
      .def(nb::init<Shape, std::vector<ir::Window>>(), "extents"_a, "windows"_a = nb::tuple());
  builder.def("pooled_extents", &ir::pooled_extents, "value"_a, "windows"_a)
      .def("max_pool", &ir::max_pool, "value"_a, "pooling"_a)
      .def("avg_pool", &avg_pool, "value"_a, "pooling"_a, "counts_padding"_a = true,
           "divisor"_a = nb::none())
      .def("max_pool_backward", &ir::max_pool_backward, "grad"_a, "shape"_a, "pooling"_a,
           "winners"_a)
      .def("avg_pool_backward", &avg_pool_backward, "grad"_a, "shape"_a, "pooling"_a,
           "counts_padding"_a = true, "divisor"_a = nb::none());
}

void bind_resampling(nb::module_& module, nb::class_<Builder>& builder) {
  using ir::Coordinates, ir::Interpolation, ir::Rounding;
  nb::enum_<Interpolation>(module, "Interpolation")
      .value("Nearest", Interpolation::Nearest)
      .value("Linear", Interpolation::Linear)
      .value("Cubic", Interpolation::Cubic);
  nb::enum_<Coordinates>(module, "Coordinates")
      .value("HalfPixel", Coordinates::HalfPixel)
      .value("HalfPixelSymmetric", Coordinates::HalfPixelSymmetric)
      .value("PyTorchHalfPixel", Coordinates::PyTorchHalfPixel)
      .value("AlignCorners", Coordinates::AlignCorners)
      .value("Asymmetric", Coordinates::Asymmetric);
  nb::enum_<Rounding>(module, "Rounding")
      .value("HalfDown", Rounding::HalfDown)
      .value("HalfUp", Rounding::HalfUp)
      .value("Floor", Rounding::Floor)
      .value("Ceil", Rounding::Ceil);
  const ir::Resampling usual;
  nb::class_<ir::Resampling>(module, "Resampling")
      .def(nb::init<Interpolation, Coordinates, Rounding, std::vector<double>, double, bool, bool,
                    std::vector<std::pair<double, double>>, double>(),
           "interpolation"_a = usual.interpolation, "coordinates"_a = usual.coordinates,
           "rounding"_a = usual.rounding, "scales"_a = nb::tuple(),
           "cubic_coefficient"_a = usual.cubic_coefficient, "antialias"_a = usual.antialias,
           "exclude_outside"_a = usual.exclude_outside, "regions"_a = nb::tuple(),
           "fill"_a = usual.fill);
  builder.def("resize", &ir::resize, "value"_a, "extents"_a, "how"_a);
  nb::enum_<ir::Padding>(module, "Padding")
      .value("Zeros", ir::Padding::Zeros)
      .value("Border", ir::Padding::Border)
      .value("Reflection", ir::Padding::Reflection);
  builder.def("grid_sample", &ir::grid_sample, "image"_a, "grid"_a, "interpolation"_a, "padding"_a,
              "align_corners"_a);
}

void bind_convolution(nb::module_& module, nb::class_<Builder>& builder) {
  using Sizes = std::vector<Expr>;
  nb::class_<ir::Convolution>(module, "Convolution")
      .def(
          "__init__",
          [](ir::Convolution* self, Sizes stride, Sizes dilation, Sizes before, Sizes after,
             const Expr& groups, bool tf32) {
            new (self) ir::Convolution{std::move(stride),
                                       std::move(dilation),
                                       std::move(before),
                                       std::move(after),
                                       groups,
                                       tf32};
          },
          "stride"_a, "dilation"_a, "before"_a, "after"_a, "groups"_a = 1, "tf32"_a = false);
  builder.def("convolution", &ir::convolution, "image"_a, "weight"_a, "settings"_a)
      .def("transposed_convolution", &ir::transposed_convolution, "grad"_a, "weight"_a, "extents"_a,
           "settings"_a)
      .def("convolution_weight_gradient", &ir::convolution_weight_gradient, "grad"_a, "image"_a,
           "window"_a, "settings"_a);
}

void bind_attention(nb::module_& module, nb::class_<Builder>& builder) {
  nb::class_<ir::Attention>(module, "Attention")
      .def(
          "__init__",
          [](ir::Attention* self, Parameter scale, Parameter bias, std::optional<Expr> diagonal,
             std::optional<std::tuple<Value, Value, Value>> dropout, bool tf32) {
            new (self) ir::Attention{scale, bias, std::move(diagonal), std::nullopt, tf32};
            if (dropout)
              self->dropout = {std::get<0>(*dropout), std::get<1>(*dropout), std::get<2>(*dropout)};
          },
          "scale"_a = nb::none(), "bias"_a = nb::none(), "diagonal"_a = nb::none(),
          "dropout"_a = nb::none(), "tf32"_a = false);
  builder
      .def(
          "attention",
          [](Builder& b, Value query, Value key, Value value, const ir::Attention& settings) {
            const ir::Attended result = ir::attention(b, query, key, value, settings);
            return std::tuple(result.output, result.maximum, result.log_sum);
          },
          "query"_a, "key"_a, "value"_a, "settings"_a)
      .def(
          "attention_backward",
          [](Builder& b, Value grad, Value query, Value key, Value value, Value output,
             Value maximum, Value log_sum, const ir::Attention& settings) {
            const auto of = ir::attention_backward(b, grad, query, key, value,
                                                   {output, maximum, log_sum}, settings);
            return std::tuple(of.query, of.key, of.value, of.bias);
          },
          "grad"_a, "query"_a, "key"_a, "value"_a, "output"_a, "maximum"_a, "log_sum"_a,
          "settings"_a);
}

}  // namespace

void bind_composites(nb::module_& module, nb::class_<Builder>& builder) {
  bind_basics(builder);
  bind_activations(builder);
  bind_norms(builder);
  bind_pooling(module, builder);
  bind_resampling(module, builder);
  bind_convolution(module, builder);
  bind_attention(module, builder);
}

}  // namespace fusile::python
