#include "tensor_fields.h"

#include <nanobind/stl/tuple.h>

#include <algorithm>

#include "allocators.h"
#include "support/hash.h"

namespace fusile::python {
namespace {

// Lower bounds on the objects' sizes in every release.
constexpr size_t kObjectWords = 4, kTensorWords = 20, kStorageWords = 6;
// The version counter follows the storage by this many words, and holds a count after its header.
constexpr size_t kCounterAfterStorage = 3, kCounterHeaderWords = 2;

const uintptr_t* words_at(uintptr_t address) {
  return reinterpret_cast<const uintptr_t*>(address);  // NOLINT(performance-no-int-to-ptr)
}

const uintptr_t* words_of(nb::handle object) {
  return reinterpret_cast<const uintptr_t*>(object.ptr());
}

}  // namespace

// Finds the fields by searching a probe tensor's objects for their known values.
std::optional<TensorFields> TensorFields::find(nb::handle torch) {
  if (!is_known_release(torch)) return std::nullopt;
  constexpr uintptr_t kOffset = 1234;
  constexpr int64_t kVersion = 3;
  const auto [probe, impl, storage_impl, data] =
      nb::cast<std::tuple<nb::object, uintptr_t, uintptr_t, uintptr_t>>(
          nb::module_::import_("fusile._torch.internals").attr("probe_tensor")(kOffset, kVersion));

  bool are_found = true;
  const auto position = [&](const uintptr_t* words, size_t count, uintptr_t value) {
    const size_t found = std::find(words, words + count, value) - words;
    are_found = are_found && found < count;
    return found;
  };
  TensorFields fields{};
  fields.impl_ = position(words_of(probe), kObjectWords, impl);
  fields.storage_ = position(words_at(impl), kTensorWords, storage_impl);
  fields.offset_ = position(words_at(impl), kTensorWords, kOffset);
  fields.data_ = position(words_at(storage_impl), kStorageWords, data);
  return are_found && fields.version(probe) == kVersion ? std::optional(fields) : std::nullopt;
}

uint64_t TensorFields::location(nb::handle tensor) const {
  const uintptr_t* const impl = words_at(words_of(tensor)[impl_]);
  const uintptr_t storage = impl[storage_];
  const uint64_t counter = mix(0, impl[storage_ + kCounterAfterStorage]);
  return storage == 0 ? 0 : mix(mix(counter, words_at(storage)[data_]), impl[offset_]);
}

int64_t TensorFields::version(nb::handle tensor) const {
  const uintptr_t* const impl = words_at(words_of(tensor)[impl_]);
  const uintptr_t counter = impl[storage_ + kCounterAfterStorage];
  if (counter == 0) return -1;
  return *reinterpret_cast<const uint32_t*>(words_at(counter) + kCounterHeaderWords);
}

}  // namespace fusile::python
