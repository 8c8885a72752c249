// The independent evaluator. A tensor is passed as a type and a NumPy array of unsigned bit
// patterns.
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "ir/builder.h"
#include "reference/evaluate.h"
#include "reference/symbols.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace fusile::python {
namespace {

using Bits = std::pair<ir::DType, nb::ndarray<nb::ro, nb::device::cpu>>;

runtime::Tensor tensor_of(const Bits& bits) {
  const auto& [dtype, array] = bits;
  ensure(static_cast<int>(array.itemsize()) == bytes(dtype), "bits have their type's width");
  return {const_cast<void*>(array.data()),
          dtype,
          {array.shape_ptr(), array.shape_ptr() + array.ndim()},
          {array.stride_ptr(), array.stride_ptr() + array.ndim()}};
}

/// Views of the tensors, which must outlive them.
nb::list bits_of(std::span<const runtime::Tensor> tensors) {
  nb::list views;
  for (const runtime::Tensor& tensor : tensors) {
    const std::vector<size_t> shape(tensor.shape.begin(), tensor.shape.end());
    const nb::dlpack::dtype word{static_cast<uint8_t>(nb::dlpack::dtype_code::UInt),
                                 static_cast<uint8_t>(8 * bytes(tensor.dtype)), 1};
    nb::ndarray<nb::numpy> view(tensor.data, shape.size(), shape.data(), {}, tensor.strides.data(),
                                word);
    views.append(nb::make_tuple(tensor.dtype, view.cast(nb::rv_policy::reference)));
  }
  return views;
}

runtime::Callee callee_of(nb::handle callee) {
  if (nb::isinstance<NativeCallee>(callee)) return nb::cast<NativeCallee>(callee).function;
  return [callee](auto operands, auto sizes, auto results, void*) {
    const nb::gil_scoped_acquire held;
    callee(bits_of(operands), std::vector(sizes.begin(), sizes.end()), bits_of(results));
  };
}

auto evaluate(const ir::Builder& builder, const nb::list& arguments, const nb::list& functions,
              const std::optional<reference::Budget>& budget) {
  std::vector<runtime::Argument> values;
  for (const nb::handle argument : arguments) {
    if (nb::isinstance<nb::tuple>(argument)) {
      values.emplace_back(tensor_of(nb::cast<Bits>(argument)));
    } else if (nb::isinstance<nb::int_>(argument)) {
      values.emplace_back(nb::cast<int64_t>(argument));
    } else {
      values.emplace_back(nb::cast<double>(argument));
    }
  }
  std::vector<runtime::Callee> callees;
  for (const nb::handle function : functions) callees.push_back(callee_of(function));
  const ir::Graph graph = builder.graph();  // another thread may add to the builder
  const nb::gil_scoped_release released;
  reference::Results results = reference::evaluate(graph, values, callees, budget);
  return std::tuple(std::move(results.outputs), std::move(results.updates), results.sizes);
}

}  // namespace

void bind_reference(nb::module_& module) {
  using reference::Array;
  nb::class_<Array>(module, "Expected")
      .def_ro("dtype", &Array::dtype)
      .def_ro("shape", &Array::shape)
      .def_prop_ro("evaluated_count", &Array::evaluated_count)
      .def_prop_ro("unknown_count", &Array::unknown_count)
      .def("write", [](const Array& array, const Bits& bits) { array.write(tensor_of(bits)); })
      .def("fault_in",
           [](const Array& array, const Bits& bits) { return array.fault_in(tensor_of(bits)); });
  nb::class_<reference::Budget>(module, "Budget")
      .def(nb::init<int64_t, int64_t, int64_t, int64_t>(), "first_work"_a, "further_work"_a,
           "result_elements"_a, "cached_elements"_a);
  module.def("evaluate", &evaluate, "builder"_a, "arguments"_a, "callees"_a,
             "budget"_a = nb::none());
  module.def("evaluate_sizes",
             [](const ir::Builder& builder, const std::vector<reference::Integers>& arguments,
                const std::vector<ir::Expr>& sizes) {
               return reference::Symbols(builder.graph(), arguments).numbers(sizes);
             });
}

}  // namespace fusile::python
