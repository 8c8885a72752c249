// NumPy's arrays are read through the buffer protocol, which unlike DLPack carries any dtype.
#include <algorithm>

#include "allocators.h"
#include "library.h"
#include "support/error.h"

namespace fusile::python {
namespace {

using ir::DType;
using runtime::Tensor;

class Numpy final : public Library {
 public:
  /// Never destroyed, since the interpreter ends first. Guarded by the GIL rather than by a
  /// static's initialiser: an import may release the GIL, so the initialiser's lock could deadlock.
  static const Numpy& get() {
    static const Numpy* instance = nullptr;
    if (instance == nullptr) instance = new Numpy;
    return *instance;
  }

  bool owns(nb::handle object) const override {
    return is_instance(object, ndarray_) || is_instance(object, generic_);
  }

  Array read(nb::handle object, Role role) const override {
    nb::object array = is_instance(object, ndarray_) ? nb::borrow(object) : asarray_(object);
    const DType dtype = dtype_of(array.attr(dtype_name_), role);
    if (std::optional<Tensor> tensor = memory_of(array, dtype)) {
      return {std::move(array), *std::move(tensor), this};
    }
    Array aligned = read(array.attr("copy")("K"), role);
    aligned.tensor.writable = false;
    return aligned;
  }

  Array allocate(const Tensor& layout) const override {
    const auto bytes = static_cast<int64_t>(extent_of(layout).bytes);
    const int64_t width = ir::bytes(layout.dtype);
    int64_t dense_bytes = width;
    for (const int64_t extent : layout.shape) dense_bytes *= extent;

    std::optional<NumpyPooling> pooling;
    if (bytes >= kLeastPooledBytes) pooling.emplace();
    // Only an array without gaps can own its memory.
    const nb::object memory = bytes == dense_bytes ? nb::none() : ndarray_(bytes, "uint8");
    const nb::object strides = bytes == 0 ? nb::none() : to_tuple(layout.strides, width);
    return read(ndarray_(to_tuple(layout.shape), numpy_dtype(layout.dtype), memory, 0, strides),
                {"a new array", 0});
  }

  nb::object view(const Array& base, const Tensor& part) const override {
    return over(base.object, part);
  }

  void copy(nb::handle destination, nb::handle source) const override {
    module_.attr("copyto")(destination, source);
  }

  nb::object over(nb::handle owner, const Tensor& tensor) const {
    if (is_empty(tensor)) return allocate(tensor).object;
    const std::vector<size_t> shape(tensor.shape.begin(), tensor.shape.end());
    const nb::dlpack::dtype bits{static_cast<uint8_t>(nb::dlpack::dtype_code::UInt),
                                 static_cast<uint8_t>(8 * ir::bytes(tensor.dtype)), 1};
    const nb::ndarray<nb::numpy> raw(tensor.data, shape.size(), shape.data(), owner,
                                     tensor.strides.data(), bits);
    nb::object array = nb::cast(raw).attr("view")(numpy_dtype(tensor.dtype));
    array.attr("setflags")(tensor.writable);
    return array;
  }

 private:
  static bool is_instance(nb::handle object, nb::handle type) {
    return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr())) != 0;
  }

  /// Returns nothing if the elements are not aligned to their size, as in a packed record.
  static std::optional<Tensor> memory_of(nb::handle array, DType dtype) {
    Py_buffer buffer;
    if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_STRIDES) != 0) throw nb::python_error();
    Tensor tensor{.data = buffer.buf,
                  .dtype = dtype,
                  .shape = {buffer.shape, buffer.shape + buffer.ndim},
                  .strides = {buffer.strides, buffer.strides + buffer.ndim},
                  .writable = buffer.readonly == 0};
    PyBuffer_Release(&buffer);

    const int width = ir::bytes(dtype);
    bool is_aligned = runtime::misalignment(tensor.data) % width == 0;
    for (int64_t& stride : tensor.strides) {
      is_aligned = is_aligned && stride % width == 0;
      stride /= width;
    }
    return is_aligned || is_empty(tensor) ? std::optional(std::move(tensor)) : std::nullopt;
  }

  DType dtype_of(nb::handle dtype, Role role) const {
    for (size_t i = dtypes_.size(); i-- > 0;) {
      if (dtype.is(dtypes_[i])) return static_cast<DType>(i);
    }
    // A foreign byte order shows in the name, as in ">f4".
    const std::string name = nb::str(dtype).c_str();
    const auto* found = std::ranges::find(ir::kDTypes, name, &ir::DTypeInfo::name);
    if (found == ir::kDTypes.end()) refuse_dtype(role, name);
    const auto index = found - ir::kDTypes.begin();
    numpy_dtype(static_cast<DType>(index));  // so that the quick search finds it next time
    return static_cast<DType>(index);
  }

  nb::handle numpy_dtype(DType dtype) const {
    nb::object& known = dtypes_[static_cast<size_t>(dtype)];
    if (!known.is_valid()) {
      if (is_narrow_float(dtype) && dtype != DType::F16) nb::module_::import_("ml_dtypes");
      known = module_.attr("dtype")(to_string(dtype).c_str());
    }
    return known;
  }

  nb::object module_ = nb::module_::import_("numpy");
  nb::object ndarray_ = module_.attr("ndarray");
  nb::object generic_ = module_.attr("generic");
  nb::object asarray_ = module_.attr("asarray");
  nb::object dtype_name_ = nb::steal(PyUnicode_InternFromString("dtype"));
  mutable std::array<nb::object, ir::kDTypes.size()> dtypes_;  // filled lazily
};

}  // namespace

const Library& numpy_library() { return Numpy::get(); }

nb::object numpy_view(nb::handle owner, const Tensor& tensor) {
  return Numpy::get().over(owner, tensor);
}

}  // namespace fusile::python
