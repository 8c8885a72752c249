// The parts of the extension module `fusile._core`.
#pragma once

#include <nanobind/nanobind.h>

namespace fusile::python {

void bind_graph(nanobind::module_& module);
void bind_program(nanobind::module_& module);
void bind_reference(nanobind::module_& module);

}  // namespace fusile::python
