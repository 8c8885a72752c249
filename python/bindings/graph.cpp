// Types, ops, symbolic sizes and the graph builder.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "ir/composites/reductions.h"
#include "ir/indexing.h"
#include "ir/known_elements.h"
#include "ir/layout.h"
#include "ir/print.h"
#include "ir/views.h"
#include "support/float_mode.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace fusile::python {
namespace {

using ir::Builder;
using ir::DType;
using ir::Op;
using ir::Value;
using sym::Expr;
using Bound = std::optional<Expr>;
using Sizes = std::vector<Expr>;

// Each list follows the order of its enum.
constexpr std::array kTypeNames{"Bool", "I8",     "U8",     "I16", "U16",  "I32", "U32", "I64",
                                "U64",  "F8E4M3", "F8E5M2", "F16", "BF16", "F32", "F64"};
constexpr std::array kCategories{"bool", "signed", "unsigned", "float"};
constexpr std::array kDomains{"any", "number", "float", "integer", "bits", "int32"};
constexpr std::array kYields{"same", "bool", "given"};
static_assert(kTypeNames.size() == ir::kDTypes.size());

const char* spell(const auto& names, auto member) { return names[static_cast<size_t>(member)]; }

void bind_tables(nb::module_& module) {
  nb::enum_<DType> types(module, "DType");
  for (size_t i = 0; i < kTypeNames.size(); ++i) types.value(kTypeNames[i], static_cast<DType>(i));
  types.def_prop_ro("spelling", [](DType type) { return info(type).name; })
      .def_prop_ro("bytes", &ir::bytes)
      .def_prop_ro("category", [](DType type) { return spell(kCategories, info(type).category); });

  nb::enum_<Op> ops(module, "Op");
#define FUSILE_ROW(op, ...) ops.value(#op, Op::op);
  FUSILE_OPS(FUSILE_ROW)
#undef FUSILE_ROW
  ops.def_prop_ro("spelling", [](Op op) { return info(op).name; })
      .def_prop_ro("arity", [](Op op) { return info(op).arity; })
      .def_prop_ro("domain", [](Op op) { return spell(kDomains, info(op).domain); })
      .def_prop_ro("yields", [](Op op) { return spell(kYields, info(op).yields); });
}

void bind_arithmetic(nb::class_<Expr>& size, const char* name, const char* reflected,
                     Expr (*op)(const Expr&, const Expr&)) {
  size.def(name, op, nb::is_operator());
  size.def(
      reflected, [op](const Expr& self, const Expr& left) { return op(left, self); },
      nb::is_operator());
}

void bind_sizes(nb::module_& module) {
  nb::class_<Expr> size(module, "Size");
  size.def(nb::init_implicit<int64_t>(), "constant"_a)
      .def_prop_ro("constant", &Expr::constant)
      .def("__repr__", [](const Expr& e) { return to_string(e); })
      .def("__neg__", [](const Expr& e) { return -e; })
      .def(
          "__eq__", [](const Expr& a, const Expr& b) { return a == b; }, nb::is_operator())
      // A constant equals its int, so it must hash like it.
      .def("__hash__",
           [](const Expr& e) {
             return nb::hash(e.is_constant() ? nb::int_(e.constant_part()) : nb::int_(e.hash()));
           })
      .def_static("min", &sym::min)
      .def_static("max", &sym::max);
  bind_arithmetic(size, "__add__", "__radd__", &sym::operator+);
  bind_arithmetic(size, "__sub__", "__rsub__", &sym::operator-);
  bind_arithmetic(size, "__mul__", "__rmul__", &sym::operator*);
  bind_arithmetic(size, "__floordiv__", "__rfloordiv__", &sym::operator/);
  bind_arithmetic(size, "__mod__", "__rmod__", &sym::operator%);

  nb::class_<sym::Cond>(module, "Cond")
      .def_static("less", &sym::less)
      .def_static("at_most", &sym::at_most)
      .def_static("equal", &sym::equal)
      .def("__invert__", [](const sym::Cond& cond) { return !cond; })
      .def("__repr__", [](const sym::Cond& cond) { return to_string(cond); });

  module.def("axis", [](int i) { return Expr(ir::axis(i)); });
  module.def("indirect", [](int i) { return Expr(ir::indirect(i)); });
  module.def(
      "dense_strides",
      [](const Sizes& shape, const std::vector<int>& order) {
        if (!order.empty() && order.size() != shape.size())
          throw Error("got the order {} for rank {}. Name each axis once.", order, shape.size());
        return ir::dense_strides(shape,
                                 Builder().axes_among(static_cast<int>(shape.size()), order));
      },
      "shape"_a, "order"_a = nb::tuple());
}

Value constant(Builder& b, DType dtype, nb::handle number) {
  const FloatMode exact;
  if (!PyLong_Check(number.ptr()))
    return b.constant(ir::Literal::of(dtype, static_cast<double>(nb::float_(number))));
  const nb::int_ plain(number);
  if (int64_t value = 0; nb::try_cast(plain, value))
    return b.constant(ir::Literal::of_integer(dtype, value));
  if (uint64_t bits = 0; nb::try_cast(plain, bits))
    return b.constant(ir::Literal{DType::U64, bits}.cast(dtype));
  throw b.error("{} does not fit 64 bits. Write it as a float.", nb::str(number).c_str());
}

std::vector<Value> call(Builder& b, int callee, std::vector<Value> operands, Sizes sizes,
                        const std::vector<std::tuple<DType, Sizes, Sizes>>& results) {
  std::vector<ir::TensorType> types;
  for (const auto& [dtype, shape, strides] : results) types.push_back({dtype, shape, strides});
  return b.call(callee, std::move(operands), std::move(sizes), types);
}

ir::Elements known_elements(const Builder& b, Value value, const nb::dict& weights,
                            nb::handle pin) {
  static_cast<void>(b[value]);
  const auto elements_of = [&](Value weight) -> ir::Elements {
    if (!weights.contains(weight)) return std::nullopt;
    std::vector<ir::Element> elements;
    for (const nb::handle number : weights[nb::int_(weight)].attr("ravel")().attr("tolist")()) {
      int64_t integer = 0;
      if (PyFloat_Check(number.ptr())) {
        elements.emplace_back(nb::cast<double>(number));
      } else if (nb::try_cast(number, integer)) {
        elements.emplace_back(Expr(integer));
      } else {
        return std::nullopt;
      }
    }
    return elements;
  };
  const ir::Pin value_of = [&](const Expr& size) { return nb::cast<int64_t>(pin(size)); };
  return ir::known_elements(b.graph(), value, elements_of, pin.is_none() ? nullptr : value_of);
}

void bind_primitives(nb::class_<Builder>& builder) {
  const nb::tuple none;
  builder.def(nb::init<>())
      .def("__str__", [](const Builder& b) { return to_string(b.graph()); })
      .def("shape", &Builder::shape, "value"_a)
      .def("rank", &Builder::rank, "value"_a)
      .def("dtype", &Builder::dtype, "value"_a)
      .def("known_elements", &known_elements, "value"_a, "weights"_a, "pin"_a = nb::none())
      .def("set_context", &Builder::set_context, "origin"_a, "name"_a)
      .def("make_deterministic", &Builder::make_deterministic)
      .def("input", &Builder::input, "dtype"_a, "shape"_a)
      .def("weight", &Builder::weight, "dtype"_a, "shape"_a, "strides"_a)
      .def("integer_input", &Builder::integer_input)
      .def("real_input", &Builder::real_input)
      .def("stride", &Builder::stride, "input"_a, "dim"_a)
      .def("require", &Builder::require, "cond"_a, "message"_a, "values"_a = none)
      .def("constant", &constant, "dtype"_a, "value"_a)
      .def("index", &Builder::index, "shape"_a, "value"_a)
      .def("map", &Builder::map, "op"_a, "operands"_a)
      .def("cast", &Builder::cast, "value"_a, "dtype"_a)
      .def("bitcast", &Builder::bitcast, "value"_a, "dtype"_a)
      .def("checked", &Builder::checked, "value"_a, "holds"_a, "message"_a)
      .def("reshape", &Builder::reshape, "value"_a, "shape"_a)
      .def("view", &Builder::view, "source"_a, "shape"_a, "index"_a, "tensors"_a = none,
           "wraps"_a = false)
      .def("concat", &Builder::concat, "pieces"_a, "dim"_a)
      .def("reduce", &ir::reduce, "combiner"_a, "value"_a, "dims"_a, "keepdim"_a = false)
      .def("scan", &Builder::scan, "combiner"_a, "value"_a, "dim"_a)
      .def("scatter", &Builder::scatter, "base"_a, "updates"_a, "index"_a, "tensors"_a = none,
           "combiner"_a = nb::none(), "wraps"_a = false)
      .def("matmul", &Builder::matmul, "a"_a, "b"_a, "tf32"_a = false)
      .def("copy", &Builder::copy, "value"_a, "strides"_a = none, "boundary"_a = false)
      .def("call", &call, "callee"_a, "operands"_a, "sizes"_a, "results"_a)
      .def("offer", &Builder::offer, "results"_a, "own"_a, "kind"_a, "prefers_library"_a)
      .def("output", &Builder::output, "value"_a, "strides"_a = none)
      .def("output_size", &Builder::output_size, "size"_a)
      .def("update", &Builder::update, "input"_a, "value"_a);
}

Value slice(Builder& b, Value value, int dim, const Bound& start, const Bound& stop,
            const Expr& step) {
  return ir::slice(b, value, dim, {start, stop, step});
}

Value slice_scatter(Builder& b, Value base, Value updates, int dim, const Bound& start,
                    const Bound& stop, const Expr& step) {
  return ir::slice_scatter(b, base, updates, dim, {start, stop, step});
}

Value pad_from_self(Builder& b, Value value, int dim, const Expr& before, const Expr& after,
                    std::string_view mode) {
  constexpr std::array kModes{"reflect", "replicate", "circular"};
  for (size_t i = 0; i < kModes.size(); ++i) {
    if (mode == kModes[i])
      return ir::pad_from_self(b, value, dim, before, after, static_cast<ir::Edge>(i));
  }
  throw b.error("there is no mode '{}'. Use one of {}.", mode, join(kModes, ", "));
}

void bind_views(nb::class_<Builder>& builder) {
  builder.def("permute", &ir::permute, "value"_a, "dims"_a)
      .def("expand", &ir::expand, "value"_a, "shape"_a)
      .def("broadcast_in_dim", &ir::broadcast_in_dim, "value"_a, "shape"_a, "dims"_a)
      .def("unsqueeze", &ir::unsqueeze, "value"_a, "dim"_a)
      .def("squeeze", &ir::squeeze, "value"_a, "dims"_a)
      .def("slice", &slice, "value"_a, "dim"_a, "start"_a = nb::none(), "stop"_a = nb::none(),
           "step"_a = 1)
      .def("slice_scatter", &slice_scatter, "base"_a, "updates"_a, "dim"_a, "start"_a = nb::none(),
           "stop"_a = nb::none(), "step"_a = 1)
      .def("narrow", &ir::narrow, "value"_a, "dim"_a, "start"_a, "length"_a, "step"_a = 1)
      .def("select", &ir::select, "value"_a, "dim"_a, "position"_a)
      .def("flip", &ir::flip, "value"_a, "dims"_a)
      .def("pad", &ir::pad, "value"_a, "dim"_a, "before"_a, "after"_a, "fill"_a)
      .def("pad_from_self", &pad_from_self, "value"_a, "dim"_a, "before"_a, "after"_a, "mode"_a)
      .def("windows", &ir::windows, "value"_a, "dim"_a, "size"_a, "step"_a, "dilation"_a = 1)
      .def("full", &ir::full, "shape"_a, "fill"_a)
      .def("iota", &ir::iota, "length"_a, "start"_a = 0, "step"_a = 1)
      .def("index_select", &ir::index_select, "value"_a, "dim"_a, "index"_a, "wraps"_a = false)
      .def("gather", &ir::gather, "value"_a, "dim"_a, "index"_a, "wraps"_a = false)
      .def("take_along_axis", &ir::take_along_axis, "value"_a, "dim"_a, "index"_a,
           "wraps"_a = false)
      .def("scatter_along", &ir::scatter_along, "base"_a, "dim"_a, "index"_a, "source"_a,
           "combiner"_a = nb::none());
}

}  // namespace

void bind_graph(nb::module_& module) {
  module.attr("Value") = nb::int_(0).type();
  bind_tables(module);
  bind_sizes(module);
  nb::class_<Builder> builder(module, "Builder");
  bind_primitives(builder);
  bind_views(builder);
  bind_composites(module, builder);
}

}  // namespace fusile::python
