// Where diverged lanes reconverge.
#pragma once

#include <vector>

#include "ptx/kernel.h"

namespace fusile::sim {

// Sets `rank` and `ends_block`. A warp that always runs its lowest-ranked lanes reconverges at the
// first point it can, wherever the compiler has placed the blocks: an instruction ranks after all
// that lead to it, and a loop's exits rank after its body. A loop's header ranks last in the loop,
// so that no lane starts an iteration before the others have finished the previous one.
void order_control_flow(std::vector<Instruction>& code);

}  // namespace fusile::sim
