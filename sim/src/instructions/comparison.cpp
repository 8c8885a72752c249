// Predicates: setting, combining and selecting by them.
#include <functional>

#include "instructions/lanewise.h"
#include "instructions/opcodes.h"

namespace fusile::sim {
namespace {

// A comparison is the set of outcomes for which it holds.
enum Outcome : uint8_t { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

int take_comparison(Decoder& decoder) {
  const int outcomes = decoder.take_one_of(
      {"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"});
  if (outcomes >= 0) return outcomes + 1;
  if (decoder.take("lo")) return kLess;
  if (decoder.take("ls")) return kLess | kEqual;
  if (decoder.take("hi")) return kGreater;
  return decoder.take("hs") ? kGreater | kEqual : 0;
}

template <class T>
void compare(Warp& warp, const Instruction& instruction) {
  const Row& left = warp.read(instruction[1]);
  const Row& right = warp.read(instruction[2]);
  Mask result = 0;
  for (int lane = kWarpSize - 1; lane >= 0; --lane) {
    const T a = from_bits<T>(left[lane]);
    const T b = from_bits<T>(right[lane]);
    // The position of the Outcome's bit, found without branches.
    int outcome = int{a >= b} + int{a > b};
    if constexpr (std::is_floating_point_v<T>) outcome += 3 * int{std::isunordered(a, b)};
    result = result << 1 | (instruction.variant >> outcome & 1);
  }
  warp.set_predicate(instruction[0], result);
}

Handler decode_setp(Decoder& decoder) {
  decoder.instruction.variant = take_comparison(decoder);
  if (decoder.instruction.variant == 0 || decoder.width_of(0) != 1) return nullptr;
  const Type type = decoder.take_type();
  const auto choose = []<class T>(T) -> Handler { return compare<T>; };
  return type.is_float() ? by_float_type(type, choose) : by_integer_type(type, choose);
}

void select(Warp& warp, const Instruction& instruction) {
  const Row& if_true = warp.read(instruction[1]);
  Row result = warp.read(instruction[2]);
  for (const int lane : Lanes{warp.predicate(instruction[3])}) result[lane] = if_true[lane];
  warp.write(instruction[0], result);
}

template <class F>
void combine(Warp& warp, const Instruction& instruction) {
  warp.set_predicate(instruction[0],
                     F{}(warp.predicate(instruction[1]), warp.predicate(instruction[2])));
}

template <class F>
void transform(Warp& warp, const Instruction& instruction) {
  warp.set_predicate(instruction[0], F{}(warp.predicate(instruction[1])));
}

}  // namespace

void add_comparison_opcodes(OpcodeTable& table) {
  table.add("setp", 3, decode_setp);
  table.add("selp", 4, [](Decoder& d) -> Handler { return d.take_type() ? select : nullptr; });
  table.add("and.pred", 3, always<combine<std::bit_and<>>>);
  table.add("or.pred", 3, always<combine<std::bit_or<>>>);
  table.add("xor.pred", 3, always<combine<std::bit_xor<>>>);
  table.add("not.pred", 2, always<transform<std::bit_not<>>>);
  table.add("mov.pred", 2, always<transform<std::identity>>);
}

}  // namespace fusile::sim
