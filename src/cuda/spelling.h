// Types, constants and combiners as the prelude names them.
#pragma once

#include "ir/literal.h"

namespace fusile::cuda {

std::string type_name(ir::DType dtype);
std::string spell(const ir::Literal& literal);
std::string combiner_name(ir::Op op);

}  // namespace fusile::cuda
