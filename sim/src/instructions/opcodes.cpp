#include "instructions/opcodes.h"

namespace fusile::sim {

const OpcodeTable& opcodes() {
  static const OpcodeTable kTable = [] {
    OpcodeTable table;
    for (const auto add :
         {add_integer_opcodes, add_float_opcodes, add_approximate_opcodes, add_comparison_opcodes,
          add_conversion_opcodes, add_move_opcodes, add_memory_opcodes, add_atomic_opcodes,
          add_control_opcodes, add_cluster_opcodes, add_warp_opcodes, add_mma_opcodes,
          add_cp_async_opcodes, add_mbarrier_opcodes, add_tma_opcodes, add_wgmma_opcodes}) {
      add(table);
    }
    return table;
  }();
  return kTable;
}

}  // namespace fusile::sim
