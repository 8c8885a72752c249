// PyTorch, reached through its Python objects and DLPack, so that nothing links against it.
#pragma once

#include "library.h"
#include "tensor_fields.h"

namespace fusile::python {

class Torch final : public Library {
 public:
  /// Imports PyTorch, or raises an Error if it is not installed.
  static const Torch& get();
  /// Null until the first `get`, so that calls on NumPy arrays never call into PyTorch.
  static const Torch* if_used();
  /// Until someone imports PyTorch, no object can be a tensor.
  static bool is_imported();
  /// OpenMP keeps a thread count per thread. PyTorch applies `torch.set_num_threads` to a new
  /// thread only when that thread first queries the count, so this function queries it.
  static void adopt_thread_count();

  bool owns(nb::handle object) const override;
  Array read(nb::handle object, Role role) const override;
  Array allocate(const runtime::Tensor& layout) const override;
  nb::object view(const Array& base, const runtime::Tensor& part) const override;
  void copy(nb::handle destination, nb::handle source) const override;

  nb::object from_dlpack(nb::handle object) const;
  bool requires_grad(nb::handle tensor) const;
  const void* address_of(nb::handle tensor) const;
  /// These two are fast. A location changes with the tensor's address and with its version
  /// counter's. Two versions are comparable only if the locations are equal. An inference tensor
  /// has no version.
  uint64_t location_of(nb::handle tensor) const;
  int64_t version_of(nb::handle tensor) const;
  /// Tells autograd that these were written to.
  void mark_changed(const nb::list& tensors) const;
  int current_gpu() const;
  void* current_stream(int gpu) const;

  bool is_profiling() const;
  /// Shows `work` in the profile.
  void record(const std::string& name, const std::function<void()>& work) const;

 private:
  struct ExchangeApi;

  explicit Torch(nb::object module);
  runtime::Tensor memory_of(nb::handle tensor, Role role) const;
  bool lacks_storage(nb::handle object, const runtime::Tensor& tensor) const;
  nb::object pooled_vector(size_t bytes, nb::handle dtype) const;

  nb::object module_;
  nb::object internals_;  // fusile._torch.internals
  nb::object tensor_type_;
  nb::object plain_dispatch_;
  nb::object is_neg_;
  nb::object version_;  // the descriptor
  nb::object empty_strided_cpu_;
  nb::object reinterpret_;
  nb::object profiler_;
  nb::object profiler_flag_;
  nb::object dispatch_name_;
  void* allocator_;  // null if large outputs cannot come from the pool
  std::optional<TensorFields> fields_;
  std::array<nb::object, ir::kDTypes.size()> dtypes_;
  const ExchangeApi* api_;
};

}  // namespace fusile::python
