// What each elementwise op means, one number at a time.
#pragma once

#include <span>

#include "ir/literal.h"

namespace fusile::reference {

/// Raises an Error for an integer divisor of zero.
ir::Literal compute(ir::Op op, ir::DType result, std::span<const ir::Literal> operands);

/// Whether `op` on floats has just one right answer. The rest are allowed a few ulp.
bool is_exact(ir::Op op);

}  // namespace fusile::reference
