// CUDA C++ to machine code, through NVRTC and the kernel cache.
#pragma once

#include <string>

namespace fusile::cuda {

struct Gpu;

struct Binary {
  std::string image;   // for the driver: a cubin or PTX
  std::string report;  // one line: the architecture, and the registers and spills that ptxas saw
};

/// Compiles the prelude followed by `source`. `specific` allows the instructions that only this
/// exact architecture has, as sm_90a does.
Binary compile(const Gpu& gpu, const std::string& source, bool specific);

/// Such as "NVRTC 13.0". Raises an Error if there is none.
std::string describe_compiler(const Gpu& gpu);

}  // namespace fusile::cuda
