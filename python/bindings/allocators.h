// Fusile's memory pool, in the forms that PyTorch and NumPy take for an allocator. An array made
// through one is the library's own in every way, and its memory returns to the pool when it dies.
#pragma once

#include <nanobind/nanobind.h>

namespace fusile::python {

/// Going through these allocators costs about as much as a few page faults, and malloc seldom hands
/// smaller blocks back to the system.
inline constexpr size_t kLeastPooledBytes = size_t{1} << 20;

/// Whether we have seen how this release of PyTorch lays out its C++ classes.
bool is_known_release(nanobind::handle torch);

/// The address of a `c10::Allocator`, for `torch.UntypedStorage(bytes, allocator=...)`. Null for
/// an unknown release.
void* torch_allocator(nanobind::handle torch);

/// While this lives, the arrays that NumPy makes on this thread take their memory from the pool.
class NumpyPooling {
 public:
  NumpyPooling();
  NumpyPooling(const NumpyPooling&) = delete;
  NumpyPooling& operator=(const NumpyPooling&) = delete;
  ~NumpyPooling();

 private:
  nanobind::object previous_handler_;
};

}  // namespace fusile::python
