// The multiplication routines of prelude/matmul_routine.h, and the instructions that they use.
#pragma once

#include <string>

#include "ir/dtype.h"
#include "sym/expr.h"

namespace fusile::cpu {

// As in prelude/matmul.h. Each routine's source asserts that the two agree.
inline constexpr int64_t kTileRows = 6, kBand = 48, kChunk = 64, kRoutineScratchBytes = 9 << 20;
inline constexpr int64_t kQuantisedChunk = 32, kExpandedBytes = 1 << 20;
int64_t panel_columns(ir::DType sum_type);

struct DotInstruction {
  std::string name;  // of its type in prelude/matmul_instructions.h
  int terms;         // that it adds to each lane
};

/// The host's best for elements of these types.
DotInstruction dot_instruction(ir::DType a, ir::DType b);

/// The memory of a `matmul::PackedCopy` of B.
sym::Expr packed_copy_bytes(ir::DType a, ir::DType b, const sym::Expr& columns,
                            const sym::Expr& depth);

/// See Code::routines.
std::string routine_source(ir::DType a, ir::DType b);

}  // namespace fusile::cpu
