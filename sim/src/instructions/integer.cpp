// Integer arithmetic and bit manipulation. Signed overflow wraps: the library is built with
// -fwrapv.
#include <algorithm>

#include "instructions/lanewise.h"
#include "instructions/opcodes.h"

namespace fusile::sim {
namespace {

// In a list of operand types, the instruction's own type and one twice as wide.
struct Same {};
struct Twice {};

template <class T>
using Wide = std::conditional_t<sizeof(T) == 8,
                                std::conditional_t<std::is_signed_v<T>, __int128_t, __uint128_t>,
                                std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>;

template <class Arg, class T>
using Resolved = std::conditional_t<std::is_same_v<Arg, Same>, T,
                                    std::conditional_t<std::is_same_v<Arg, Twice>, uint64_t, Arg>>;

template <class T>
constexpr uint32_t kBits = 8 * sizeof(T);

// A row whose result is F of its sources, for integers of 16 to 64 bits.
template <class... Args, class F>
void add_row(OpcodeTable& table, std::string_view name, F /*f*/) {
  table.add(name, sizeof...(Args) + 1, [](Decoder& decoder) {
    return by_integer_type(decoder.take_type(),
                           []<class T>(T) -> Handler { return lanewise<F, Resolved<Args, T>...>; });
  });
}

// The same for an instruction that exists only as .b32.
template <class F>
void add_word_row(OpcodeTable& table, std::string_view name, F /*f*/) {
  table.add(name, 4, always<lanewise<F, uint32_t, uint32_t, uint32_t>>);
}

template <class T>
uint64_t high_product(T a, T b) {
  return static_cast<uint64_t>(Wide<T>{a} * b >> kBits<T>);
}

template <class T>
uint64_t wide_product(T a, T b) {
  return to_bits(a) * to_bits(b);
}

// Hardware does not trap on division by zero, and gives all ones.
template <class T>
T quotient(T a, T b) {
  if (b == 0) return static_cast<T>(-1);
  return static_cast<T>(std::is_signed_v<T> && b == static_cast<T>(-1) ? 0 - a : a / b);
}

template <class T>
T remainder(T a, T b) {
  return static_cast<T>(b == 0 ? static_cast<T>(-1) : a - quotient(a, b) * b);
}

template <class T>
uint64_t own_bits(T a) {
  return to_bits(a) & low_bits(kBits<T>);
}

template <class T>
uint64_t shift_right(T a, uint32_t count) {
  if (!std::is_signed_v<T> && count >= kBits<T>) return 0;
  return to_bits(a >> std::min(count, kBits<T> - 1));
}

template <class T>
uint64_t reversed(T a) {
  uint64_t result = 0;
  for (uint32_t i = 0; i < kBits<T>; ++i) result = result << 1 | (to_bits(a) >> i & 1);
  return result;
}

// The position of the highest bit that differs from the sign, or -1.
template <class T>
int highest_bit(T a) {
  const bool is_negative = std::is_signed_v<T> && to_bits(a) >> 63 != 0;
  return static_cast<int>(std::bit_width(is_negative ? ~to_bits(a) : to_bits(a))) - 1;
}

template <class T>
uint64_t extract_field(T a, uint8_t start, uint8_t length) {
  if (length == 0) return 0;
  const uint64_t field = shift_right(a, start) & low_bits(length);
  const bool is_negative = std::is_signed_v<T> && (shift_right(a, start + length - 1) & 1) != 0;
  return is_negative ? field | ~low_bits(length) : field;
}

uint64_t insert_field(uint64_t field, uint64_t into, uint8_t start, uint8_t length) {
  if (start >= 64) return into;
  const uint64_t mask = low_bits(length) << start;
  return (into & ~mask) | (field << start & mask);
}

uint64_t joined(uint32_t low, uint32_t high) { return uint64_t{high} << 32 | low; }

uint32_t permute_bytes(uint32_t a, uint32_t b, uint32_t selectors) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) {
    const uint32_t selector = selectors >> 4 * i;
    uint32_t byte = joined(a, b) >> 8 * (selector & 7) & 0xff;
    if ((selector & 8) != 0) byte = byte >= 0x80 ? 0xff : 0;
    result |= byte << 8 * i;
  }
  return result;
}

uint32_t look_up_bits(uint32_t a, uint32_t b, uint32_t c, uint32_t truth_table) {
  uint32_t result = 0;
  for (int i = 0; i < 8; ++i) {
    if ((truth_table >> i & 1) == 0) continue;
    result |= ((i & 4) != 0 ? a : ~a) & ((i & 2) != 0 ? b : ~b) & ((i & 1) != 0 ? c : ~c);
  }
  return result;
}

// dp2a and dp4a: c plus the products of a's kCount fields with b's bytes, from byte kFirst on.
template <int kCount, int kFirst>
void dot_product(Warp& warp, const Instruction& instruction) {
  const auto field = [](Type type, uint32_t word, int index, int bits) {
    return type.kind == Kind::kSigned
               ? extract_field(static_cast<int32_t>(word), index * bits, bits)
               : extract_field(word, index * bits, bits);
  };
  map_lanes<uint32_t, uint32_t, uint32_t>(warp, instruction, [&](auto a, auto b, auto c) {
    for (int i = 0; i < kCount; ++i) {
      c += field(instruction.source_type, a, i, 32 / kCount) *
           field(instruction.second_source_type, b, kFirst + i, 8);
    }
    return c;
  });
}

template <int kCount, int kFirst>
Handler decode_dot_product(Decoder& decoder) {
  const Type a = decoder.instruction.source_type = decoder.take_type();
  const Type b = decoder.instruction.second_source_type = decoder.take_type();
  const bool has_words = a.is_integer() && a.bits == 32 && b.is_integer() && b.bits == 32;
  return has_words ? dot_product<kCount, kFirst> : nullptr;
}

enum CarryOp : uint8_t { kAdd, kSubtract, kMultiplyLow, kMultiplyHigh };

// add.cc, subc, madc.hi.cc and the rest. `variant` says whether the instruction writes the carry.
template <class T, CarryOp kOp, bool kUsesCarry>
void with_carry(Warp& warp, const Instruction& instruction) {
  Row result{};
  for (const int lane : Lanes{warp.active()}) {
    const auto source = [&](int i) { return from_bits<T>(warp.read(instruction[i])[lane]); };
    __uint128_t sum = own_bits(source(1));
    if (kOp == kMultiplyLow) sum = own_bits(static_cast<T>(wide_product(source(1), source(2))));
    if (kOp == kMultiplyHigh) sum = own_bits(static_cast<T>(high_product(source(1), source(2))));
    __uint128_t term = own_bits(source(kOp >= kMultiplyLow ? 3 : 2));
    if (kUsesCarry && has_lane(warp.carry, lane)) ++term;
    sum = kOp == kSubtract ? sum - term : sum + term;
    result[lane] = static_cast<uint64_t>(sum);
    if (instruction.variant == 0) continue;
    warp.carry = (warp.carry & ~lane_bit(lane)) | (sum >> kBits<T> != 0 ? lane_bit(lane) : 0);
  }
  warp.write(instruction[0], result);
}

template <CarryOp kOp, bool kUsesCarry>
Handler decode_with_carry(Decoder& decoder) {
  decoder.instruction.variant = decoder.take("cc") ? 1 : 0;
  return by_integer_type(decoder.take_type(),
                         []<class T>(T) -> Handler { return with_carry<T, kOp, kUsesCarry>; });
}

void add_arithmetic(OpcodeTable& table) {
  add_row<Same, Same>(table, "add", [](auto a, auto b) { return a + b; });
  add_row<Same, Same>(table, "sub", [](auto a, auto b) { return a - b; });
  add_row<Same, Same>(table, "mul.lo", [](auto a, auto b) { return a * b; });
  add_row<Same, Same>(table, "mul.hi", [](auto a, auto b) { return high_product(a, b); });
  add_row<Same, Same>(table, "mul.wide", [](auto a, auto b) { return wide_product(a, b); });
  add_row<Same, Same, Same>(table, "mad.lo", [](auto a, auto b, auto c) { return a * b + c; });
  add_row<Same, Same, Same>(table, "mad.hi",
                            [](auto a, auto b, auto c) { return high_product(a, b) + c; });
  add_row<Same, Same, Twice>(table, "mad.wide",
                             [](auto a, auto b, auto c) { return wide_product(a, b) + c; });
  add_row<Same, Same>(table, "div", [](auto a, auto b) { return quotient(a, b); });
  add_row<Same, Same>(table, "rem", [](auto a, auto b) { return remainder(a, b); });
  add_row<Same, Same>(table, "min", [](auto a, auto b) { return std::min(a, b); });
  add_row<Same, Same>(table, "max", [](auto a, auto b) { return std::max(a, b); });
  add_row<Same>(table, "neg", [](auto a) { return 0 - a; });
  add_row<Same>(table, "abs", [](auto a) { return a > 0 ? a : 0 - a; });

  table.add("dp2a.lo", 4, decode_dot_product<2, 0>);
  table.add("dp2a.hi", 4, decode_dot_product<2, 2>);
  table.add("dp4a", 4, decode_dot_product<4, 0>);

  table.add("add", 3, decode_with_carry<kAdd, false>);
  table.add("addc", 3, decode_with_carry<kAdd, true>);
  table.add("sub", 3, decode_with_carry<kSubtract, false>);
  table.add("subc", 3, decode_with_carry<kSubtract, true>);
  table.add("mad.lo", 4, decode_with_carry<kMultiplyLow, false>);
  table.add("madc.lo", 4, decode_with_carry<kMultiplyLow, true>);
  table.add("mad.hi", 4, decode_with_carry<kMultiplyHigh, false>);
  table.add("madc.hi", 4, decode_with_carry<kMultiplyHigh, true>);
}

void add_bit_operations(OpcodeTable& table) {
  add_row<Same, Same>(table, "and", [](auto a, auto b) { return a & b; });
  add_row<Same, Same>(table, "or", [](auto a, auto b) { return a | b; });
  add_row<Same, Same>(table, "xor", [](auto a, auto b) { return a ^ b; });
  add_row<Same>(table, "not", [](auto a) { return ~a; });
  add_row<Same, uint32_t>(table, "shl",
                          [](auto a, auto n) { return n < 64 ? to_bits(a) << n : 0; });
  add_row<Same, uint32_t>(table, "shr", [](auto a, auto n) { return shift_right(a, n); });
  add_row<Same>(table, "popc", [](auto a) { return std::popcount(own_bits(a)); });
  add_row<Same>(table, "clz", []<class T>(T a) { return kBits<T> - std::bit_width(own_bits(a)); });
  add_row<Same>(table, "brev", [](auto a) { return reversed(a); });
  add_row<Same>(table, "bfind", [](auto a) { return highest_bit(a); });
  add_row<Same>(table, "bfind.shiftamt", []<class T>(T a) {
    return highest_bit(a) < 0 ? ~uint32_t{0} : kBits<T> - 1 - highest_bit(a);
  });
  add_row<Same, uint8_t, uint8_t>(table, "bfe", [](auto... x) { return extract_field(x...); });
  add_row<Same, Same, uint8_t, uint8_t>(table, "bfi", [](auto... x) { return insert_field(x...); });

  add_word_row(table, "prmt.b32", [](auto... x) { return permute_bytes(x...); });
  add_word_row(table, "shf.l.wrap.b32",
               [](auto a, auto b, auto n) { return joined(a, b) << n % 32 >> 32; });
  add_word_row(table, "shf.l.clamp.b32",
               [](auto a, auto b, auto n) { return joined(a, b) << std::min(n, 32U) >> 32; });
  add_word_row(table, "shf.r.wrap.b32",
               [](auto a, auto b, auto n) { return joined(a, b) >> n % 32; });
  add_word_row(table, "shf.r.clamp.b32",
               [](auto a, auto b, auto n) { return joined(a, b) >> std::min(n, 32U); });
  add_row<uint32_t, uint32_t, uint32_t, uint32_t>(table, "lop3",
                                                  [](auto... x) { return look_up_bits(x...); });
}

}  // namespace

void add_integer_opcodes(OpcodeTable& table) {
  add_arithmetic(table);
  add_bit_operations(table);
}

}  // namespace fusile::sim
