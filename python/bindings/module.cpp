#include "bindings.h"
#include "ir/composites/sorting.h"
#include "support/error.h"

namespace nb = nanobind;

namespace fusile::python {
namespace {

/// Translates C++ exceptions of type `Native` to a new Python class. Translations that are
/// registered later are tried first.
template <class Native, class... Bases>
nb::object bind_error(nb::module_& module, const char* name, const Bases&... bases) {
  nb::exception<Native> type(module, name, nb::make_tuple(nb::handle(bases)...));
  type.attr("__module__") = "fusile";
  return type;
}

}  // namespace
}  // namespace fusile::python

NB_MODULE(_core, module) {
  using namespace fusile;
  // Programs held by other libraries' caches outlive the module at exit.
  nb::set_leak_warnings(false);

  const nb::object error =
      python::bind_error<Error>(module, "Error", PyExc_ValueError, PyExc_RuntimeError);
  python::bind_error<IndexError>(module, "OutOfRangeError", error, PyExc_IndexError);
  python::bind_error<InternalError>(module, "InternalError", error);

  module.attr("VERSION") = FUSILE_VERSION;
  module.attr("FEW_PLACES") = ir::kFewPlaces;
  python::bind_graph(module);
  python::bind_weights(module);
  python::bind_program(module);
  python::bind_model(module);
  python::bind_exporter(module);
  python::bind_reference(module);
}
