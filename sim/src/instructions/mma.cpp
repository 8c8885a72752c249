// Warp-level products of fragments in registers: D = A B + C.
//
// The lanes form eight quads. Quad q holds rows q and q + 8 of A, C and D, and column q of B.
#include <array>
#include <cmath>

#include "instructions/opcodes.h"
#include "instructions/tensor_core.h"
#include "machine/block.h"

namespace fusile::sim {
namespace {

constexpr int kQuad = 4;
constexpr int kRows = 16;
constexpr int kColumns = 8;

bool start(Warp& warp) {
  if (!warp.gather(kAllLanes)) return false;
  ++warp.block().counters.mmas;
  return true;
}

// The shapes m16n8k8, k16 and k32. Along K, a quad's lanes hold four consecutive words of a row of
// A or a column of B in one register, and the next four in another.
template <class T, int kBits>
class Fragments {
 public:
  static void multiply(Warp& warp, const Instruction& instruction) {
    if (start(warp)) Fragments(warp, instruction).accumulate(warp, instruction);
  }

 private:
  enum FirstOperand : uint8_t { kD = 0, kA = 4, kB = 8, kC = 10 };

  static constexpr int kPerWord = 32 / kBits;
  static constexpr int kDepth = 8 * kDepthBytes / kBits;

  // Element (i, k) of A or B, with i along M or N, is at [k][i].
  template <size_t kExtent>
  using Panel = std::array<std::array<float, kExtent>, kDepth>;

  Fragments(const Warp& warp, const Instruction& instruction) {
    const Multiplicand a(instruction.source_type);
    const Multiplicand b(instruction.second_source_type);
    for (int half = 0; half < 2; ++half) {
      unpack(a, warp.read(instruction[kA + 2 * half]), 0, half, a_);
      unpack(a, warp.read(instruction[kA + 2 * half + 1]), kRows / 2, half, a_);
      unpack(b, warp.read(instruction[kB + half]), 0, half, b_);
    }
  }

  template <size_t kExtent>
  static void unpack(Multiplicand type, const Row& words, int first, int half,
                     Panel<kExtent>& panel) {
    for (int member = 0; member < kQuad; ++member) {
      for (int i = 0; i < kPerWord; ++i) {
        float* line = &panel[(half * kQuad + member) * kPerWord + i][first];
        for (int quad = 0; quad < kWarpSize / kQuad; ++quad) {
          line[quad] = type.element<kBits>(from_bits<uint32_t>(words[quad * kQuad + member]), i);
        }
      }
    }
  }

  // Each lane of a quad holds two neighbouring columns, so each half of D is in lane order.
  void accumulate(Warp& warp, const Instruction& instruction) const {
    std::array<float, size_t{kRows} * kColumns> sums;
    for (int row = 0; row < kRows; row += 2) {
      std::array<float, kColumns> upper{};
      std::array<float, kColumns> lower{};
      for (int k = 0; k < kDepth; ++k) {
#pragma GCC unroll 8
        for (int column = 0; column < kColumns; ++column) {
          upper[column] += a_[k][row] * b_[k][column];
          lower[column] += a_[k][row + 1] * b_[k][column];
        }
      }
      std::ranges::copy(lower, std::ranges::copy(upper, &sums[row * kColumns]).out);
    }
    std::array<Row, 4> d;  // C may name D's registers in another order.
    for (int i = 0; i < 4; ++i) {
      const Row& c = warp.read(instruction[kC + i]);
      const float* half = &sums[i / 2 * 2 * kWarpSize + i % 2];
      for (int lane = 0; lane < kWarpSize; ++lane) {
        d[i][lane] =
            to_bits(accumulated(from_bits<T>(c[lane]), half[2 * lane], instruction.saturate));
      }
    }
    for (int i = 0; i < 4; ++i) warp.write(instruction[kD + i], d[i]);
  }

  Panel<kRows> a_;
  Panel<kColumns> b_;
};

// The shape m8n8k4, with one element of A and of B in each lane: {d0, d1}, {a}, {b}, {c0, c1}.
void multiply_doubles(Warp& warp, const Instruction& instruction) {
  if (!start(warp)) return;
  const Row& a = warp.read(instruction[2]);
  const Row& b = warp.read(instruction[3]);
  std::array<Row, 2> d;
  for (int i = 0; i < 2; ++i) {
    const Row& c = warp.read(instruction[4 + i]);
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const int row = lane / kQuad;
      const int column = 2 * (lane % kQuad) + i;
      auto sum = from_bits<double>(c[lane]);
      for (int k = 0; k < kQuad; ++k) {
        sum = std::fma(from_bits<double>(a[row * kQuad + k]),
                       from_bits<double>(b[column * kQuad + k]), sum);
      }
      d[i][lane] = to_bits(sum);
    }
  }
  for (int i = 0; i < 2; ++i) warp.write(instruction[i], d[i]);
}

// Takes .row.col, which must be the next modifiers, and checks the number of registers.
bool take_layout(Decoder& decoder, int of_sums, int of_a, int of_b) {
  return decoder.take_next() == "row" && decoder.take_next() == "col" &&
         decoder.width_of(0) == of_sums && decoder.width_of(1) == of_a &&
         decoder.width_of(2) == of_b && decoder.width_of(3) == of_sums;
}

template <int kDepth>
Handler decode_mma(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  instruction.saturate = decoder.take("satfinite");
  if (!take_layout(decoder, 4, 4, 2) || !take_product_types(decoder, kDepth) ||
      decoder.take_type() != instruction.type) {
    return nullptr;
  }
  if (instruction.source_type.is_float8()) decoder.targets = kSinceSm89;
  return by_product_types(instruction, []<class T, class Bits>(T, Bits) -> Handler {
    return Fragments<T, Bits::value>::multiply;
  });
}

Handler decode_doubles(Decoder& decoder) {
  decoder.take("rn");
  return take_layout(decoder, 2, 1, 1) ? multiply_doubles : nullptr;
}

}  // namespace

void add_mma_opcodes(OpcodeTable& table) {
  table.add("mma.sync.aligned.m16n8k8", 4, decode_mma<8>);
  table.add("mma.sync.aligned.m16n8k16", 4, decode_mma<16>);
  table.add("mma.sync.aligned.m16n8k32", 4, decode_mma<32>);
  table.add("mma.sync.aligned.m8n8k4.f64.f64.f64.f64", 4, decode_doubles);
}

}  // namespace fusile::sim
