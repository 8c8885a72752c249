// Loads and stores, of vectors and of 8x8 matrices.
#include "instructions/memory.h"

#include <cstring>

#include "instructions/lanewise.h"
#include "instructions/opcodes.h"
#include "machine/addressing.h"

namespace fusile::sim {
namespace {

template <class T>
uint64_t element(const std::byte* pointer, int index) {
  T value;
  std::memcpy(&value, pointer + index * sizeof(T), sizeof(T));
  return to_bits(value);
}

template <class T>
void set_element(std::byte* pointer, int index, uint64_t bits) {
  const T value = from_bits<T>(bits);
  std::memcpy(pointer + index * sizeof(T), &value, sizeof(T));
}

template <class T>
void load(Warp& warp, const Instruction& instruction) {
  const int count = instruction.count;
  const Pointers pointers = locate(warp, instruction, instruction[count],
                                   {Use::kRead, count * int{sizeof(T)}, warp.active()});
  for (int i = 0; i < count; ++i) {
    Row& destination = warp.modify(instruction[i]);
    for (const int lane : Lanes{warp.active()}) destination[lane] = element<T>(pointers[lane], i);
  }
}

// Every warp starts by loading its parameters, and one lane can do that for all.
template <class T>
void load_parameter(Warp& warp, const Instruction& instruction) {
  const int count = instruction.count;
  const int lane = first_lane(warp.active());
  const Pointers pointers = locate(warp, instruction, instruction[count],
                                   {Use::kRead, count * int{sizeof(T)}, lane_bit(lane)});
  for (int i = 0; i < count; ++i) {
    Row values;
    values.fill(element<T>(pointers[lane], i));
    warp.write(instruction[i], values);
  }
}

template <class T>
void store(Warp& warp, const Instruction& instruction) {
  const int count = instruction.count;
  const Pointers pointers = locate(warp, instruction, instruction[0],
                                   {Use::kWrite, count * int{sizeof(T)}, warp.active()});
  for (int i = 0; i < count; ++i) {
    const Row& source = warp.read(instruction[1 + i]);
    for (const int lane : Lanes{warp.active()}) set_element<T>(pointers[lane], i, source[lane]);
  }
}

void ignore_cache_hints(Decoder& decoder) {
  decoder.ignore({"nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  decoder.take_prefixed("L1::");
  while (!decoder.take_prefixed("L2::").empty()) {
  }
}

// `data` is the operand that holds the values. A cache policy may follow the two operands.
template <class Choose>
Handler decode_transfer(Decoder& decoder, int data, Choose choose) {
  constexpr int kMaxBytes = 16;
  Instruction& instruction = decoder.instruction;
  const Type type = decoder.take_type();
  instruction.count = 1 << (decoder.take_one_of({"v2", "v4"}) + 1);
  const int bytes = instruction.count * type.bytes();
  if (bytes == 0 || bytes > kMaxBytes || decoder.width_of(data) != instruction.count ||
      decoder.width_of(1 - data) != 1) {
    return nullptr;
  }
  take_address_space(decoder, bytes);
  ignore_memory_order(decoder);
  ignore_cache_hints(decoder);
  const Kind kind = type.kind == Kind::kSigned ? Kind::kSigned : Kind::kUnsigned;
  if (type.bytes() == 1) return kind == Kind::kSigned ? choose(int8_t{}) : choose(uint8_t{});
  return by_integer_type({kind, static_cast<uint8_t>(8 * type.bytes())}, choose);
}

Handler decode_ld(Decoder& decoder) {
  return decode_transfer(decoder, 0, [&]<class T>(T) -> Handler {
    const Instruction& instruction = decoder.instruction;
    const bool is_uniform =
        instruction.space == Space::kParam && instruction[instruction.count].is_constant;
    return is_uniform ? load_parameter<T> : load<T>;
  });
}

Handler decode_st(Decoder& decoder) {
  return decode_transfer(decoder, 1, []<class T>(T) -> Handler { return store<T>; });
}

// Lane 8m + r gives the address of row r of matrix m. Lane t holds elements 2(t % 4) and the next
// of row t / 4 of each matrix, or of that column if `variant` says it is transposed.
template <Use kUse>
void transfer_matrices(Warp& warp, const Instruction& instruction) {
  constexpr int kRows = 8;
  if (!warp.gather(kAllLanes)) return;
  const bool is_load = kUse == Use::kRead;
  const Pointers rows = locate(warp, instruction, instruction[is_load ? instruction.count : 0],
                               {kUse, 16, lanes_below(kRows * instruction.count)});
  for (int matrix = 0; matrix < instruction.count; ++matrix) {
    Row pairs = is_load ? Row{} : warp.read(instruction[1 + matrix]);
    for (int i = 0; i < kRows * kRows; ++i) {
      int row = i / kRows;
      int column = i % kRows;
      if (instruction.variant != 0) std::swap(row, column);
      std::byte* pointer = rows[kRows * matrix + row];
      const int shift = i % 2 * 16;
      if (is_load) {
        pairs[i / 2] |= element<uint16_t>(pointer, column) << shift;
      } else {
        set_element<uint16_t>(pointer, column, pairs[i / 2] >> shift);
      }
    }
    if (is_load) warp.write(instruction[matrix], pairs);
  }
}

template <Use kUse>
Handler decode_matrices(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  const int log_count = decoder.take_one_of({"x1", "x2", "x4"});
  if (log_count < 0) return nullptr;
  instruction.count = 1 << log_count;
  instruction.variant = decoder.take("trans") ? 1 : 0;
  take_address_space(decoder, 16);
  return transfer_matrices<kUse>;
}

}  // namespace

void take_address_space(Decoder& decoder, int bytes) {
  Space& space = decoder.instruction.space;
  const Space written = decoder.take_space();
  if (space == Space::kGeneric) space = written;
  if (space == Space::kGeneric || space == Space::kShared) decoder.note_shared_access(bytes);
}

void ignore_memory_order(Decoder& decoder) {
  decoder.take_one_of({"weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc"});
  decoder.take_one_of({"cta", "cluster", "gpu", "gl", "sys"});
}

void add_memory_opcodes(OpcodeTable& table) {
  table.add("ld", OpcodeTable::kAnyCount, decode_ld);
  table.add("st", OpcodeTable::kAnyCount, decode_st);
  table.add("ldmatrix.sync.aligned.m8n8.b16", 2, decode_matrices<Use::kRead>);
  table.add("stmatrix.sync.aligned.m8n8.b16", 2, decode_matrices<Use::kWrite>);
}

}  // namespace fusile::sim
