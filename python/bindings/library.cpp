#include "library.h"

#include "runtime/dlpack.h"
#include "support/error.h"
#include "torch_library.h"

namespace fusile::python {
namespace {

using ir::DType;

DType dtype_of(nb::dlpack::dtype type, Role role) {
  if (const auto dtype = runtime::dlpack::dtype_of(type.code, type.bits, type.lanes)) return *dtype;
  constexpr int kComplex = 5;
  refuse_dtype(role, type.code == kComplex ? format("complex{}", type.bits)
                                           : format("{} of DLPack, {} bits", type.code, type.bits));
}

template <class... Traits>
std::optional<nb::object> foreign_to_numpy(nb::handle object, Role role, bool writable) {
  nb::ndarray<Traits...> array;
  if (!nb::try_cast(object, array, /*convert=*/false)) return std::nullopt;
  runtime::Tensor tensor = from_dlpack({.data = const_cast<void*>(array.data()),
                                        .device = {array.device_type(), array.device_id()},
                                        .ndim = static_cast<int32_t>(array.ndim()),
                                        .dtype = array.dtype(),
                                        .shape = const_cast<int64_t*>(array.shape_ptr()),
                                        .strides = const_cast<int64_t*>(array.stride_ptr())},
                                       role);
  tensor.writable = writable;
  return numpy_view(nb::cast(array), tensor);
}

Array read_foreign(nb::handle object, Role role) {
  if (nb::int_(object.attr("__dlpack_device__")()[0]).equal(nb::int_(runtime::dlpack::kCuda))) {
    const Torch& torch = Torch::get();
    return torch.read(torch.from_dlpack(object), role);
  }
  auto array = foreign_to_numpy<>(object, role, /*writable=*/true);
  if (!array) array = foreign_to_numpy<nb::ro>(object, role, /*writable=*/false);
  if (!array) {
    throw Error(
        "{} is a {} that does not share its memory by DLPack. Pass a NumPy array or a "
        "PyTorch tensor.",
        role, nb::inst_name(object).c_str());
  }
  return numpy_library().read(*array, role);
}

}  // namespace

std::string to_string(Role role) { return format("{} {}", role.kind, role.number); }

void refuse_dtype(Role role, const std::string& dtype) {
  throw Error("{} has dtype {}, which is not supported. Convert it to one of {}.", role, dtype,
              join(ir::kDTypes, ", ", [](const ir::DTypeInfo& type) { return type.name; }));
}

runtime::Tensor from_dlpack(const nb::dlpack::dltensor& tensor, Role role) {
  const int device = tensor.device.device_type;
  const auto place = runtime::dlpack::place_of(device, tensor.device.device_id);
  if (!place) {
    throw Error(
        "{} is on a device that is not supported (DLPack's {}). Move it to the CPU or to a "
        "CUDA device.",
        role, device);
  }
  return {.data = static_cast<char*>(tensor.data) + tensor.byte_offset,
          .dtype = dtype_of(tensor.dtype, role),
          .shape = {tensor.shape, tensor.shape + tensor.ndim},
          .strides = {tensor.strides, tensor.strides + tensor.ndim},
          .place = *place};
}

std::optional<Array> read_array(nb::handle object, Role role) {
  if (const Torch* torch = Torch::if_used(); torch != nullptr && torch->owns(object)) {
    return torch->read(object, role);
  }
  if (numpy_library().owns(object)) return numpy_library().read(object, role);
  if (Torch::is_imported() && Torch::get().owns(object)) return Torch::get().read(object, role);
  if (nb::hasattr(object.type(), "__dlpack__")) return read_foreign(object, role);
  return std::nullopt;
}

nb::object to_tuple(std::span<const int64_t> values, int64_t scale) {
  nb::object tuple = nb::steal(PyTuple_New(std::ssize(values)));
  if (!tuple.is_valid()) throw nb::python_error();
  for (Py_ssize_t i = 0; i < std::ssize(values); ++i) {
    PyTuple_SET_ITEM(tuple.ptr(), i, nb::int_(values[i] * scale).release().ptr());
  }
  return tuple;
}

}  // namespace fusile::python
