#include "exporter/exporter.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "gil.h"
#include "ir/builder.h"
#include "library.h"
#include "support/interrupt.h"

namespace fusile::python {
namespace {

using namespace nb::literals;

class Exporter {
 public:
  explicit Exporter(nb::handle path) : exporter_(std::in_place, path_from(path)) {}

  void add_target(const std::string& name, const ir::Builder& builder,
                  std::vector<model::Port> ports, const nb::list& initial, const nb::list& weights,
                  std::vector<std::string> output_names, const nb::callable& listener) {
    exporter::Source source{builder.graph(), std::move(ports), {}, {}, std::move(output_names)};
    std::vector<nb::object> owners;
    const auto read = [&](nb::handle object, Role role) {
      std::optional<Array> array = read_array(object, role);
      if (!array) throw Error("{} is no array.", role);
      owners.push_back(array->object);
      return array->tensor;
    };
    for (const nb::handle value : initial) {
      const Role role{"state", source.initial.size()};
      source.initial.push_back(value.is_none() ? std::nullopt : std::optional(read(value, role)));
    }
    for (const nb::handle weight : weights)
      source.weights.push_back(read(weight, {"weight", source.weights.size()}));

    exporter::Exporter& exporter = open();
    const GilRelease released;
    const Interruptible exporting([&] { released.check_signals(); });
    exporter.add_target(name, std::move(source),
                        [&](const std::string& stage, int done, int total) {
                          released.check_signals();
                          const nb::gil_scoped_acquire held;
                          listener(stage, done, total);
                        });
  }

  void finish() {
    open().finish();
    discard();
  }

  void discard() { exporter_.reset(); }

 private:
  exporter::Exporter& open() {
    if (!exporter_) throw Error("the export is over.");
    return *exporter_;
  }

  std::optional<exporter::Exporter> exporter_;
};

}  // namespace

void bind_exporter(nb::module_& module) {
  nb::class_<Exporter>(module, "Exporter")
      .def(nb::init<nb::handle>(), "path"_a)
      .def("add_target", &Exporter::add_target, "name"_a, "builder"_a, "ports"_a, "initial"_a,
           "weights"_a, "output_names"_a, "listener"_a)
      .def("finish", &Exporter::finish)
      .def("discard", &Exporter::discard);
  module.def("cpu_targets", exporter::cpu_targets);
  module.def("default_cpu_targets", exporter::default_cpu_targets);
  module.def("cuda_targets", exporter::cuda_targets);
}

}  // namespace fusile::python
