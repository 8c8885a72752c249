// What the decoders of memory instructions share.
#pragma once

#include "ptx/decoder.h"

namespace fusile::sim {

// Takes the state space of an instruction that accesses `bytes` a lane.
void take_address_space(Decoder& decoder, int bytes);

// Takes .relaxed, .gpu and their like. Global memory is sequentially consistent here, and the race
// detector gives them no credit.
void ignore_memory_order(Decoder& decoder);

}  // namespace fusile::sim
