#pragma once

#include <string>

namespace fusile::cuda {

/// What kernels are generated and compiled for: a GPU in this machine, or a class of GPUs.
struct Gpu {
  std::string name;
  int capability = 0;  // 90 for sm_90
  int multiprocessors = 0;
  int shared_bytes = 0;        // the most that one block can have
  int driver_version = 13000;  // for CUDA 13.0
  bool reads_ptx = false;      // and no cubin, as the simulator does
};

}  // namespace fusile::cuda
