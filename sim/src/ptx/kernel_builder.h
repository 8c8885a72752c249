// Turns a parsed entry function into a Kernel.
#pragma once

#include <cstdint>
#include <string_view>
#include <unordered_map>

#include "ptx/decoder.h"
#include "ptx/kernel.h"
#include "ptx/syntax.h"

namespace fusile::sim {

// Where the module's .global and .const variables have been placed.
using VariableAddresses = std::unordered_map<std::string_view, uint64_t>;

// An instruction that `opcodes` does not know becomes one that faults when a thread reaches it.
Kernel build_kernel(const syntax::Module& module, const syntax::Function& entry,
                    const VariableAddresses& addresses, const OpcodeTable& opcodes);

}  // namespace fusile::sim
