#include "allocators.h"

#include <array>
#include <cstring>
#include <optional>

#include "runtime/pool.h"

namespace fusile::python {
namespace {

namespace nb = nanobind;

/// Mirrors c10/core/Allocator.h, member for member, so that nothing links against PyTorch.
namespace c10 {

/// From 2.11 up to this minor release, the class has changed only by gaining methods at its end.
constexpr int kNewestKnownMinor = 16;

struct DataPtr {
  void* data;
  void (*deleter)(void*);
  void* context;  // what the deleter is given
  int8_t device_type = 0;
  int8_t device_index = -1;
};

class Allocator {
 public:
  using StreamInfo = std::array<int64_t, 4>;

  virtual ~Allocator() = default;
  virtual DataPtr allocate(size_t bytes) {
    void* memory = runtime::take_from_pool(bytes);
    return {memory, runtime::return_to_pool, memory};
  }
  virtual bool is_simple_data_ptr(const DataPtr& pointer) const {
    return pointer.data == pointer.context;
  }
  virtual decltype(DataPtr::deleter) raw_deleter() const { return runtime::return_to_pool; }
  virtual void copy_data(void* destination, const void* source, size_t bytes) const {
    std::memcpy(destination, source, bytes);
  }
  virtual std::optional<StreamInfo> allocation_stream_info(const void* /*memory*/) const {
    return std::nullopt;
  }
};

}  // namespace c10

/// NumPy's `PyDataMem_Handler`, a part of its stable C API.
namespace numpy {

void* allocate(void* /*context*/, size_t bytes) noexcept {
  try {
    return runtime::take_from_pool(bytes);
  } catch (...) {
    return nullptr;
  }
}

void* allocate_zeros(void* context, size_t count, size_t width) noexcept {
  void* memory = allocate(context, count * width);
  return memory == nullptr ? nullptr : std::memset(memory, 0, count * width);
}

void* resize(void* context, void* old, size_t bytes) noexcept {
  void* memory = allocate(context, bytes);
  if (memory == nullptr || old == nullptr) return memory;
  std::memcpy(memory, old, std::min(bytes, runtime::pooled_capacity(old)));
  runtime::return_to_pool(old);
  return memory;
}

void release(void* /*context*/, void* memory, size_t /*bytes*/) noexcept {
  runtime::return_to_pool(memory);
}

struct Handler {
  std::array<char, 127> name{"fusile_pool"};
  uint8_t version = 1;
  void* context = nullptr;
  decltype(&allocate) malloc = allocate;
  decltype(&allocate_zeros) calloc = allocate_zeros;
  decltype(&resize) realloc = resize;
  decltype(&release) free = release;
};
constexpr Handler kHandler;

/// `PyDataMem_SetHandler`, which returns the previous one. Found at first use, under the GIL.
PyObject* (*set_handler)(PyObject*) = nullptr;

void find_set_handler() {
  constexpr int kPositionInApi = 304;
  const auto api = nb::borrow<nb::capsule>(
      nb::module_::import_("numpy._core._multiarray_umath").attr("_ARRAY_API"));
  set_handler = static_cast<decltype(set_handler)*>(api.data())[kPositionInApi];
}

}  // namespace numpy
}  // namespace

bool is_known_release(nb::handle torch) {
  const nb::object version = nb::str(torch.attr("__version__")).attr("split")(".");
  const auto part = [&](size_t i) { return std::stoi(nb::str(version[i]).c_str()); };
  return part(0) == 2 && part(1) <= c10::kNewestKnownMinor;
}

void* torch_allocator(nb::handle torch) {
  static auto* const allocator = new c10::Allocator;  // tensors may outlive any static
  return is_known_release(torch) ? allocator : nullptr;
}

NumpyPooling::NumpyPooling() {
  if (numpy::set_handler == nullptr) numpy::find_set_handler();
  const nb::capsule handler(&numpy::kHandler, "mem_handler");
  previous_handler_ = nb::steal(numpy::set_handler(handler.ptr()));
  if (!previous_handler_.is_valid()) throw nb::python_error();
}

NumpyPooling::~NumpyPooling() { Py_XDECREF(numpy::set_handler(previous_handler_.ptr())); }

}  // namespace fusile::python
