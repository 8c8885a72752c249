#include "runtime/weights.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <numeric>
#include <unordered_map>

#include "bindings.h"
#include "support/error.h"
#include "support/hash.h"
#include "torch_library.h"

namespace fusile::python {
namespace {

using namespace nb::literals;

void make_weights(runtime::Weights* self, const nb::list& arrays,
                  const std::vector<std::string>& stamps, const runtime::Weights* previous) {
  if (arrays.size() != stamps.size()) throw Error("each weight needs one stamp.");
  std::vector<runtime::Weight> all;
  for (const nb::handle object : arrays) {
    std::optional<Array> array = read_array(object, {"weight", all.size()});
    if (!array || !array->object.is(object)) {
      throw Error("weight {} cannot be read where it lies. Pass a plain, aligned tensor or array.",
                  all.size());
    }
    all.push_back({std::move(array->tensor), stamps[all.size()]});
  }
  new (self) runtime::Weights(std::move(all), previous);
}

/// A cache keyed by the tensors at fixed positions of a list. An entry is valid while the tensors
/// keep their locations, their versions, and the first bytes that were given as samples.
class Watch {
 public:
  explicit Watch(std::vector<size_t> positions) : positions_(std::move(positions)) {}

  std::vector<uint64_t> locations_in(const nb::list& arguments) const {
    const Torch& torch = Torch::get();
    std::vector<uint64_t> locations;
    locations.reserve(positions_.size());
    for (const size_t position : positions_)
      locations.push_back(torch.location_of(item(arguments, position)));
    return locations;
  }

  nb::object find(const nb::list& arguments) const {
    const Torch& torch = Torch::get();
    const std::vector<uint64_t> locations = locations_in(arguments);
    const auto found = entries_.find(key_of(locations));
    if (found == entries_.end()) return nb::none();
    const std::shared_ptr<const Entry> entry = found->second;
    if (entry->locations != locations) return nb::none();
    for (const auto& sample : entry->samples) __builtin_prefetch(sample.first);
    for (size_t i = 0; i < positions_.size(); ++i) {
      const int64_t version = entry->versions[i];
      if (version >= 0 && version != torch.version_of(item(arguments, positions_[i])))
        return nb::none();
    }
    for (const auto& [address, sample] : entry->samples) {
      if (std::memcmp(address, sample.data(), sample.size()) != 0) return nb::none();
    }
    return entry->value;
  }

  /// A negative version is not checked. Returns the key that `forget` takes.
  uint64_t add(const nb::list& arguments, std::vector<int64_t> versions,
               const std::vector<nb::bytes>& samples, nb::object value) {
    if (versions.size() != positions_.size() || samples.size() != positions_.size())
      throw Error("each tensor needs one version and one sample.");
    Entry made{locations_in(arguments), std::move(versions), {}, std::move(value)};
    for (size_t i = 0; i < samples.size(); ++i) {
      if (samples[i].size() > 0)
        made.samples.emplace_back(Torch::get().address_of(arguments[positions_[i]]),
                                  std::string(samples[i].c_str(), samples[i].size()));
    }
    auto entry = std::make_shared<const Entry>(std::move(made));
    const uint64_t key = key_of(entry->locations);
    entries_[key].swap(entry);
    return key;
  }

  // Freeing a value may run code that re-enters this class, so the entry is removed from the table
  // first.
  void forget(uint64_t key) { const auto gone = entries_.extract(key); }

 private:
  struct Entry {
    std::vector<uint64_t> locations;
    std::vector<int64_t> versions;
    std::vector<std::pair<const void*, std::string>> samples;
    nb::object value;
  };

  static nb::handle item(const nb::list& list, size_t position) {
    if (position >= list.size()) throw Error("there is no argument {}.", position);
    return PyList_GET_ITEM(list.ptr(), position);
  }

  static uint64_t key_of(const std::vector<uint64_t>& locations) {
    return std::accumulate(locations.begin(), locations.end(), uint64_t{0}, mix);
  }

  std::vector<size_t> positions_;
  std::unordered_map<uint64_t, std::shared_ptr<const Entry>> entries_;
};

}  // namespace

void bind_weights(nb::module_& module) {
  nb::class_<runtime::Weights>(module, "Weights", nb::dynamic_attr())
      .def("__init__", make_weights, "arrays"_a, "stamps"_a, "previous"_a = nb::none());
  nb::class_<Watch>(module, "Watch")
      .def(nb::init<std::vector<size_t>>(), "positions"_a)
      .def("locations_in", &Watch::locations_in, "arguments"_a)
      .def("find", &Watch::find, "arguments"_a)
      .def("add", &Watch::add, "arguments"_a, "versions"_a, "samples"_a, "value"_a)
      .def("forget", &Watch::forget, "key"_a);
}

}  // namespace fusile::python
