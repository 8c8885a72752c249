#include "library.h"

#include "support/error.h"
#include "torch_library.h"

namespace fusile::python {
namespace {

using ir::DType;

// DLPack's device types.
constexpr int kCpu = 1;
constexpr int kCuda = 2;
constexpr int kCudaHost = 3;

/// DLPack's type code.
constexpr int code_of(DType dtype) {
  if (dtype == DType::BF16) return 4;
  if (dtype == DType::F8E4M3) return 10;
  if (dtype == DType::F8E5M2) return 12;
  switch (info(dtype).category) {
    case ir::Category::Signed:
      return 0;
    case ir::Category::Unsigned:
      return 1;
    case ir::Category::Float:
      return 2;
    default:
      return 6;
  }
}

DType dtype_of(nb::dlpack::dtype type, Role role) {
  for (size_t i = ir::kDTypes.size(); i-- > 0;) {
    const auto dtype = static_cast<DType>(i);
    if (type.bits == 8 * bytes(dtype) && type.code == code_of(dtype) && type.lanes == 1) {
      return dtype;
    }
  }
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
  if (nb::int_(object.attr("__dlpack_device__")()[0]).equal(nb::int_(kCuda))) {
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
  if (device != kCpu && device != kCuda && device != kCudaHost) {
    throw Error(
        "{} is on a device that is not supported (DLPack's {}). Move it to the CPU or to a "
        "CUDA device.",
        role, device);
  }
  return {.data = static_cast<char*>(tensor.data) + tensor.byte_offset,
          .dtype = dtype_of(tensor.dtype, role),
          .shape = {tensor.shape, tensor.shape + tensor.ndim},
          .strides = {tensor.strides, tensor.strides + tensor.ndim},
          .place = {device == kCuda ? tensor.device.device_id : runtime::Place::kHost}};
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
