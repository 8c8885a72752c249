// Winograd's F(2x2, 3x3): 16 multiplications for each 2 by 2 tile of a convolution's result, in
// place of 36. The filter has to be transformed, so this pays only if it is a frozen weight.
#pragma once

#include "ir/composites/convolution.h"

namespace fusile::ir {

bool suits_winograd(const Builder& b, Value weight, const Convolution& settings);
Value winograd_convolution(Builder& b, Value padded_image, Value weight);

}  // namespace fusile::ir
