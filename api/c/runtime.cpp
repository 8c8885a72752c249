#include "fusile/runtime.h"

#include <algorithm>
#include <cstring>

#include "cpu/device.h"
#include "model/errors.h"
#include "model/model.h"
#include "runtime/dlpack.h"
#include "runtime/native_caller.h"

namespace fusile {
namespace {

using model::ArgumentError;
using runtime::NativeCaller;
using runtime::Tensor;

thread_local std::string error_message;

fusile_status status_of(model::LoadError::Cause cause) {
  using enum model::LoadError::Cause;
  if (cause == Unreadable) return FUSILE_ERROR_UNREADABLE;
  if (cause == Malformed) return FUSILE_ERROR_MALFORMED;
  return cause == Newer ? FUSILE_ERROR_NEWER : FUSILE_ERROR_NO_TARGET;
}

/// No exception may reach C.
template <class Work>
fusile_status attempt(const Work& work) {
  const auto failed = [](fusile_status status, const char* message) {
    error_message = message;
    return status;
  };
  try {
    work();
    return FUSILE_OK;
  } catch (const model::LoadError& error) {
    return failed(status_of(error.cause), error.what());
  } catch (const ArgumentError& error) {
    return failed(FUSILE_ERROR_ARGUMENT, error.what());
  } catch (const InternalError& error) {
    return failed(FUSILE_ERROR_INTERNAL, error.what());
  } catch (const Error& error) {
    return failed(FUSILE_ERROR_FAILED, error.what());
  } catch (const std::bad_alloc&) {
    return failed(FUSILE_ERROR_MEMORY, "out of memory.");
  } catch (const std::exception& error) {
    return failed(FUSILE_ERROR_INTERNAL, error.what());
  }
}

template <class T>
T& given(T* pointer, const char* name) {
  if (pointer == nullptr) throw ArgumentError("`{}` is NULL.", name);
  return *pointer;
}

DLDataType dlpack_type(ir::DType dtype) {
  return {static_cast<uint8_t>(runtime::dlpack::code_of(dtype)),
          static_cast<uint8_t>(8 * ir::bytes(dtype)), 1};
}

class Ports {
 public:
  void add(const model::Port& port) {
    std::vector<fusile_extent>& extents = extents_.emplace_back();
    for (size_t i = 0; port.kind == "tensor" && i < port.extents.size(); ++i)
      extents.push_back(
          {port.extents[i].name.c_str(), port.extents[i].least, port.extents[i].most});
    ports_.push_back({port.name.c_str(), dlpack_type(ir::dtype_named(port.dtype).value()),
                      static_cast<int32_t>(extents.size()), extents.data()});
  }

  size_t size() const { return ports_.size(); }
  const fusile_port* at(size_t index) const { return index < size() ? &ports_[index] : nullptr; }

 private:
  std::vector<fusile_port> ports_;
  std::vector<std::vector<fusile_extent>> extents_;
};

Tensor tensor_from(const DLTensor& input, size_t number) {
  const auto [code, bits, lanes] = input.dtype;
  const auto dtype = runtime::dlpack::dtype_of(code, bits, lanes);
  int32_t device_type = 0;  // An integer, since the value may be missing from our copy of the enum.
  std::memcpy(&device_type, &input.device.device_type, sizeof(device_type));
  const auto place = runtime::dlpack::place_of(device_type, input.device.device_id);
  if (!dtype) {
    throw ArgumentError("input {} has a type that is not supported: code {}, {} bits, {} lanes.",
                        number, code, bits, lanes);
  }
  if (!place) throw ArgumentError("input {} is neither on the CPU nor on a CUDA device.", number);
  if (input.ndim < 0 || input.ndim > model::kMostRank || (input.ndim > 0 && input.shape == nullptr))
    throw ArgumentError("input {} has no shape of {} axes.", number, input.ndim);

  Tensor tensor{
      input.data == nullptr ? nullptr : static_cast<char*>(input.data) + input.byte_offset,
      *dtype,
      {input.shape, input.shape + input.ndim},
      {},
      *place};
  tensor.strides.resize(input.ndim);
  uint64_t dense = 1;  // may wrap, but only for sizes that are refused later
  for (int axis = input.ndim; axis-- > 0; dense *= input.shape[axis])
    tensor.strides[axis] =
        input.strides != nullptr ? input.strides[axis] : static_cast<int64_t>(dense);
  return tensor;
}

template <class Number>
Number number_in(const Tensor& tensor) {
  Number number;
  std::memcpy(&number, tensor.data, sizeof(number));
  return number;
}

runtime::Argument argument_from(Tensor tensor, bool is_number) {
  if (is_number && tensor.shape.empty() && tensor.place.is_host() && tensor.data != nullptr) {
    if (tensor.dtype == ir::DType::I64) return number_in<int64_t>(tensor);
    if (tensor.dtype == ir::DType::F64) return number_in<double>(tensor);
  }
  return tensor;
}

struct Output {
  explicit Output(NativeCaller::Held memory) : held(std::move(memory)) {
    Tensor& tensor = held.tensor;
    const bool is_host = tensor.place.is_host();
    managed = {{tensor.data,
                {is_host ? kDLCPU : kDLCUDA, is_host ? 0 : tensor.place.gpu},
                static_cast<int32_t>(tensor.shape.size()),
                dlpack_type(tensor.dtype),
                tensor.shape.data(),
                tensor.strides.data(),
                0},
               this,
               [](DLManagedTensor* self) { delete static_cast<Output*>(self->manager_ctx); }};
  }

  NativeCaller::Held held;
  DLManagedTensor managed;
};

void run(const model::Model& model, model::State* state, std::span<const DLTensor> inputs,
         std::span<DLManagedTensor*> outputs, void* stream) {
  const size_t output_count = model.file().manifest.outputs.size();
  if (outputs.size() != output_count) {
    throw ArgumentError("the model gives {} outputs, but there is room for {}.", output_count,
                        outputs.size());
  }
  const std::vector<const model::Parameter*>& expected = model.file().interface.inputs;
  std::vector<runtime::Argument> arguments;
  arguments.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool is_number = i < expected.size() && expected[i]->kind != ir::Argument::Kind::Tensor;
    arguments.push_back(argument_from(tensor_from(inputs[i], i), is_number));
  }

  const runtime::Place place = model.place_of_outputs(arguments);
  NativeCaller caller(place.is_host() ? cpu::device() : model.processor().device(), place, stream);
  const auto [buffers, sizes] = model.run(arguments, state, caller);
  std::vector<std::unique_ptr<Output>> made;
  for (const int buffer : buffers) made.push_back(std::make_unique<Output>(caller.take(buffer)));
  for (const int64_t size : sizes) {
    const auto number = std::make_shared<int64_t>(size);
    made.push_back(
        std::make_unique<Output>(NativeCaller::Held{{number.get(), ir::DType::I64}, number}));
  }
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = &made[i].release()->managed;
}

}  // namespace
}  // namespace fusile

using fusile::attempt;
using fusile::given;

struct fusile_model {
  fusile_model(const char* path, const fusile::model::Options& options) : model(path, options) {
    for (const auto* input : model.file().interface.inputs) inputs.add(*input->port);
    for (const auto& output : model.file().manifest.outputs) outputs.add(output);
  }

  fusile::model::Model model;
  fusile::Ports inputs, outputs;
};

struct fusile_state {
  std::unique_ptr<fusile::model::State> state;
};

const char* fusile_error_message() { return fusile::error_message.c_str(); }

fusile_status fusile_model_load(const char* path, const fusile_options* options,
                                fusile_model** model) {
  return attempt([&] {
    given(model, "model") = nullptr;
    fusile::model::Options chosen;
    if (options != nullptr) {
      if (options->struct_size < sizeof(fusile_options))
        throw fusile::model::ArgumentError("set `struct_size` to sizeof(fusile_options).");
      chosen = {options->device != nullptr ? options->device : "", options->threads};
    }
    *model = new fusile_model(&given(path, "path"), chosen);
  });
}

void fusile_model_free(fusile_model* model) { delete model; }

const char* fusile_model_target(const fusile_model* model) {
  return model != nullptr ? model->model.target().name.c_str() : "";
}

size_t fusile_model_input_count(const fusile_model* model) {
  return model != nullptr ? model->inputs.size() : 0;
}

size_t fusile_model_output_count(const fusile_model* model) {
  return model != nullptr ? model->outputs.size() : 0;
}

const fusile_port* fusile_model_input(const fusile_model* model, size_t index) {
  return model != nullptr ? model->inputs.at(index) : nullptr;
}

const fusile_port* fusile_model_output(const fusile_model* model, size_t index) {
  return model != nullptr ? model->outputs.at(index) : nullptr;
}

fusile_status fusile_state_new(const fusile_model* model, fusile_state** state) {
  return attempt([&] {
    given(state, "state") = nullptr;
    *state = new fusile_state{given(model, "model").model.new_state()};
  });
}

fusile_status fusile_state_copy(fusile_state* state, fusile_state** copy) {
  return attempt([&] {
    given(copy, "copy") = nullptr;
    *copy = new fusile_state{given(state, "state").state->copy()};
  });
}

fusile_status fusile_state_reset(fusile_state* state) {
  return attempt([&] { given(state, "state").state->reset(); });
}

void fusile_state_free(fusile_state* state) { delete state; }

fusile_status fusile_model_run(const fusile_model* model, fusile_state* state,
                               const DLTensor* inputs, size_t input_count,
                               DLManagedTensor** outputs, size_t output_count, void* stream) {
  return attempt([&] {
    if (output_count > 0) std::fill_n(&given(outputs, "outputs"), output_count, nullptr);
    if (input_count > 0) given(inputs, "inputs");
    fusile::run(given(model, "model").model, state != nullptr ? state->state.get() : nullptr,
                {inputs, input_count}, {outputs, output_count}, stream);
  });
}
