#include "exporter/exporter.h"

#include <algorithm>
#include <limits>

#include "model/interface.h"
#include "support/error.h"

namespace fusile::exporter {
namespace {

using Kind = ir::Argument::Kind;
using model::Port;
using Limits = std::numeric_limits<int64_t>;

/// An output's extent is named by its formula.
model::Extent extent_for(const sym::Expr& e, const Domain& domain) {
  Point example;
  for (const model::Extent& size : domain.sizes) example.push_back(size.example);
  const auto [least, most] = bounds_of(e, domain.box);
  const auto held = [](long double bound) {
    return static_cast<int64_t>(std::clamp<long double>(bound, Limits::min(), Limits::max()));
  };
  const auto name_of = [&](sym::Symbol size) { return domain.sizes[size.id].name; };
  return {e.is_constant() ? "" : to_string(e, name_of), held(least), held(most),
          value_at(e, example)};
}

std::vector<Port> describe_outputs(const Domain& domain, const std::vector<std::string>& names) {
  const ir::Graph& graph = domain.graph;
  if (names.size() != graph.outputs.size() + graph.size_outputs.size())
    throw Error("each output needs one name.");
  std::vector<Port> ports;
  const auto add = [&](const char* kind, ir::DType dtype, const ir::Shape& extents) {
    Port port{names[ports.size()], "output", kind, to_string(dtype)};
    for (const sym::Expr& e : extents)
      port.extents.push_back(extent_for(domain.in_sizes(e), domain));
    ports.push_back(std::move(port));
  };
  for (const ir::Output& output : graph.outputs)
    add("tensor", graph[output.value].dtype, graph[output.value].shape);
  for (const sym::Expr& size : graph.size_outputs) add("integer", ir::DType::I64, {size});
  return ports;
}

Port completed(Port port, const ir::Argument& argument, size_t number) {
  const bool is_integer = argument.kind == Kind::Integer;
  port.kind = argument.kind == Kind::Tensor ? "tensor" : (is_integer ? "integer" : "real");
  port.dtype = to_string(is_integer ? ir::DType::I64 : argument.dtype);
  if (is_integer && port.extents.empty()) {
    // A seed's example is large, as nearly all real seeds are.
    const int64_t example = port.role == "seed" ? int64_t{1} << 40 : 1;
    const std::string name = port.role == "seed" ? format("seed {}", number) : port.name;
    port.extents = {{name, Limits::min(), Limits::max(), example}};
  }
  if (argument.kind == Kind::Tensor && port.extents.size() != argument.rank)
    throw Error("'{}' needs an extent for each of its {} axes.", port.name, argument.rank);
  return port;
}

}  // namespace

void Exporter::add_target(const std::string& name, Source source, const Listener& listener) {
  const std::unique_ptr<Backend> backend = backend_for(name);
  if (std::ranges::count(manifest_.targets, name, &model::Target::name) > 0) return;
  std::vector<Port> arguments = describe_arguments(source);
  const Domain domain(std::move(source.graph), arguments);
  std::vector<Port> outputs = describe_outputs(domain, source.output_names);
  if (manifest_.targets.empty()) {
    manifest_ = {std::move(arguments), std::move(outputs)};
  } else if (model::encode(arguments) != model::encode(manifest_.arguments) ||
             outputs.size() != manifest_.outputs.size()) {
    throw Error("the model has other inputs or outputs for {} than for {}. Export each by itself.",
                name, manifest_.targets[0].name);
  }

  const std::vector<CoveringPlan> plans = cover(
      domain,
      [&](const ir::Graph& graph, sym::Oracle& oracle) { return backend->plan(graph, oracle); },
      backend->plans_for_speed, [&](int done) { listener("making plans", done, 0); });
  manifest_.targets.push_back(
      write_target(*backend, domain, plans, source.weights, out_, listener));
}

void Exporter::finish() {
  if (manifest_.targets.empty()) throw Error("there is nothing to export for. Name a target.");
  out_.finish(manifest_);
}

std::vector<Port> Exporter::describe_arguments(const Source& source) {
  const ir::Graph& graph = source.graph;
  if (source.ports.size() != graph.arguments.size() || source.initial.size() != source.ports.size())
    throw Error("each argument needs one port.");
  std::vector<Port> ports;
  for (size_t i = 0; i < source.ports.size(); ++i)
    ports.push_back(completed(source.ports[i], graph.arguments[i], i));
  for (const ir::Update& update : graph.updates) ports[update.argument].is_updated = true;
  if (const auto fault = model::fault_in(ports, {}))
    throw Error("the model cannot be exported: {}.", *fault);
  for (size_t i = 0; i < ports.size(); ++i) {
    const std::optional<runtime::Tensor>& value = source.initial[i];
    if (value && ports[i].role == "state") ports[i].initial = write_initial(*value, ports[i]);
  }
  return ports;
}

model::Span Exporter::write_initial(const runtime::Tensor& value, const Port& port) {
  runtime::Tensor dense = model::Interface({&port, 1}).parameters[0].fixed_layout();
  if (value.dtype != dense.dtype || value.shape != dense.shape || !value.place.is_host()) {
    throw Error("the first value of '{}' must be {} with shape {}, on the CPU.", port.name,
                dense.dtype, dense.shape);
  }
  std::string bytes(extent_of(dense).bytes, '\0');
  dense.data = bytes.data();
  copy_elements(dense, value);
  return bytes.find_first_not_of('\0') == std::string::npos ? model::Span{}
                                                            : out_.add("state", bytes);
}

}  // namespace fusile::exporter
