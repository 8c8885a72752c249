// atom and red. Launches run one at a time, so plain reads and writes are atomic enough.
#include <algorithm>
#include <cstring>

#include "instructions/lanewise.h"
#include "instructions/memory.h"
#include "instructions/narrow_float.h"
#include "instructions/opcodes.h"
#include "machine/addressing.h"

namespace fusile::sim {
namespace {

enum Operation : uint8_t { kAdd, kMin, kMax, kAnd, kOr, kXor, kExchange, kIncrement, kSwap };

template <class T>
uint64_t update_integer(T old, T b, T c, int operation) {
  switch (operation) {
    case kAdd:
      return to_bits(old + b);
    case kMin:
      return to_bits(std::min(old, b));
    case kMax:
      return to_bits(std::max(old, b));
    case kAnd:
      return to_bits(old & b);
    case kOr:
      return to_bits(old | b);
    case kXor:
      return to_bits(old ^ b);
    case kExchange:
      return to_bits(b);
    case kIncrement:
      return old >= b ? 0 : to_bits(old + 1);
    default:
      return to_bits(old == b ? c : old);
  }
}

// T is the type of the value in memory, or uint16_t for the 16-bit floats.
template <class T>
uint64_t update(T old, T b, T c, const Instruction& instruction) {
  if constexpr (std::is_same_v<T, float>) {
    // In global memory, hardware flushes subnormals.
    if (instruction.space == Space::kShared) return to_bits(canonical(old + b));
    return to_bits(canonical(flushed(flushed(old) + flushed(b))));
  } else if constexpr (std::is_same_v<T, double>) {
    return to_bits(old + b);
  } else {
    const Kind kind = instruction.type.kind;
    if (!instruction.type.is_narrow_float()) return update_integer(old, b, c, instruction.variant);
    const std::span<const float> values = narrow_values(kind);
    return encode_narrow(double{values[old]} + values[b], kind, Rounding::kNearest, false);
  }
}

// kAddress is the address operand: 1 for atom, and 0 for red, which has no result.
template <class T, int kAddress>
void atomic(Warp& warp, const Instruction& instruction) {
  const Pointers pointers =
      locate(warp, instruction, instruction[kAddress], {Use::kAtomic, sizeof(T), warp.active()});
  const Row& b = warp.read(instruction[kAddress + 1]);
  const Row& c = warp.read(instruction.operands.back());
  Row previous{};
  for (const int lane : Lanes{warp.active()}) {
    std::memcpy(&previous[lane], pointers[lane], sizeof(T));
    const uint64_t next = update(from_bits<T>(previous[lane]), from_bits<T>(b[lane]),
                                 from_bits<T>(c[lane]), instruction);
    std::memcpy(pointers[lane], &next, sizeof(T));
  }
  if (kAddress == 1) warp.write(instruction[0], previous);
}

template <int kAddress>
Handler decode_atomic(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  const Type type = instruction.type = decoder.take_type();
  const int operation = instruction.variant =
      decoder.take_one_of({"add", "min", "max", "and", "or", "xor", "exch", "inc", "cas"});
  const int operands = kAddress + (operation == kSwap ? 3 : 2);
  if (operation < 0 || type.count != 1 || type.bits < 16 || decoder.operand_count() != operands) {
    return nullptr;
  }
  take_address_space(decoder, type.bytes());
  ignore_memory_order(decoder);
  const auto choose = []<class T>(T) -> Handler { return atomic<T, kAddress>; };
  if (type.is_integer()) return by_integer_type(type, choose);
  if (operation != kAdd) return nullptr;
  if (type.is_float()) return by_float_type(type, choose);
  return decoder.take("noftz") ? choose(uint16_t{}) : nullptr;
}

}  // namespace

void add_atomic_opcodes(OpcodeTable& table) {
  table.add("atom", OpcodeTable::kAnyCount, decode_atomic<1>);
  table.add("red", OpcodeTable::kAnyCount, decode_atomic<0>);
}

}  // namespace fusile::sim
