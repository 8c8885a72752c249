// From the inputs of a call to the arguments of a plan.
#pragma once

#include "model/processor.h"

namespace fusile::model {

/// A plan takes dense and aligned tensors on its own device, so host inputs that are not are
/// copied.
class Arguments {
 public:
  /// Raises an ArgumentError unless the inputs are as the ports declare.
  Arguments(const Interface& interface, std::span<const runtime::Argument> inputs,
            std::span<const runtime::Tensor> state, const Processor& processor, void* stream);

  /// Gives updated inputs the values of their copies.
  void write_back() const;

  std::vector<runtime::Argument> all;
  std::vector<int64_t> sizes;  // as Interface::sizes

 private:
  struct Copy {
    const runtime::Tensor* original;
    runtime::Tensor on_host, on_device;
    bool is_updated;
  };

  runtime::Argument take_input(const Parameter& parameter, const runtime::Argument& given);
  runtime::Argument make_seed(const Parameter& parameter);
  void take_size(const Parameter& parameter, size_t axis, int64_t value);
  runtime::Tensor take_memory(const Parameter& parameter, const runtime::Tensor& given);
  void* own(const runtime::Device& device, size_t bytes);
  void check_overlap(const Interface& interface, std::span<const runtime::Argument> inputs) const;

  const Processor& processor_;
  void* stream_;
  std::vector<const Port*> givers_;  // for each size, the port that gave its value
  std::vector<Copy> copies_;
  std::vector<std::shared_ptr<void>> memory_;
};

}  // namespace fusile::model
