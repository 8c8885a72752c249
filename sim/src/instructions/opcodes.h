// Every instruction that the simulator knows, by family. docs/simulator.md shows how to add one.
#pragma once

#include "ptx/decoder.h"

namespace fusile::sim {

void add_integer_opcodes(OpcodeTable& table);
void add_float_opcodes(OpcodeTable& table);
void add_approximate_opcodes(OpcodeTable& table);
void add_comparison_opcodes(OpcodeTable& table);
void add_conversion_opcodes(OpcodeTable& table);
void add_move_opcodes(OpcodeTable& table);
void add_memory_opcodes(OpcodeTable& table);
void add_atomic_opcodes(OpcodeTable& table);
void add_control_opcodes(OpcodeTable& table);
void add_cluster_opcodes(OpcodeTable& table);
void add_warp_opcodes(OpcodeTable& table);
void add_mma_opcodes(OpcodeTable& table);
void add_cp_async_opcodes(OpcodeTable& table);
void add_mbarrier_opcodes(OpcodeTable& table);
void add_tma_opcodes(OpcodeTable& table);
void add_wgmma_opcodes(OpcodeTable& table);

const OpcodeTable& opcodes();

}  // namespace fusile::sim
