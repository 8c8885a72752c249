// Adapts Fusile's memory pool to the allocator interfaces of PyTorch and NumPy. An array allocated
// this way is an ordinary array of that library, and its memory returns to the pool when it is
// freed.
#pragma once

#include <nanobind/nanobind.h>

namespace fusile::python {

/// Smaller blocks are not pooled: these allocators cost about as much as a few page faults, and
/// malloc seldom returns small blocks to the system anyway.
inline constexpr size_t kLeastPooledBytes = size_t{1} << 20;

/// Whether the layout of C++ classes is known for this release of PyTorch.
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
