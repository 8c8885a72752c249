// atom and red. Launches run one at a time, so plain reads and writes are atomic enough.
#include <cstring>

#include "instructions/lanewise.h"
#include "instructions/memory.h"
#include "instructions/opcodes.h"
#include "machine/addressing.h"

namespace fusile::sim {
namespace {

enum Operation : uint8_t { kAdd, kCompareAndSwap };

template <class T>
T sum(T old, T value, Space space) {
  if constexpr (std::is_same_v<T, float>) {
    // In global memory, hardware flushes subnormals.
    return canonical(space == Space::kShared ? old + value
                                             : flushed(flushed(old) + flushed(value)));
  } else {
    return static_cast<T>(old + value);
  }
}

// kAddress is the address operand: 1 for atom, and 0 for red, which has no result.
template <class T, int kAddress>
void atomic(Warp& warp, const Instruction& instruction) {
  const Pointers pointers =
      locate(warp, instruction, instruction[kAddress], {Use::kAtomic, sizeof(T), warp.active()});
  const Row& values = warp.read(instruction[kAddress + 1]);
  const Row& replacements = warp.read(instruction.operands.back());
  Row previous{};
  for (const int lane : Lanes{warp.active()}) {
    T stored;
    std::memcpy(&stored, pointers[lane], sizeof(T));
    previous[lane] = to_bits(stored);
    if (instruction.variant == kAdd) {
      stored = sum(stored, from_bits<T>(values[lane]), instruction.space);
    } else if (stored == from_bits<T>(values[lane])) {
      stored = from_bits<T>(replacements[lane]);
    }
    std::memcpy(pointers[lane], &stored, sizeof(T));
  }
  if (kAddress == 1) warp.write(instruction[0], previous);
}

template <Operation kOperation, int kAddress>
Handler decode_atomic(Decoder& decoder) {
  const Type type = decoder.take_type();
  if (!type) return nullptr;
  decoder.instruction.variant = kOperation;
  take_address_space(decoder, type.bytes());
  take_memory_order(decoder, /*is_strong=*/true);
  const auto choose = []<class T>(T) -> Handler { return atomic<T, kAddress>; };
  return type.is_float() && kOperation == kAdd ? by_float_type(type, choose)
                                               : by_integer_type(type, choose);
}

}  // namespace

void add_atomic_opcodes(OpcodeTable& table) {
  table.add("atom.add", 3, decode_atomic<kAdd, 1>);
  table.add("atom.cas", 4, decode_atomic<kCompareAndSwap, 1>);
  table.add("red.add", 2, decode_atomic<kAdd, 0>);
}

}  // namespace fusile::sim
