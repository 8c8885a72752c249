// Streams a softmax through the contraction that it weights, which gives FlashAttention.
//
// The contraction's operand is exp(x - m), where m is the maximum of x along the depth. It may be
// multiplied by factors that need no reduction, and by factors that are invariant along the depth.
// The invariant factors, such as one over the sum of the exponentials, move to the result. Each
// reduction along the depth becomes a Fold, which is computed in the contraction's own loop. Inside
// that loop m is the running maximum, and whenever it changes, the accumulators are scaled by
// exp(old m - new m).
//
// A Fold has the shape of the contraction's result, with extent 1 along the other operand's side. A
// Fold that other nodes use is copied right after that result, and joins its kernel.
#pragma once

#include "fusion/limits.h"
#include "ir/graph.h"
#include "sym/oracle.h"

namespace fusile::fusion {

ir::Graph stream_softmaxes(ir::Graph graph, const Limits& limits, sym::Oracle& oracle);

}  // namespace fusile::fusion
