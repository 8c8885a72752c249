// A generated CUDA kernel, and how it is compiled and loaded.
#pragma once

#include "cuda/launcher.h"
#include "runtime/target.h"

namespace fusile::cuda {

/// A tiled view of a buffer for the tensor memory accelerator. Axes are listed fastest first.
struct TensorMap {
  int buffer;  // as Kernel::buffers
  ir::DType dtype;
  sym::Expr offset;  // in elements, like the strides
  std::vector<sym::Expr> extents;
  std::vector<sym::Expr> strides;  // of all axes but the first
  std::vector<uint32_t> box;
  int swizzle_bytes = 0;  // 0, 32, 64 or 128
};

/// The source defines the kernel `name`. See Signature for its parameters.
struct Code {
  std::string name, schedule, source;
  bool wide = false;      // whether sizes and divisors have 64 bits rather than 32
  bool specific = false;  // whether it uses instructions that later GPUs lack, as sm_90a's
  std::vector<TensorMap> tensor_maps;
  std::vector<sym::Expr> sizes;
  std::vector<sym::Expr> divisors;  // positive; see Divisor in the prelude
  /// Blocks are numbered along x and then y. Only a wide kernel may have so many that y is needed,
  /// and it must then expect some surplus ones.
  sym::Expr blocks;
  sym::Expr threads;
  sym::Expr shared_bytes;  // all of it dynamic
};

/// With no `gpu`, it can only be exported.
std::unique_ptr<runtime::Executable> make_executable(Code code, const GpuContext* gpu);
/// `executable` must come from `make_executable`.
const Code& code_of(const runtime::Executable& executable);

}  // namespace fusile::cuda
