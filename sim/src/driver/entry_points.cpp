// The library's C interface: the part of the CUDA driver API that Fusile uses, and fusile_sim.h.
// Handles and enumerations are declared as plain pointers and integers.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

#include "driver/device.h"
#include "fusile_sim.h"

namespace fusile::sim {
namespace {

struct Driver {
  std::mutex mutex;  // Held throughout every call, launches included.
  Device device;
  bool is_initialized = false;
  bool is_configured = false;
};

// Never destroyed, since callers may unload modules while the process exits.
Driver& driver() {
  static auto* const instance = new Driver;
  return *instance;
}

// The only context is the primary one, whose handle is the device's address.
void* primary_context() { return &driver().device; }

// Trivially destructible, so that it stays usable while the process exits.
struct ThreadState {
  int context_depth = 0;
  Handle null_stream = Streams::kLegacy;
  CaptureMode capture_mode = CaptureMode::kGlobal;
  Status latest_status = Status::kSuccess;
  std::array<char, 8192> latest_message{};
};
thread_local ThreadState this_thread;

void copy_text(std::string_view source, char* destination, size_t capacity) {
  destination[source.copy(destination, capacity - 1)] = '\0';
}

int remember(Status status, std::string_view message) {
  this_thread.latest_status = status;
  copy_text(message, this_thread.latest_message.data(), this_thread.latest_message.size());
  return static_cast<int>(status);
}

enum class Needs : uint8_t { kNothing, kInit, kContext };

template <class Body>
int call(Needs needs, Body body) {
  const std::scoped_lock lock(driver().mutex);
  try {
    if (needs != Needs::kNothing && !driver().is_initialized) {
      fail(Status::kNotInitialized, "cuInit has not been called");
    }
    if (needs == Needs::kContext && this_thread.context_depth == 0) {
      fail(Status::kInvalidContext, "no context is current on this thread");
    }
    body(driver().device);
    return static_cast<int>(Status::kSuccess);
  } catch (const Error& error) {
    return remember(error.status, error.what());
  } catch (const std::bad_alloc&) {
    return remember(Status::kOutOfMemory, "the host is out of memory");
  } catch (const std::exception& error) {
    return remember(Status::kInvalidValue, error.what());
  }
}

template <class T>
T* non_null(T* pointer) {
  if (pointer == nullptr) fail(Status::kInvalidValue, "a required pointer is null");
  return pointer;
}

void check_ordinal(int ordinal) {
  if (ordinal != 0) fail(Status::kInvalidDevice, "there is no simulated device ", ordinal);
}

void check_context(const void* context) {
  if (context != primary_context()) fail(Status::kInvalidContext, "not the simulator's context");
}

Handle stream_named(Handle stream) { return stream == 0 ? this_thread.null_stream : stream; }

CaptureMode capture_mode_named(int mode) {
  if (mode < 0 || mode > static_cast<int>(CaptureMode::kRelaxed)) {
    fail(Status::kInvalidValue, "there is no capture mode ", mode);
  }
  return static_cast<CaptureMode>(mode);
}

// NVIDIA does not list the calls that are potentially unsafe during a capture. The simulator takes
// them to be the calls that allocate, free or wait outside a stream's order.
void require_safe(Device& device, std::string_view what) {
  device.streams.require_safe(this_thread.capture_mode, what);
}

// In a capture, stream-ordered allocation would add memory nodes, which are not simulated.
void refuse_memory_node(Device& device, Handle stream) {
  if (device.streams.status(stream_named(stream)) == CaptureStatus::kNone) return;
  fail(Status::kNotSupported, "a graph's memory nodes are not simulated");
}

int from_environment(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value == nullptr ? otherwise : static_cast<int>(std::strtol(value, nullptr, 10));
}

std::byte* device_bytes(Device& device, uint64_t address, uint64_t bytes) {
  device.memory.check(address, bytes);
  return host_pointer(address);
}

template <class T>
int fill(uint64_t address, T value, size_t count, Handle stream) {
  return call(Needs::kContext, [&](Device& device) {
    if (count == 0) return;
    if (address % sizeof(T) != 0) {
      fail(Status::kInvalidValue, "misaligned memset of ", sizeof(T), "-byte values at ",
           Hex{address});
    }
    device.streams.submit(stream_named(stream), [=, &device] {
      std::fill_n(reinterpret_cast<T*>(device_bytes(device, address, count * sizeof(T))), count,
                  value);
    });
  });
}

// `extra` is a list of keys and values: 1 gives a buffer, 2 its size, and 0 ends the list.
std::vector<std::byte> packed_parameters(const Kernel& kernel, void** extra) {
  const std::byte* buffer = nullptr;
  const size_t* size = nullptr;
  for (; extra[0] != nullptr; extra += 2) {
    if (device_address(extra[0]) == 1) buffer = static_cast<const std::byte*>(extra[1]);
    if (device_address(extra[0]) == 2) size = static_cast<const size_t*>(extra[1]);
  }
  if (*non_null(size) != kernel.parameter_bytes) {
    fail(Status::kInvalidValue, "illegal launch of kernel ", kernel.name, ": it takes ",
         kernel.parameter_bytes, " bytes of parameters, not ", *size);
  }
  return {non_null(buffer), buffer + *size};
}

std::vector<std::byte> gather_parameters(const Kernel& kernel, void** pointers, void** extra) {
  if (kernel.parameters.empty()) return {};
  if ((pointers == nullptr) == (extra == nullptr)) {
    fail(Status::kInvalidValue, "illegal launch of kernel ", kernel.name,
         ": give its parameters in either kernelParams or extra");
  }
  if (extra != nullptr) return packed_parameters(kernel, extra);
  std::vector<std::byte> bytes(kernel.parameter_bytes);
  for (const Parameter& parameter : kernel.parameters) {
    std::memcpy(bytes.data() + parameter.offset, non_null(*pointers++), parameter.bytes);
  }
  return bytes;
}

// CUDA_KERNEL_NODE_PARAMS_v2.
struct KernelNodeParams {
  void* function;
  unsigned grid_x, grid_y, grid_z;
  unsigned block_x, block_y, block_z;
  unsigned shared_bytes;
  void** parameters;
  void** extra;
  void* kernel = nullptr;  // The driver uses these two if the function is null. Not simulated.
  void* context = nullptr;
};

Work launch_of(Device& device, const KernelNodeParams& node) {
  const Kernel& kernel = device.kernel_at(node.function);
  return device.prepare({kernel,
                         {node.grid_x, node.grid_y, node.grid_z},
                         {node.block_x, node.block_y, node.block_z},
                         node.shared_bytes,
                         gather_parameters(kernel, node.parameters, node.extra)});
}

const char* name_of(int status) {
  using enum Status;
  static constexpr std::pair<Status, const char*> kNames[] = {
      {kSuccess, "CUDA_SUCCESS"},
      {kInvalidValue, "CUDA_ERROR_INVALID_VALUE"},
      {kOutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY"},
      {kNotInitialized, "CUDA_ERROR_NOT_INITIALIZED"},
      {kInvalidDevice, "CUDA_ERROR_INVALID_DEVICE"},
      {kInvalidImage, "CUDA_ERROR_INVALID_IMAGE"},
      {kInvalidContext, "CUDA_ERROR_INVALID_CONTEXT"},
      {kInvalidPtx, "CUDA_ERROR_INVALID_PTX"},
      {kInvalidHandle, "CUDA_ERROR_INVALID_HANDLE"},
      {kIllegalState, "CUDA_ERROR_ILLEGAL_STATE"},
      {kNotFound, "CUDA_ERROR_NOT_FOUND"},
      {kIllegalAddress, "CUDA_ERROR_ILLEGAL_ADDRESS"},
      {kLaunchTimeout, "CUDA_ERROR_LAUNCH_TIMEOUT"},
      {kIllegalInstruction, "CUDA_ERROR_ILLEGAL_INSTRUCTION"},
      {kMisalignedAddress, "CUDA_ERROR_MISALIGNED_ADDRESS"},
      {kLaunchFailed, "CUDA_ERROR_LAUNCH_FAILED"},
      {kNotSupported, "CUDA_ERROR_NOT_SUPPORTED"},
      {kCaptureUnsupported, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED"},
      {kCaptureInvalidated, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED"},
      {kCaptureImplicit, "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT"},
      {kCaptureWrongThread, "CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD"},
  };
  for (const auto& [known, name] : kNames) {
    if (static_cast<int>(known) == status) return name;
  }
  return nullptr;
}

}  // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int cuGetErrorName(int status, const char** name) {
  if (name != nullptr) *name = name_of(status);
  return static_cast<int>(name != nullptr && *name != nullptr ? Status::kSuccess
                                                              : Status::kInvalidValue);
}

int cuGetErrorString(int status, const char** message) {
  const int result = cuGetErrorName(status, message);
  if (result == 0 && status != 0 && status == static_cast<int>(this_thread.latest_status)) {
    *message = this_thread.latest_message.data();
  }
  return result;
}

int cuInit(unsigned /*flags*/) {
  return call(Needs::kNothing, [](Device& device) {
    if (!driver().is_configured) {
      device.configure(from_environment("FUSILE_SIM_ARCH", 90),
                       from_environment("FUSILE_SIM_SMS", 132));
    }
    driver().is_configured = driver().is_initialized = true;
  });
}

int cuDriverGetVersion(int* version) {
  return call(Needs::kNothing, [&](Device&) { *non_null(version) = 13000; });
}

int cuDeviceGetCount(int* count) {
  return call(Needs::kInit, [&](Device&) { *non_null(count) = 1; });
}

int cuDeviceGet(int* handle, int ordinal) {
  return call(Needs::kInit, [&](Device&) {
    check_ordinal(ordinal);
    *non_null(handle) = ordinal;
  });
}

int cuDeviceGetName(char* name, int capacity, int ordinal) {
  return call(Needs::kInit, [&](Device& device) {
    check_ordinal(ordinal);
    if (capacity < 1) fail(Status::kInvalidValue, "there is no room for the device's name");
    copy_text(text("Simulated ", device.model().name), non_null(name), capacity);
  });
}

int cuDeviceGetAttribute(int* value, int attribute, int ordinal) {
  return call(Needs::kInit, [&](Device& device) {
    check_ordinal(ordinal);
    *non_null(value) = device.attribute(attribute);
  });
}

int cuDevicePrimaryCtxRetain(void** context, int ordinal) {
  return call(Needs::kInit, [&](Device&) {
    check_ordinal(ordinal);
    *non_null(context) = primary_context();
  });
}

int cuDevicePrimaryCtxRelease_v2(int ordinal) {
  return call(Needs::kInit, [&](Device&) { check_ordinal(ordinal); });
}

int cuCtxGetCurrent(void** context) {
  return call(Needs::kInit, [&](Device&) {
    *non_null(context) = this_thread.context_depth > 0 ? primary_context() : nullptr;
  });
}

int cuCtxSetCurrent(void* context) {
  return call(Needs::kInit, [&](Device&) {
    if (context != nullptr) check_context(context);
    int& depth = this_thread.context_depth;
    depth = context != nullptr ? std::max(depth, 1) : std::max(depth - 1, 0);
  });
}

int cuCtxPushCurrent_v2(void* context) {
  return call(Needs::kInit, [&](Device&) {
    check_context(context);
    ++this_thread.context_depth;
  });
}

int cuCtxPopCurrent_v2(void** context) {
  return call(Needs::kContext, [&](Device&) {
    --this_thread.context_depth;
    if (context != nullptr) *context = primary_context();
  });
}

int cuCtxSynchronize() {
  return call(Needs::kContext, [](Device& device) {
    device.streams.require_all_uncaptured("waiting for the context");
  });
}

int cuStreamCreate(Handle* stream, unsigned flags) {
  constexpr unsigned kNonBlocking = 1;
  return call(Needs::kContext, [&](Device& device) {
    if (flags > kNonBlocking) fail(Status::kInvalidValue, "there are no stream flags ", flags);
    *non_null(stream) = device.streams.create(flags != kNonBlocking);
  });
}

int cuStreamDestroy_v2(Handle stream) {
  return call(Needs::kInit, [&](Device& device) {
    device.streams.destroy(stream);
    if (this_thread.null_stream == stream) this_thread.null_stream = Streams::kLegacy;
  });
}

int cuStreamSynchronize(Handle stream) {
  return call(Needs::kContext, [&](Device& device) {
    device.streams.require_uncaptured(stream_named(stream), "waiting");
    require_safe(device, "waiting for a stream");
  });
}

int cuStreamBeginCapture_v2(Handle stream, int mode) {
  return call(Needs::kContext, [&](Device& device) {
    device.streams.begin_capture(stream_named(stream), capture_mode_named(mode));
  });
}

int cuStreamEndCapture(Handle stream, Handle* graph) {
  return call(Needs::kContext, [&](Device& device) {
    *non_null(graph) = 0;  // An invalidated capture gives a null graph.
    *graph = device.streams.end_capture(stream_named(stream));
  });
}

int cuStreamIsCapturing(Handle stream, int* status) {
  return call(Needs::kContext, [&](Device& device) {
    *non_null(status) = static_cast<int>(device.streams.status(stream_named(stream)));
  });
}

int cuThreadExchangeStreamCaptureMode(int* mode) {
  return call(Needs::kInit, [&](Device&) {
    const CaptureMode wanted = capture_mode_named(*non_null(mode));
    *mode = static_cast<int>(std::exchange(this_thread.capture_mode, wanted));
  });
}

int cuGraphCreate(Handle* graph, unsigned flags) {
  return call(Needs::kInit, [&](Device& device) {
    if (flags != 0) fail(Status::kInvalidValue, "a graph's flags must be 0");
    *non_null(graph) = device.graphs.create();
  });
}

int cuGraphAddKernelNode_v2(Handle* node, Handle graph, const Handle* dependencies, size_t count,
                            const KernelNodeParams* parameters) {
  return call(Needs::kContext, [&](Device& device) {
    if (count > 0) non_null(dependencies);
    *non_null(node) = device.graphs.add_node(graph, {dependencies, count},
                                             launch_of(device, *non_null(parameters)));
  });
}

int cuGraphDestroy(Handle graph) {
  return call(Needs::kInit, [&](Device& device) {
    require_safe(device, "destroying a graph");
    device.graphs.destroy(graph);
  });
}

int cuGraphInstantiateWithFlags(Handle* instance, Handle graph, unsigned long long flags) {
  return call(Needs::kContext, [&](Device& device) {
    if (flags != 0) fail(Status::kNotSupported, "flags of instantiation are not simulated");
    require_safe(device, "instantiating a graph");
    *non_null(instance) = device.graphs.instantiate(graph);
    ++device.counters.graph_instantiations;
  });
}

int cuGraphExecKernelNodeSetParams_v2(Handle instance, Handle node,
                                      const KernelNodeParams* parameters) {
  return call(Needs::kContext, [&](Device& device) {
    device.graphs.update(instance, node, launch_of(device, *non_null(parameters)));
    ++device.counters.graph_node_updates;
  });
}

int cuGraphLaunch(Handle instance, Handle stream) {
  return call(Needs::kContext, [&](Device& device) {
    device.streams.require_uncaptured(stream_named(stream), "launching a graph");
    device.graphs.run(instance, device.memory);
  });
}

int cuGraphExecDestroy(Handle instance) {
  return call(Needs::kInit, [&](Device& device) {
    require_safe(device, "destroying an executable graph");
    device.graphs.destroy_instance(instance);
  });
}

int cuModuleLoadData(void** module, const void* image) {
  return call(Needs::kContext, [&](Device& device) {
    require_safe(device, "loading a module");
    *non_null(module) = &device.load(static_cast<const char*>(non_null(image)));
  });
}

int cuModuleUnload(void* module) {
  return call(Needs::kInit, [&](Device& device) {
    require_safe(device, "unloading a module");
    device.unload(module);
  });
}

int cuModuleGetFunction(void** function, void* module, const char* name) {
  return call(Needs::kContext, [&](Device& device) {
    *non_null(function) = &device.module_at(module).kernel_named(non_null(name));
  });
}

int cuFuncSetAttribute(void* function, int attribute, int value) {
  constexpr int kMaxDynamicSharedBytes = 8;
  constexpr int kPreferredCarveout = 9;
  return call(Needs::kContext, [&](Device& device) {
    Kernel& kernel = device.kernel_at(function);
    if (attribute == kMaxDynamicSharedBytes) {
      device.allow_dynamic_shared(kernel, value);
    } else if (attribute != kPreferredCarveout) {
      fail(Status::kInvalidValue, "function attribute ", attribute, " is not simulated");
    }
  });
}

int cuLaunchKernel(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   Handle stream, void** parameters, void** extra) {
  return call(Needs::kContext, [&](Device& device) {
    const KernelNodeParams node{function, grid_x,  grid_y,       grid_z,     block_x,
                                block_y,  block_z, shared_bytes, parameters, extra};
    device.streams.submit(stream_named(stream), launch_of(device, node));
  });
}

int cuMemAlloc_v2(uint64_t* address, size_t bytes) {
  return call(Needs::kContext, [&](Device& device) {
    if (bytes == 0) fail(Status::kInvalidValue, "cannot allocate 0 bytes");
    require_safe(device, "allocating memory");
    *non_null(address) = device.allocate(bytes);
  });
}

int cuMemAllocAsync(uint64_t* address, size_t bytes, Handle stream) {
  return call(Needs::kContext, [&](Device& device) {
    refuse_memory_node(device, stream);
    *non_null(address) = bytes == 0 ? 0 : device.allocate(bytes);
  });
}

int cuMemFree_v2(uint64_t address) {
  return call(Needs::kInit, [&](Device& device) {
    require_safe(device, "freeing memory");
    device.free(address);
  });
}

int cuMemFreeAsync(uint64_t address, Handle stream) {
  return call(Needs::kContext, [&](Device& device) {
    refuse_memory_node(device, stream);
    device.free(address);
  });
}

int cuMemcpyHtoD_v2(uint64_t to, const void* from, size_t bytes) {
  return call(Needs::kContext, [&](Device& device) {
    device.streams.require_uncaptured(stream_named(0), "a synchronous copy");
    if (bytes > 0) std::memmove(device_bytes(device, to, bytes), non_null(from), bytes);
  });
}

int cuMemcpyDtoH_v2(void* to, uint64_t from, size_t bytes) {
  return call(Needs::kContext, [&](Device& device) {
    device.streams.require_uncaptured(stream_named(0), "a synchronous copy");
    if (bytes > 0) std::memmove(non_null(to), device_bytes(device, from, bytes), bytes);
  });
}

int cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, Handle stream) {
  return call(Needs::kContext, [&](Device& device) {
    if (bytes == 0) return;
    device.streams.submit(stream_named(stream), [=, &device] {
      std::memmove(device_bytes(device, to, bytes), device_bytes(device, from, bytes), bytes);
    });
  });
}

// Either side may be host memory. Its address says which.
int cuMemcpyAsync(uint64_t to, uint64_t from, size_t bytes, Handle stream) {
  return call(Needs::kContext, [&](Device& device) {
    if (bytes == 0) return;
    device.streams.submit(stream_named(stream), [=, &device] {
      const auto side = [&](uint64_t address) {
        return device.memory.contains(address, 1) ? device_bytes(device, address, bytes)
                                                  : non_null(host_pointer(address));
      };
      std::memmove(side(to), side(from), bytes);
    });
  });
}

int cuMemsetD8Async(uint64_t to, uint8_t value, size_t count, Handle stream) {
  return fill(to, value, count, stream);
}

int cuMemsetD16Async(uint64_t to, uint16_t value, size_t count, Handle stream) {
  return fill(to, value, count, stream);
}

int cuMemsetD32Async(uint64_t to, uint32_t value, size_t count, Handle stream) {
  return fill(to, value, count, stream);
}

int cuTensorMapEncodeTiled(void* map, int data_type, uint32_t rank, void* base,
                           const uint64_t* extents, const uint64_t* strides, const uint32_t* box,
                           const uint32_t* element_strides, int interleave, int swizzle,
                           int l2_promotion, int fill) {
  return call(Needs::kContext, [&](Device& device) {
    if (device.model().compute_capability < 90) {
      fail(Status::kNotSupported, "tensor maps need sm_90 or later");
    }
    if (device_address(non_null(map)) % TensorMap::kAlignment != 0) {
      fail(Status::kInvalidValue, "cuTensorMapEncodeTiled: the map must be 64-byte aligned");
    }
    const TensorMap encoded =
        encode_tiled({data_type, rank, device_address(base), extents, strides, box, element_strides,
                      interleave, swizzle, l2_promotion, fill});
    std::memset(map, 0, TensorMap::kBytes);
    std::memcpy(map, &encoded, sizeof(encoded));
  });
}

void fusile_sim_declare(const void* start, size_t bytes) {
  call(Needs::kNothing, [&](Device& device) {
    device.memory.declare(device_address(start), bytes);
    if (Graph* graph = device.streams.captured_graph(this_thread.null_stream)) {
      graph->declared.emplace_back(device_address(start), bytes);
    }
  });
}

void fusile_sim_undeclare(const void* start, size_t bytes) {
  call(Needs::kNothing,
       [&](Device& device) { device.memory.undeclare(device_address(start), bytes); });
}

int fusile_sim_use_stream(void* stream) {
  return call(Needs::kNothing, [&](Device& device) {
    const Handle handle = stream == nullptr ? Streams::kLegacy : device_address(stream);
    if (stream != nullptr) device.streams.status(handle);  // Fails if there is no such stream.
    this_thread.null_stream = handle;
  });
}

void fusile_sim_read_counters(FusileSimCounters* counters) {
  call(Needs::kNothing, [&](Device& device) { *non_null(counters) = device.counters; });
}

void fusile_sim_reset_counters() {
  call(Needs::kNothing, [](Device& device) { device.counters = {}; });
}

void fusile_sim_watch(const void* start, size_t bytes) {
  call(Needs::kNothing, [&](Device& device) { device.memory.watch(device_address(start), bytes); });
}

int fusile_sim_set_device(int compute_capability, int sm_count) {
  return call(Needs::kNothing, [&](Device& device) {
    device.configure(compute_capability, sm_count);
    driver().is_configured = true;
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop

}  // namespace fusile::sim
