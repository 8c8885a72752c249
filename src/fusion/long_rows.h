// Reduces the result of a contraction without storing it, where a kernel cannot hold its rows.
//
// The reduced axis is cut into pieces, and made the fastest. The kernel of the contraction then
// reduces each piece, and a second kernel combines the few values that are left. A reduction that
// needs the result of another first uses the piece's own result in its place, and is corrected
// later:
//
//   sum of exp(x - r)       from the maximum m of a piece:  exp(m - r) * sum of exp(x - m)
//   sum of x - r            from m and the length n:        n * (m - r) + sum of (x - m)
//   sum of (x - r)^2        from its mean c:                n * (c - r)^2 + sum of (x - c)^2
//   where x is the extreme  from its own extreme:           where that is the extreme of all
#pragma once

#include "fusion/limits.h"
#include "ir/graph.h"
#include "sym/oracle.h"

namespace fusile::fusion {

ir::Graph reduce_in_pieces(ir::Graph graph, const Limits& limits, sym::Oracle& oracle);

}  // namespace fusile::fusion
