// Loads and stores of vectors and of 8x8 matrices.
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
    for_each_lane(warp.active(),
                  [&](int lane) { destination[lane] = element<T>(pointers[lane], i); });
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

// The lanes that give the same operands as the lane before them.
template <class T>
Mask echoing_lanes(const Warp& warp, const Instruction& instruction) {
  const Row& addresses = warp.read(instruction[0]);
  Mask echoes = 0;
  for (const int lane : Lanes{warp.active() & warp.active() << 1}) {
    bool is_same = addresses[lane] == addresses[lane - 1];
    for (int i = 1; is_same && i <= instruction.count; ++i) {
      const Row& values = warp.read(instruction[i]);
      is_same = from_bits<T>(values[lane]) == from_bits<T>(values[lane - 1]);
    }
    if (is_same) echoes |= lane_bit(lane);
  }
  return echoes;
}

template <class T>
void store(Warp& warp, const Instruction& instruction) {
  const int count = instruction.count;
  Request request{Use::kWrite, count * int{sizeof(T)}, warp.active()};
  if (instruction.space == Space::kShared) request.echoes = echoing_lanes<T>(warp, instruction);
  const Pointers pointers = locate(warp, instruction, instruction[0], request);
  for (int i = 0; i < count; ++i) {
    const Row& source = warp.read(instruction[1 + i]);
    for_each_lane(warp.active(),
                  [&](int lane) { set_element<T>(pointers[lane], i, source[lane]); });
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
  constexpr int kSectorBytes = 32;
  Instruction& instruction = decoder.instruction;
  const Type type = decoder.take_type();
  instruction.count = 1 << (decoder.take_one_of({"v2", "v4", "v8"}) + 1);
  const int bytes = instruction.count * type.bytes();
  if (bytes == 0 || bytes > kSectorBytes || decoder.width_of(data) != instruction.count ||
      decoder.width_of(1 - data) != 1) {
    return nullptr;
  }
  take_address_space(decoder, bytes);
  if (bytes == kSectorBytes || instruction.count == 8) {
    if (bytes != kSectorBytes || instruction.space != Space::kGlobal) return nullptr;
    decoder.targets = kSinceSm100;
  }
  take_memory_order(decoder);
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

constexpr int kRows = 8;
constexpr int kRowBytes = 16;

// Lane 8m + r gives the address of row r of matrix m. A row that is loaded goes to other lanes, so
// the whole warp counts as its reader.
Pointers locate_rows(Warp& warp, const Instruction& instruction, const Operand& address, Use use) {
  const Mask lanes = lanes_below(kRows * instruction.count);
  if (instruction.space == Space::kGeneric) {
    for (const int lane : Lanes{lanes}) shared_address(warp, instruction, address, lane);
  }
  return locate(warp, instruction, address, {use, kRowBytes, lanes, use == Use::kRead});
}

// Lane t holds word t % 4 of row t / 4 of each matrix.
void store_matrices(Warp& warp, const Instruction& instruction) {
  if (!warp.gather(kAllLanes)) return;
  const Pointers rows = locate_rows(warp, instruction, instruction[0], Use::kWrite);
  for (int matrix = 0; matrix < instruction.count; ++matrix) {
    const Row& words = warp.read(instruction[1 + matrix]);
    for (int lane = 0; lane < kWarpSize; ++lane) {
      set_element<uint32_t>(rows[kRows * matrix + lane / 4], lane % 4, words[lane]);
    }
  }
}

// The same layout. Transposed, lane t gets column t / 4 of rows 2 (t % 4) and 2 (t % 4) + 1.
template <bool kTransposes>
void load_matrices(Warp& warp, const Instruction& instruction) {
  if (!warp.gather(kAllLanes)) return;
  const int count = instruction.count;
  const Pointers rows = locate_rows(warp, instruction, instruction[count], Use::kRead);
  for (int matrix = 0; matrix < count; ++matrix) {
    Row& words = warp.modify(instruction[matrix]);
    const auto row = [&](int index) { return rows[kRows * matrix + index]; };
    for (int lane = 0; lane < kWarpSize; ++lane) {
      words[lane] = kTransposes ? element<uint16_t>(row(2 * (lane % 4)), lane / 4) |
                                      element<uint16_t>(row(2 * (lane % 4) + 1), lane / 4) << 16
                                : element<uint32_t>(row(lane / 4), lane % 4);
    }
  }
}

// kData is the operand that holds the matrices.
template <Handler kHandler, int kData>
Handler decode_matrices(Decoder& decoder) {
  const int log_count = decoder.take_one_of({"x1", "x2", "x4"});
  if (log_count < 0 || decoder.width_of(kData) != 1 << log_count) return nullptr;
  decoder.instruction.count = 1 << log_count;
  take_address_space(decoder, kRowBytes);
  const Space space = decoder.instruction.space;
  return space == Space::kShared || space == Space::kGeneric ? kHandler : nullptr;
}

}  // namespace

void take_address_space(Decoder& decoder, int bytes) {
  Space& space = decoder.instruction.space;
  const Space written = decoder.take_space();
  if (space == Space::kGeneric) space = written;
  if (space == Space::kGeneric || space == Space::kShared) decoder.note_shared_access(bytes);
}

Reach take_memory_order(Decoder& decoder, bool is_strong) {
  MemoryOrder& order = decoder.instruction.order;
  const bool is_both = decoder.take_one_of({"acq_rel", "sc"}) >= 0;
  order.acquires = is_both || decoder.take("acquire");
  order.releases = is_both || decoder.take("release");
  const bool is_relaxed = decoder.take_one_of({"volatile", "relaxed"}) >= 0;
  decoder.ignore({"weak", "gpu", "gl", "sys"});
  const Reach scope = decoder.take("cta")       ? Reach::kBlock
                      : decoder.take("cluster") ? Reach::kCluster
                                                : Reach::kDevice;
  order.is_strong =
      scope != Reach::kBlock && (is_strong || is_relaxed || order.acquires || order.releases);
  return scope;
}

void add_memory_opcodes(OpcodeTable& table) {
  table.add("ld", OpcodeTable::kAnyCount, decode_ld);
  table.add("st", OpcodeTable::kAnyCount, decode_st);
  table.add("ldmatrix.sync.aligned.m8n8.b16", 2, decode_matrices<load_matrices<false>, 0>);
  table.add("ldmatrix.sync.aligned.m8n8.trans.b16", 2, decode_matrices<load_matrices<true>, 0>);
  table.add("stmatrix.sync.aligned.m8n8.b16", 2, decode_matrices<store_matrices, 1>, kSinceSm90);
}

}  // namespace fusile::sim
