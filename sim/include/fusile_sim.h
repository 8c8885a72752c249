// The PTX simulator's own entry points.
//
// libfusile_sim.so also exports these CUDA driver entry points, with the driver's signatures:
//
//   cuInit cuDriverGetVersion cuGetErrorName cuGetErrorString
//   cuDeviceGet cuDeviceGetCount cuDeviceGetName cuDeviceGetAttribute
//   cuDevicePrimaryCtxRetain cuDevicePrimaryCtxRelease_v2
//   cuCtxGetCurrent cuCtxSetCurrent cuCtxPushCurrent_v2 cuCtxPopCurrent_v2 cuCtxSynchronize
//   cuModuleLoadData (PTX text) cuModuleUnload cuModuleGetFunction cuFuncSetAttribute
//   cuLaunchKernel cuStreamSynchronize cuTensorMapEncodeTiled
//   cuMemAlloc_v2 cuMemFree_v2 cuMemAllocAsync cuMemFreeAsync
//   cuMemcpyHtoD_v2 cuMemcpyDtoH_v2 cuMemcpyDtoDAsync_v2 cuMemcpyAsync
//   cuMemsetD8Async cuMemsetD16Async cuMemsetD32Async
//   cuStreamCreate cuStreamDestroy_v2 cuStreamBeginCapture_v2 cuStreamEndCapture
//   cuStreamIsCapturing cuThreadExchangeStreamCaptureMode
//   cuGraphCreate cuGraphAddKernelNode_v2 cuGraphDestroy cuGraphInstantiateWithFlags
//   cuGraphExecKernelNodeSetParams_v2 cuGraphLaunch cuGraphExecDestroy
//
// As with the driver, modules, memory and launches need a current context on the calling thread.
// Device pointers are host addresses. A launch has finished when cuLaunchKernel or cuGraphLaunch
// returns, and a fault is that call's result. cuGetErrorString then gives the details of the
// calling thread's latest error. A fault leaves the context usable. Every entry point is
// thread-safe.
#ifndef FUSILE_SIM_H_
#define FUSILE_SIM_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Totals over all launches since the last reset. A request is one warp executing one memory
// instruction, and a sector is an aligned 32 bytes.
typedef struct FusileSimCounters {
  uint64_t launches;
  uint64_t graph_instantiations;
  uint64_t graph_node_updates;
  uint64_t warp_instructions;
  uint64_t load_requests;  // These nine concern global memory.
  uint64_t store_requests;
  uint64_t load_sectors;  // Distinct sectors in each request, summed.
  uint64_t store_sectors;
  uint64_t least_load_sectors;  // The minimum, if each request's bytes were contiguous.
  uint64_t least_store_sectors;
  uint64_t bytes_loaded;  // Distinct bytes in each request or TMA copy, summed.
  uint64_t bytes_stored;
  uint64_t atomic_requests;
  uint64_t loads_by_width[5];  // Global requests of 1, 2, 4, 8 and 16 or more bytes per lane.
  uint64_t stores_by_width[5];
  uint64_t shared_requests;
  uint64_t bank_conflicts;  // Passes through shared memory beyond the minimum for the width.
  uint64_t local_requests;
  uint64_t barriers;  // Completed bar.sync barriers, counted once per block.
  uint64_t tma_copies;
  uint64_t mmas;                  // Counted once per warp.
  uint64_t wgmmas;                // Counted once per warpgroup.
  uint64_t watched_bytes_loaded;  // The part of bytes_loaded that is in the watched range.
} FusileSimCounters;

// Declares a range of host memory to be device memory. Ranges may overlap or repeat; each
// declaration is undone by one call of fusile_sim_undeclare with the same arguments. A kernel may
// touch only bytes that are declared or that came from cuMemAlloc.
void fusile_sim_declare(const void* start, size_t bytes);
void fusile_sim_undeclare(const void* start, size_t bytes);

// Redirects the calling thread's null stream to `stream`, like a framework's current stream. Pass
// null to undo that. Memory that the thread declares while the stream is being captured is declared
// again whenever that graph runs, so it must outlive the graph's launches.
int fusile_sim_use_stream(void* stream);

void fusile_sim_read_counters(FusileSimCounters* counters);
void fusile_sim_reset_counters(void);
// Chooses the watched range, which should be a whole tensor. TMA copies are not watched.
void fusile_sim_watch(const void* start, size_t bytes);

// Chooses the device that is presented: compute capability 80, 86, 89, 90, 100 or 120, and its
// number of SMs. Returns a CUresult. The initial values are 90 and 132, or those of the
// environment variables FUSILE_SIM_ARCH and FUSILE_SIM_SMS.
int fusile_sim_set_device(int compute_capability, int sm_count);

#ifdef __cplusplus
}
#endif

#endif  // FUSILE_SIM_H_
