// Writes a graph, with its weights and its kernels for every declared size, as one file.
#pragma once

#include "exporter/target_writer.h"

namespace fusile::exporter {

/// A model as a front end has lowered it for one kind of device. All its tensors are on the host.
struct Source {
  ir::Graph graph;
  /// One for each argument, with its name, role, extents and order. The graph gives the rest.
  std::vector<model::Port> ports;
  std::vector<std::optional<runtime::Tensor>> initial;  // by port: a state's first value
  std::vector<runtime::Tensor> weights;
  std::vector<std::string> output_names;  // of the outputs and then the size outputs
};

/// The file appears at `path` only on `finish`. If that is never called, nothing is left behind.
class Exporter {
 public:
  explicit Exporter(const std::string& path) : out_(path) {}

  /// See `backend_for`. The sources of all targets must have the same ports.
  void add_target(const std::string& name, Source source, const Listener& listener);
  void finish();

 private:
  std::vector<model::Port> describe_arguments(const Source& source);
  model::Span write_initial(const runtime::Tensor& value, const model::Port& port);

  ContainerWriter out_;
  model::Manifest manifest_;
};

}  // namespace fusile::exporter
