// The parts of the extension module `fusile._core`.
#pragma once

#include <nanobind/nanobind.h>

#include "runtime/tensor.h"

namespace fusile::ir {
class Builder;
}  // namespace fusile::ir

namespace fusile::python {

/// A library call written in C++, as a Python object that a Program takes among its callees.
struct NativeCallee {
  runtime::Callee function;
};

/// The bytes of a str, bytes or os.PathLike.
std::string path_from(nanobind::handle path);

void bind_graph(nanobind::module_& module);
void bind_composites(nanobind::module_& module, nanobind::class_<ir::Builder>& builder);
void bind_program(nanobind::module_& module);
void bind_weights(nanobind::module_& module);
void bind_model(nanobind::module_& module);
void bind_exporter(nanobind::module_& module);
void bind_reference(nanobind::module_& module);

}  // namespace fusile::python
