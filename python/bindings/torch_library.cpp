#include "torch_library.h"

#include "allocators.h"
#include "runtime/block.h"
#include "support/error.h"
#include "support/hash.h"

namespace fusile::python {

using runtime::Tensor;

/// DLPack's table of C functions, at major version 1. Each returns 0, or sets a Python exception.
struct Torch::ExchangeApi {
  uint32_t major_version, minor_version;
  const void* earlier_version;
  const void* unused[3];  // NOLINT(modernize-avoid-c-arrays)
  int (*view_tensor)(PyObject* tensor, nb::dlpack::dltensor* view);
  int (*current_stream)(int32_t device_type, int32_t device, void** stream);
};

namespace {

/// Never destroyed, since the interpreter ends first.
const Torch* instance = nullptr;

nb::object intern(const char* text) { return nb::steal(PyUnicode_InternFromString(text)); }

/// Python's `str`. Given an attribute directly, `nb::str` would assume that it is already a string.
std::string text_of(nb::handle object) { return nb::str(object).c_str(); }

}  // namespace

const Torch& Torch::get() {
  if (instance != nullptr) return *instance;
  try {
    instance = new Torch(nb::module_::import_("torch"));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_ModuleNotFoundError)) throw;
    throw Error("this call needs PyTorch, for its GPU memory or its library ops. Install torch.");
  }
  return *instance;
}

const Torch* Torch::if_used() { return instance; }

bool Torch::is_imported() {
  PyObject* module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
  return module != nullptr && module != Py_None;
}

void Torch::adopt_thread_count() {
  thread_local bool is_done = false;
  if (is_done || !is_imported()) return;
  is_done = true;
  nb::module_::import_("torch").attr("get_num_threads")();
}

Torch::Torch(nb::object module)
    : module_(std::move(module)),
      tensor_type_(module_.attr("Tensor")),
      plain_dispatch_(tensor_type_.attr("__torch_dispatch__")),
      is_neg_(tensor_type_.attr("is_neg")),
      dispatch_name_(intern("__torch_dispatch__")),
      allocator_(torch_allocator(module_)) {
  const nb::object capsule = nb::getattr(tensor_type_, "__dlpack_c_exchange_api__", nb::none());
  api_ = nb::isinstance<nb::capsule>(capsule)
             ? static_cast<const ExchangeApi*>(nb::borrow<nb::capsule>(capsule).data())
             : nullptr;
  if (api_ == nullptr || api_->major_version != 1) {
    throw Error("PyTorch {} lacks version 1 of DLPack's exchange API. Install torch 2.11 or later.",
                text_of(module_.attr("__version__")));
  }
  internals_ = nb::module_::import_("fusile._torch.internals");
  empty_strided_cpu_ = internals_.attr("empty_strided_cpu");
  reinterpret_ = internals_.attr("reinterpret");
  version_ = internals_.attr("VERSION");
  fields_ = TensorFields::find(module_);
  profiler_ = internals_.attr("PROFILER_STATE");
  profiler_flag_ = internals_.attr("IS_PROFILING");
  for (size_t i = 0; i < dtypes_.size(); ++i) dtypes_[i] = module_.attr(ir::kDTypes[i].name.data());
}

bool Torch::owns(nb::handle object) const {
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(tensor_type_.ptr())) != 0;
}

Array Torch::read(nb::handle object, Role role) const {
  const nb::handle type = object.type();
  if (!type.is(tensor_type_) && !type.attr(dispatch_name_).is(plain_dispatch_)) {
    throw Error(
        "{} is a {}, which runs its own ops and need not hold its values in memory. Pass a "
        "plain tensor.",
        role, nb::type_name(type).c_str());
  }
  Tensor tensor = memory_of(object, role);
  const bool is_missing = lacks_storage(object, tensor);
  if (is_missing && !nb::cast<bool>(internals_.attr("is_lazy_zero")(object))) {
    throw Error("{} has shape {} but no memory. Pass a tensor that holds data.", role,
                tensor.shape);
  }
  if (!is_missing && runtime::misalignment(tensor.data) % ir::bytes(tensor.dtype) == 0 &&
      is_neg_(object).is(Py_False)) {
    return {nb::borrow(object), std::move(tensor), this};
  }

  // A lazy zero, a lazy negation, or elements that do not lie at multiples of their size.
  nb::object copy = object.attr("detach")().attr("clone")();
  tensor = memory_of(copy, role);
  tensor.writable = false;
  return {std::move(copy), std::move(tensor), this};
}

Tensor Torch::memory_of(nb::handle tensor, Role role) const {
  nb::dlpack::dltensor view;
  if (api_->view_tensor(tensor.ptr(), &view) == 0) return python::from_dlpack(view, role);
  const std::string reason = text_of(nb::python_error().value());
  throw Error(
      "{} (a {} tensor on device {}) cannot be read as strided memory: {}. Pass a dense "
      "tensor on the CPU or a CUDA device.",
      role, text_of(tensor.attr("layout")), text_of(tensor.attr("device")),
      reason.substr(0, reason.find('\n')));
}

/// A tensor without storage reports its offset from null as its address. Real memory is seldom
/// mapped that low, so most tensors pass this test without a call into PyTorch.
bool Torch::lacks_storage(nb::handle object, const Tensor& tensor) const {
  constexpr uintptr_t kBeyondAnyOffset = uintptr_t{1} << 40;
  const auto address = reinterpret_cast<uintptr_t>(tensor.data);
  return address < kBeyondAnyOffset && !is_empty(tensor) &&
         (address == 0 || address == nb::cast<uintptr_t>(object.attr("storage_offset")()) *
                                         ir::bytes(tensor.dtype));
}

Array Torch::allocate(const Tensor& layout) const {
  const nb::object shape = to_tuple(layout.shape);
  const nb::object strides = to_tuple(layout.strides);
  const nb::handle dtype = dtypes_[static_cast<size_t>(layout.dtype)];
  const size_t bytes = extent_of(layout).bytes;
  const bool is_pooled = layout.place.is_host() && bytes >= kLeastPooledBytes && allocator_;

  nb::object object;
  if (is_pooled) {
    object = reinterpret_(pooled_vector(bytes, dtype), shape, strides, 0);
  } else if (layout.place.is_host()) {
    object = empty_strided_cpu_(shape, strides, dtype);
  } else {
    object = module_.attr("empty_strided")(shape, strides, nb::arg("dtype") = dtype,
                                           nb::arg("device") = to_string(layout.place).c_str());
  }
  Tensor tensor = memory_of(object, {"a new tensor", 0});
  if (layout.place.is_host() && !is_pooled) runtime::advise_huge_pages(tensor.data, bytes);
  return {std::move(object), std::move(tensor), this};
}

nb::object Torch::pooled_vector(size_t bytes, nb::handle dtype) const {
  const nb::object storage = module_.attr("UntypedStorage")(
      bytes, nb::arg("allocator") = reinterpret_cast<uintptr_t>(allocator_));
  return empty_strided_cpu_(nb::make_tuple(0), nb::make_tuple(1), dtype).attr("set_")(storage);
}

nb::object Torch::view(const Array& base, const Tensor& part) const {
  const auto offset = (static_cast<char*>(part.data) - static_cast<char*>(base.tensor.data)) /
                      ir::bytes(part.dtype);
  return reinterpret_(base.object, to_tuple(part.shape), to_tuple(part.strides), offset);
}

void Torch::copy(nb::handle destination, nb::handle source) const {
  destination.attr("copy_")(source.attr("detach")());
}

nb::object Torch::from_dlpack(nb::handle object) const {
  return module_.attr("from_dlpack")(object);
}

bool Torch::requires_grad(nb::handle tensor) const {
  return tensor.attr("requires_grad").is(Py_True);
}

const void* Torch::address_of(nb::handle tensor) const {
  return memory_of(tensor, {"weight", 0}).data;
}

uint64_t Torch::location_of(nb::handle tensor) const {
  if (!owns(tensor))
    throw Error("a weight must be a tensor, but is a {}.", nb::inst_name(tensor).c_str());
  if (fields_) return fields_->location(tensor);
  return mix(mix(0, reinterpret_cast<uintptr_t>(tensor.ptr())),
             reinterpret_cast<uintptr_t>(address_of(tensor)));
}

int64_t Torch::version_of(nb::handle tensor) const {
  if (fields_) return fields_->version(tensor);
  const auto version =
      nb::steal(Py_TYPE(version_.ptr())->tp_descr_get(version_.ptr(), tensor.ptr(), nullptr));
  if (!version.is_valid()) throw nb::python_error();
  return PyLong_AsLongLong(version.ptr());
}

void Torch::mark_changed(const nb::list& tensors) const {
  internals_.attr("increment_versions")(tensors);
}

int Torch::current_gpu() const {
  const nb::object cuda = module_.attr("cuda");
  if (!nb::cast<bool>(cuda.attr("is_available")())) {
    throw Error("the call asks for device cuda, but PyTorch finds no GPU. Ask for device cpu.");
  }
  return nb::cast<int>(cuda.attr("current_device")());
}

void* Torch::current_stream(int gpu) const {
  void* stream = nullptr;
  if (api_->current_stream(nb::device::cuda::value, gpu, &stream) != 0) throw nb::python_error();
  return stream;
}

bool Torch::is_profiling() const {
  return PyDict_GetItem(profiler_.ptr(), profiler_flag_.ptr()) == Py_True;
}

void Torch::record(const std::string& name, const std::function<void()>& work) const {
  // If the work throws, the record ends when it is destroyed.
  const nb::object record = internals_.attr("profiler_record")(name.c_str());
  record.attr("__enter__")();
  work();
  record.attr("__exit__")(nb::none(), nb::none(), nb::none());
}

}  // namespace fusile::python
