// A loaded PTX module: its kernels, and the memory of its variables.
#pragma once

#include <list>
#include <string>
#include <string_view>

#include "machine/global_memory.h"
#include "ptx/kernel.h"
#include "ptx/kernel_builder.h"

namespace fusile::sim {

class Module {
 public:
  Module(std::string source, int compute_capability, GlobalMemory& memory);

  Kernel& kernel_named(std::string_view name);
  std::list<Kernel>& kernels() { return kernels_; }

 private:
  VariableAddresses place_variables(const syntax::Module& module, GlobalMemory& memory);

  std::string source_;  // Instructions refer to it.
  std::list<Allocation> variables_;
  std::list<Kernel> kernels_;
};

}  // namespace fusile::sim
