// The part of the CUDA driver API that Fusile uses, declared here so that no CUDA header is needed.
#pragma once

#include <array>
#include <cstdint>

#include "cuda/library.h"

namespace fusile::cuda {

using Context = struct OpaqueContext*;
using Module = struct OpaqueModule*;
using Function = struct OpaqueFunction*;
using Stream = void*;
using Address = uint64_t;
using Graph = struct OpaqueGraph*;
using Node = struct OpaqueNode*;
using GraphInstance = struct OpaqueGraphInstance*;  // CUgraphExec

/// CUDA_KERNEL_NODE_PARAMS_v2, of CUDA 12.0 and later. The driver copies what it points to.
struct KernelLaunch {
  Function function;
  std::array<unsigned, 3> grid, block;
  unsigned shared_bytes;
  void** parameters;
  void** extra = nullptr;
  void* kernel = nullptr;  // this and the context are used only if `function` is null
  Context context = nullptr;
};
static_assert(sizeof(KernelLaunch) == 72);

/// The names are those that cuda.h's macros stand for. With no `_ptsz` suffix, stream 0 is the
/// legacy default stream, as it is to PyTorch and DLPack.
struct Driver {
  static const Driver& real();
  static const Driver& simulator();

  Driver(Library library, bool simulated);
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;

  [[noreturn]] void fail(const char* call, int code) const;
  [[noreturn]] static void missing(const char* call);

  template <class... Args>
  using Call = Entry<Driver, Args...>;

  Library library;
  bool simulated;

  Call<unsigned> init{this, "cuInit"};
  Call<int*> get_version{this, "cuDriverGetVersion"};
  Call<int, const char**> get_error_name{this, "cuGetErrorName"};
  Call<int, const char**> get_error_string{this, "cuGetErrorString"};

  Call<int*, int> get_device{this, "cuDeviceGet"};
  Call<char*, int, int> get_name{this, "cuDeviceGetName"};
  Call<int*, int, int> get_attribute{this, "cuDeviceGetAttribute"};
  Call<Context*, int> retain_primary_context{this, "cuDevicePrimaryCtxRetain"};
  Call<Context*> get_context{this, "cuCtxGetCurrent"};
  Call<Context> push_context{this, "cuCtxPushCurrent_v2"};
  Call<Context*> pop_context{this, "cuCtxPopCurrent_v2"};

  Call<Module*, const void*> load_module{this, "cuModuleLoadData"};
  Call<Function*, Module, const char*> get_function{this, "cuModuleGetFunction"};
  Call<Function, int, int> set_attribute{this, "cuFuncSetAttribute"};
  /// The grid's three extents, the block's three, and the bytes of dynamic shared memory.
  Call<Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream,
       void**, void**>
      launch{this, "cuLaunchKernel"};
  Call<Stream> synchronise{this, "cuStreamSynchronize"};

  Call<Graph*, unsigned> create_graph{this, "cuGraphCreate"};
  /// The new node, its graph, the nodes that it waits for and their number.
  Call<Node*, Graph, const Node*, size_t, const KernelLaunch*> add_kernel_node{
      this, "cuGraphAddKernelNode_v2"};
  Call<GraphInstance*, Graph, unsigned long long> instantiate{this, "cuGraphInstantiateWithFlags"};
  Call<GraphInstance, Node, const KernelLaunch*> update_kernel_node{
      this, "cuGraphExecKernelNodeSetParams_v2"};
  Call<GraphInstance, Stream> launch_graph{this, "cuGraphLaunch"};
  Call<GraphInstance> destroy_instance{this, "cuGraphExecDestroy"};
  Call<Graph> destroy_graph{this, "cuGraphDestroy"};
  Call<Stream, int*> get_capture_status{this, "cuStreamIsCapturing"};
  Call<int*> exchange_capture_mode{this, "cuThreadExchangeStreamCaptureMode"};

  Call<Address*, size_t, Stream> allocate{this, "cuMemAllocAsync"};
  Call<Address, Stream> release{this, "cuMemFreeAsync"};
  Call<void*, const void*, size_t, Stream> copy{this, "cuMemcpyAsync"};
  Call<Address, uint8_t, size_t, Stream> set_bytes{this, "cuMemsetD8Async"};
  Call<Address, uint16_t, size_t, Stream> set_halves{this, "cuMemsetD16Async"};
  Call<Address, uint32_t, size_t, Stream> set_words{this, "cuMemsetD32Async"};

  /// Map, type, rank, address, extents, strides, box, steps, interleave, swizzle, L2 fetch, fill.
  Call<void*, int, uint32_t, void*, const uint64_t*, const uint64_t*, const uint32_t*,
       const uint32_t*, int, int, int, int>
      encode_tensor_map{this, "cuTensorMapEncodeTiled"};
};

}  // namespace fusile::cuda
