#include "model/model_file.h"

namespace fusile::model {

ModelFile::ModelFile(const std::string& path)
    : Container(path), manifest(read_manifest()), interface(manifest.arguments) {
  for (const Parameter& parameter : interface.parameters) {
    const size_t stored = bytes(parameter.port->initial).size();
    expect(stored == 0 || (parameter.role == Parameter::Role::State &&
                           stored == extent_of(parameter.fixed_layout()).bytes),
           "a state's first value has the wrong size");
  }
  for (const Target& target : manifest.targets) check(target);
}

Manifest ModelFile::read_manifest() const {
  auto stored = read<Manifest>(label().manifest);
  if (const auto fault = fault_in(stored.arguments, stored.outputs)) refuse(*fault);
  return stored;
}

runtime::Arithmetic ModelFile::arithmetic(Instructions instructions) const {
  using Op = runtime::Arithmetic::Instruction::Op;
  size_t slots = interface.sizes.size();
  for (const auto& [op, a, b, _] : instructions) {
    expect(op <= Op::Max, "it has an unknown instruction");
    // A constant has slot 0 as its unused operands, and that may be its own slot.
    for (const Slot operand : {a, b}) expect_within(operand, slots + (op == Op::Constant ? 1 : 0));
    ++slots;
  }
  return {static_cast<int>(interface.sizes.size()), std::move(instructions)};
}

void ModelFile::check(const Target& target) const {
  const size_t slots = arithmetic(target.arithmetic).slot_count();
  const auto check_condition = [&](const Condition& condition) {
    expect_within(condition.value, slots);
    expect_within(condition.relation, Condition::NonZero + 1);
  };
  for (const Requirement& requirement : target.requirements) {
    check_condition(requirement.condition);
    for (const Slot value : requirement.values) expect_within(value, slots);
  }
  for (const PlanEntry& entry : target.plans) {
    for (const Condition& guard : entry.guards) check_condition(guard);
    for (const Condition& preference : entry.preferences) check_condition(preference);
    bytes(entry.plan);
  }
  for (const Kernel& kernel : target.kernels) bytes(kernel.code);
  for (const Span weight : target.weights) bytes(weight);
}

}  // namespace fusile::model
