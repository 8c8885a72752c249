#include "bindings.h"
#include "runtime/stats.h"

namespace nb = nanobind;

namespace fusile::python {

void bind_program(nb::module_& module) {
  module.def("stats", [] {
    nb::dict totals;
    for (size_t i = 0; i < runtime::kStatNames.size(); ++i)
      totals[runtime::kStatNames[i].data()] = runtime::total(static_cast<runtime::Stat>(i));
    return totals;
  });
}

}  // namespace fusile::python
