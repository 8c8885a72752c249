// What the decoders of memory instructions share.
#pragma once

#include "ptx/decoder.h"

namespace fusile::sim {

// Consumes the state space of an instruction that accesses `bytes` per lane.
void take_address_space(Decoder& decoder, int bytes);

// The scope of an access or a fence.
enum class Reach : uint8_t { kBlock, kCluster, kDevice };

// Sets the instruction's memory order. `is_strong` is for an opcode that is strong by default.
Reach take_memory_order(Decoder& decoder, bool is_strong = false);

}  // namespace fusile::sim
