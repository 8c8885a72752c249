#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "bindings.h"
#include "caller.h"
#include "compiler/devices.h"
#include "compiler/plan_cache.h"
#include "cpu/threads.h"
#include "ir/builder.h"
#include "runtime/cache.h"
#include "runtime/graph_archive.h"
#include "runtime/sort.h"
#include "runtime/stats.h"
#include "runtime/weights.h"
#include "support/interrupt.h"

namespace fusile::python {
namespace {

using compiler::Report;
using compiler::StepReport;
using namespace nb::literals;

std::vector<runtime::Callee> native_callees(const nb::tuple& callees) {
  std::vector<runtime::Callee> native;
  for (const nb::handle callee : callees) {
    native.push_back(nb::isinstance<NativeCallee>(callee) ? nb::cast<NativeCallee>(callee).function
                                                          : nullptr);
  }
  return native;
}

/// Called after a call that has made a plan. Never released, since the interpreter ends first.
nb::handle plan_listener;

class Program {
 public:
  Program(const ir::Builder& builder, nb::handle callees, bool wants_torch, bool replays)
      : Program(builder.graph(), callees, wants_torch, replays) {}
  Program(ir::Graph graph, nb::handle callees, bool wants_torch, bool replays)
      : callees_(callees),
        program_(std::move(graph), native_callees(callees_)),
        wants_torch_(wants_torch),
        replays_(replays) {}

  nb::tuple state() const {
    const std::string graph = runtime::to_bytes(program_.graph());
    return nb::make_tuple(nb::bytes(graph.data(), graph.size()), callees_, wants_torch_, replays_);
  }
  static void restore(Program* self, const nb::tuple& state) {
    const auto graph = nb::cast<nb::bytes>(state[0]);
    new (self) Program(runtime::graph_from({graph.c_str(), graph.size()}), state[1],
                       nb::cast<bool>(state[2]), nb::cast<bool>(state[3]));
  }

  nb::list call(nb::handle arguments, nb::handle device, const runtime::Weights* weights) const {
    PythonCaller caller(program_, callees_, arguments, device, wants_torch_);
    caller.weights = weights;
    caller.replays = replays_;
    const cpu::ThreadCount count(threads);
    const int64_t plans = runtime::total(runtime::Stat::Plans);
    nb::list outputs = caller.run();
    tell_listener(plans);
    return outputs;
  }

  nb::object call_if_ready(nb::handle arguments, nb::handle device,
                           const runtime::Weights* weights) const {
    PythonCaller caller(program_, callees_, arguments, device, wants_torch_);
    caller.weights = weights;
    caller.replays = replays_;
    return program_.is_ready(caller.arguments(), caller.place) ? nb::object(caller.run())
                                                               : nb::none();
  }

  void tune(nb::handle arguments, nb::handle device, const runtime::Weights* weights,
            const nb::callable& listener) const {
    PythonCaller caller(program_, callees_, arguments, device, wants_torch_);
    caller.weights = weights;
    Torch::adopt_thread_count();
    const int64_t plans = runtime::total(runtime::Stat::Plans);
    program_.tune(caller.arguments(), caller, [&](int done, int total) {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      listener(done, total);
    });
    tell_listener(plans);
  }

  nb::list inspect(nb::handle arguments, nb::handle device, const runtime::Weights* weights) const {
    PythonCaller caller(program_, callees_, arguments, device, wants_torch_);
    caller.weights = weights;
    return caller.inspect();
  }

  Report report(nb::handle arguments, nb::handle device, const runtime::Weights* weights,
                bool measure) const {
    PythonCaller caller(program_, callees_, arguments, device, wants_torch_);
    caller.weights = weights;
    Report report;
    if (measure) {
      caller.run(&report);
    } else {
      caller.run_detached([&] {
        const Interruptible planning([&] { caller.check_interrupt(); });
        report = program_.report(caller.arguments(), caller.place);
      });
    }
    return report;
  }

  bool is_ready(nb::handle arguments, nb::handle device) const {
    const PythonCaller caller(program_, callees_, arguments, device, wants_torch_);
    return program_.is_ready(caller.arguments(), caller.place);
  }

  std::optional<Report> last_report() const { return program_.last_report(); }

  /// A callee may refer to the object that holds the program, so the garbage collector must be able
  /// to see the callees.
  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (nb::inst_ready(self)) Py_VISIT(nb::inst_ptr<Program>(self)->callees_.ptr());
    return 0;
  }

  int threads = 0;

 private:
  void tell_listener(int64_t plans_before) const {
    if (wants_torch_ && plan_listener && runtime::total(runtime::Stat::Plans) != plans_before)
      plan_listener();
  }

  nb::tuple callees_;
  compiler::Program program_;
  bool wants_torch_;
  bool replays_;
};

void bind_reports(nb::module_& module) {
  nb::class_<compiler::Candidate>(module, "Candidate")
      .def_ro("name", &compiler::Candidate::name)
      .def_ro("seconds", &compiler::Candidate::seconds)
      .def_ro("is_chosen", &compiler::Candidate::is_chosen);
  nb::class_<StepReport>(module, "Step")
      .def_ro("candidates", &StepReport::candidates)
      .def_prop_ro("callee",
                   [](const StepReport& step) {
                     return step.callee < 0 ? std::nullopt : std::optional(step.callee);
                   })
      .def_ro("name", &StepReport::name)
      .def_ro("schedule", &StepReport::schedule)
      .def_ro("source", &StepReport::source)
      .def_ro("boundary", &StepReport::boundary)
      .def_ro("origins", &StepReport::origins)
      .def_ro("bytes", &StepReport::bytes)
      .def_ro("seconds", &StepReport::seconds);
  nb::class_<Report>(module, "Report")
      .def_ro("guards", &Report::guards)
      .def_ro("steps", &Report::steps);
}

void bind_process_state(nb::module_& module) {
  module.def("stats", [] {
    nb::dict totals;
    for (size_t i = 0; i < runtime::kStatNames.size(); ++i) {
      totals[runtime::kStatNames[i].data()] = runtime::total(static_cast<runtime::Stat>(i));
    }
    return totals;
  });
  module.def("count_fallbacks", [](int64_t ops) { count(runtime::Stat::Fallbacks, ops); });

  using runtime::CacheUsage;
  nb::class_<CacheUsage>(module, "CacheUsage")
      .def_prop_ro("folder",
                   [](const CacheUsage& usage) {
                     return nb::steal(PyUnicode_DecodeFSDefault(usage.folder.c_str()));
                   })
      .def_ro("entries", &CacheUsage::entries)
      .def_ro("bytes", &CacheUsage::bytes)
      .def_ro("limit_bytes", &CacheUsage::limit_bytes);
  module.def("cache_usage", runtime::cache_usage);
  module.def("clear_cache", runtime::clear_cache);

  module.def("cache_plans", compiler::cache_plans, "build"_a);
  module.def("on_new_plan", [](nb::handle listener) {
    std::exchange(plan_listener, listener.inc_ref()).dec_ref();
  });
  module.def("take_used_cache_entries", [] {
    nb::list entries;
    for (const auto& [name, bytes] : runtime::take_used_entries())
      entries.append(nb::make_tuple(name, nb::bytes(bytes.data(), bytes.size())));
    return entries;
  });
  module.def("adopt_cache_entry", [](const std::string& name, const nb::bytes& bytes) {
    runtime::adopt_entry({name, {bytes.c_str(), bytes.size()}});
  });

  module.def("describe_cpu",
             [] { return compiler::target_of(compiler::memory_at({})).describe(); });
  module.def("describe_gpu", [](uint16_t gpu) {
    return compiler::target_of(compiler::memory_at({gpu})).describe();
  });
}

}  // namespace

void bind_program(nb::module_& module) {
  const nb::class_<NativeCallee> native_callee(module, "NativeCallee");
  module.attr("rank") = NativeCallee{runtime::rank};
  bind_reports(module);

  static const std::array<PyType_Slot, 2> slots{
      {{Py_tp_traverse, reinterpret_cast<void*>(Program::traverse)}, {0, nullptr}}};
  nb::class_<Program>(module, "Program", nb::type_slots(slots.data()))
      .def(nb::init<const ir::Builder&, nb::handle, bool, bool>(), "builder"_a,
           "callees"_a = nb::tuple(), nb::kw_only(), "torch"_a = false, "replays"_a = false)
      .def("__call__", &Program::call, "arguments"_a.none(), "device"_a = nb::none(),
           "weights"_a = nb::none())
      .def("report", &Program::report, "arguments"_a.none(), "device"_a = nb::none(),
           "weights"_a = nb::none(), nb::kw_only(), "measure"_a = false)
      .def("call_if_ready", &Program::call_if_ready, "arguments"_a, "device"_a.none(),
           "weights"_a.none())
      .def("tune", &Program::tune, "arguments"_a, "device"_a.none(), "weights"_a.none(),
           "listener"_a)
      .def("inspect", &Program::inspect, "arguments"_a, "device"_a.none(), "weights"_a.none())
      .def("__getstate__", &Program::state)
      .def("__setstate__", &Program::restore)
      .def("is_ready", &Program::is_ready, "arguments"_a.none(), "device"_a = nb::none())
      .def_rw("threads", &Program::threads)
      .def("last_report", &Program::last_report);

  bind_process_state(module);
}

}  // namespace fusile::python
