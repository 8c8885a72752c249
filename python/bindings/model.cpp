#include "model/model.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <set>

#include "array_caller.h"
#include "bindings.h"

namespace fusile::python {
namespace {

using model::Extent;
using model::Model;
using model::Port;
using model::State;
using namespace nb::literals;

nb::list run(const Model& model, nb::handle inputs, State* state, Model::Times* times) {
  const std::vector<const model::Parameter*>& expected = model.file().interface.inputs;
  ArrayCaller caller;
  caller.read_inputs(inputs, [&](size_t i) {
    return i < expected.size() ? expected[i]->kind : ir::Argument::Kind::Tensor;
  });
  caller.place = model.place_of_outputs(caller.arguments());
  caller.choose_library(/*wants_torch=*/false);
  std::vector<size_t> updated;
  for (size_t i = 0; i < std::min(expected.size(), caller.arguments().size()); ++i) {
    if (expected[i]->port->is_updated) updated.push_back(i);
  }
  caller.mark_changed(updated);
  if (Torch::if_used() != nullptr) Torch::adopt_thread_count();
  const auto [buffers, sizes] = model.run(caller.arguments(), state, caller, times);
  return caller.outputs(buffers, sizes);
}

std::vector<Port> ports_of(const std::vector<const model::Parameter*>& parameters) {
  std::vector<Port> ports;
  ports.reserve(parameters.size());
  for (const model::Parameter* parameter : parameters) ports.push_back(*parameter->port);
  return ports;
}

struct Contents {
  int64_t bytes;
  std::vector<Port> inputs, state, outputs;
  nb::list targets;
};

Contents inspect_file(nb::handle path) {
  const model::ModelFile file(path_from(path));
  Contents contents{file.label().file_bytes, ports_of(file.interface.inputs),
                    ports_of(file.interface.state), file.manifest.outputs};
  for (const model::Target& target : file.manifest.targets) {
    std::vector<std::string> kernels;
    int64_t code_bytes = 0, weight_bytes = 0;
    for (const model::Kernel& kernel : target.kernels) {
      kernels.push_back(kernel.name);
      code_bytes += kernel.code.bytes;
    }
    std::set<int64_t> counted;
    for (const auto [offset, bytes] : target.weights)
      weight_bytes += counted.insert(offset).second ? bytes : 0;
    contents.targets.append(nb::make_tuple(target.name, target.plans.size(), kernels, code_bytes,
                                           weight_bytes, model::runs_here(target)));
  }
  return contents;
}

void bind_ports(nb::module_& module) {
  nb::class_<Extent>(module, "Extent")
      .def(nb::init<std::string, int64_t, int64_t, int64_t>(), "name"_a, "least"_a, "most"_a,
           "example"_a)
      .def_ro("name", &Extent::name)
      .def_ro("least", &Extent::least)
      .def_ro("most", &Extent::most)
      .def_ro("example", &Extent::example);
  const auto make_port = [](Port* self, std::string name, std::string role,
                            std::vector<Extent> extents, std::vector<int> order) {
    new (self) Port{std::move(name), std::move(role), "", "", std::move(extents), std::move(order)};
  };
  nb::class_<Port>(module, "Port")
      .def("__init__", make_port, "name"_a, "role"_a, "extents"_a, "order"_a)
      .def_ro("name", &Port::name)
      .def_ro("role", &Port::role)
      .def_ro("kind", &Port::kind)
      .def_ro("dtype", &Port::dtype)
      .def_ro("extents", &Port::extents)
      .def_ro("order", &Port::order)
      .def_ro("is_updated", &Port::is_updated);
}

}  // namespace

std::string path_from(nb::handle path) {
  PyObject* converted = nullptr;
  if (PyUnicode_FSConverter(path.ptr(), static_cast<void*>(&converted)) == 0)
    throw nb::python_error();
  return nb::steal<nb::bytes>(converted).c_str();
}

void bind_model(nb::module_& module) {
  bind_ports(module);
  nb::class_<State>(module, "State").def("reset", &State::reset).def("copy", &State::copy);

  const auto load = [](Model* self, nb::handle path, const std::optional<std::string>& device,
                       std::optional<int> threads) {
    if (threads == 0) throw Error("0 threads were asked for. Ask for at least 1.");
    const std::string name = path_from(path);
    const GilRelease released;
    new (self) Model(name, {device.value_or(""), threads.value_or(0)});
  };
  const auto call = [](const Model& self, nb::handle inputs, State* state) {
    return run(self, inputs, state, nullptr);
  };
  const auto time = [](const Model& self, nb::handle inputs, State* state) {
    Model::Times times;
    run(self, inputs, state, &times);
    return times;
  };
  nb::class_<Model>(module, "Model")
      .def("__init__", load, "path"_a, "device"_a.none(), "threads"_a.none())
      .def_prop_ro("inputs", [](const Model& m) { return ports_of(m.file().interface.inputs); })
      .def_prop_ro("state", [](const Model& m) { return ports_of(m.file().interface.state); })
      .def_prop_ro("outputs", [](const Model& m) { return m.file().manifest.outputs; })
      .def_prop_ro("target", [](const Model& m) { return m.target().name; })
      .def("new_state", &Model::new_state)
      .def("run", call, "inputs"_a, "state"_a.none())
      .def("time", time, "inputs"_a, "state"_a.none());

  nb::class_<Contents>(module, "Contents")
      .def_prop_ro("version", [](const Contents&) { return model::kVersion; })
      .def_ro("bytes", &Contents::bytes)
      .def_ro("inputs", &Contents::inputs)
      .def_ro("state", &Contents::state)
      .def_ro("outputs", &Contents::outputs)
      .def_ro("targets", &Contents::targets);
  module.def("inspect_file", inspect_file, "path"_a);
}

}  // namespace fusile::python
