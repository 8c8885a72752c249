#include "model/interface.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "support/text.h"

namespace fusile::model {
namespace {

constexpr std::array<std::string_view, 3> kRoles{"input", "state", "seed"};
constexpr std::array<std::string_view, 3> kKinds{"tensor", "integer", "real"};

size_t position_in(const std::array<std::string_view, 3>& names, const std::string& name) {
  return std::ranges::find(names, name) - names.begin();
}

/// The most bytes that a tensor of this port can have. A double cannot overflow.
double most_bytes(const Port& port) {
  double bytes = ir::bytes(ir::dtype_named(port.dtype).value());
  for (const Extent& extent : port.extents)
    bytes *= std::max(1.0, static_cast<double>(extent.most));
  return bytes;
}

const char* fault_in(const Port& port) {
  if (position_in(kKinds, port.kind) == kKinds.size()) return "is of an unknown kind";
  if (!ir::dtype_named(port.dtype)) return "has an unknown dtype";
  if (port.extents.size() > kMostRank) return "has more than 64 axes";
  return nullptr;
}

const char* fault_in_argument(const Port& port) {
  if (const char* fault = fault_in(port)) return fault;
  if (position_in(kRoles, port.role) == kRoles.size()) return "has an unknown role";
  const bool is_tensor = port.kind == "tensor";
  for (const auto& [name, least, most, example] : port.extents) {
    if (least > example || example > most || (is_tensor && least < 0))
      return "has an example size outside its range";
    if (name.empty() && least != most) return "has a range of sizes with no name";
    if (!name.empty() && port.role == "state") return "is state whose shape is not fixed";
  }
  if (!is_tensor) {
    const bool fits = port.extents.size() == (port.kind == "integer" ? 1 : 0) &&
                      port.role != "state" && !port.is_updated;
    return fits ? nullptr : "is a number described as a tensor";
  }
  std::vector<int> axes(port.extents.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::ranges::is_permutation(port.order, axes)) return "has no order for its axes";
  if (port.role == "seed" && (!axes.empty() || port.dtype != "int64"))
    return "is a seed that is not one int64";
  return nullptr;
}

}  // namespace

std::vector<Extent> sizes_of(std::span<const Port> arguments) {
  std::vector<Extent> sizes;
  std::set<std::string_view> names{""};
  for (const Port& port : arguments) {
    for (const Extent& extent : port.extents) {
      if (names.insert(extent.name).second) sizes.push_back(extent);
    }
  }
  return sizes;
}

std::string describe(std::span<const Extent> sizes, std::span<const int64_t> values) {
  size_t next = 0;
  return join(sizes, ", ",
              [&](const Extent& size) { return format("{} = {}", size.name, values[next++]); });
}

std::optional<std::string> fault_in(std::span<const Port> arguments,
                                    std::span<const Port> outputs) {
  std::map<std::string_view, const Extent*> sizes;
  double state_bytes = 0;
  for (const Port& port : arguments) {
    if (const char* fault = fault_in_argument(port)) return format("'{}' {}", port.name, fault);
    if (port.role == "state") state_bytes += most_bytes(port);
    for (const Extent& extent : port.extents) {
      if (!extent.name.empty() && *sizes.try_emplace(extent.name, &extent).first->second != extent)
        return format("the size '{}' is declared in two ways", extent.name);
    }
  }
  if (state_bytes > kMostStateBytes) return "its state is over the limit of 1 TiB";
  for (const Port& port : outputs) {
    if (const char* fault = fault_in(port)) return format("'{}' {}", port.name, fault);
  }
  return std::nullopt;
}

runtime::Tensor Parameter::fixed_layout() const {
  runtime::Tensor layout{.dtype = dtype};
  for (const Extent& extent : port->extents) layout.shape.push_back(extent.most);
  layout.strides = strides_in_order(layout.shape, port->order);
  return layout;
}

Interface::Interface(std::span<const Port> arguments) : sizes(sizes_of(arguments)) {
  std::map<std::string_view, int> positions{{"", -1}};
  for (int i = 0; i < sizes.size(); ++i) positions[sizes[i].name] = i;
  parameters.reserve(arguments.size());
  for (const Port& port : arguments) {
    Parameter& parameter = parameters.emplace_back(
        Parameter{&port, static_cast<Parameter::Role>(position_in(kRoles, port.role)),
                  static_cast<Parameter::Kind>(position_in(kKinds, port.kind)),
                  ir::dtype_named(port.dtype).value()});
    for (const Extent& extent : port.extents) parameter.sizes.push_back(positions[extent.name]);
    if (parameter.role == Parameter::Role::Input) inputs.push_back(&parameter);
    if (parameter.role == Parameter::Role::State) state.push_back(&parameter);
  }
}

}  // namespace fusile::model
