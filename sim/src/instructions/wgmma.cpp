// Warpgroup products of tiles in shared memory, and setmaxnreg.
#include <cstring>

#include "instructions/opcodes.h"
#include "instructions/tensor_core.h"
#include "machine/block.h"

namespace fusile::sim {
namespace {

constexpr int kWarpRows = 16;  // Each warp's share of an instruction's M of 64.
constexpr int kMaxColumns = 256;
constexpr int kColumnStep = 8;

// Where an operand lies in shared memory. Only an operand of 16-bit elements can be MN-major.
class Layout {
 public:
  Layout(uint64_t descriptor, int element_bytes, bool is_mn_major)
      : start_(field(descriptor, 0)),
        leading_(field(descriptor, 16)),
        stride_(field(descriptor, 32)),
        span_(256 >> (descriptor >> 62)),
        element_bytes_(element_bytes),
        is_mn_major_(is_mn_major) {
    if (descriptor >> 62 == 0) {
      fail(Status::kIllegalInstruction, "an operand that is not swizzled is not simulated");
    }
    if ((descriptor >> 49 & 7) != 0) {
      fail(Status::kIllegalInstruction,
           "a descriptor's base offset is not simulated; align the tile to its swizzle pattern");
    }
  }

  bool is_mn_major() const { return is_mn_major_; }

  uint32_t address(uint32_t i, uint32_t k) const { return swizzle(start_ + offset(i, k), span_); }

 private:
  static uint32_t field(uint64_t descriptor, int shift) {
    return static_cast<uint32_t>(descriptor >> shift & 0x3fff) * kChunkBytes;
  }

  uint32_t offset(uint32_t i, uint32_t k) const {
    if (!is_mn_major_) return i / 8 * stride_ + i % 8 * span_ + element_bytes_ * k;
    const uint32_t across = span_ / 2;
    return i / across * leading_ + 2 * (i % across) + k / 8 * stride_ + k % 8 * span_;
  }

  uint32_t start_;
  uint32_t leading_;
  uint32_t stride_;
  uint32_t span_;
  uint32_t element_bytes_;
  bool is_mn_major_;
};

// The operands that follow the `count` accumulators.
enum Input : uint8_t { kA, kB, kKeeps, kScaleA, kScaleB, kTransposesA, kTransposesB, kInputs };

// Integers have no scales, and only 16-bit elements can be transposed.
int input_count(Type element) {
  return element.is_integer() ? kScaleA : element.bits == 16 ? kInputs : kTransposesA;
}

// T is the type of the accumulators, and kBits the width of the elements of A and B.
template <class T, int kBits>
class Product {
 public:
  Product(std::span<Warp> warps, const Instruction& instruction)
      : warps_(warps),
        block_(warps[0].block()),
        instruction_(instruction),
        columns_(2 * instruction.count) {}

  void compute() {
    issue();
    Panel a;
    Panel b;
    const Layout layout_of_a = layout(kA, kTransposesA);
    read_shared(layout(kB, kTransposesB), instruction_.second_source_type, 0, columns_, warps_, b);
    for (int i = 0; i < kWarpsPerGroup; ++i) {
      read_shared(layout_of_a, instruction_.source_type, i * kWarpRows, kWarpRows,
                  warps_.subspan(i, 1), a);
      accumulate(warps_[i], a, b);
    }
    ++block_.counters.wgmmas;
  }

 private:
  static constexpr int kDepth = 8 * kDepthBytes / kBits;
  static constexpr int kPerWord = 32 / kBits;
  static constexpr int kChunk = 8 * kChunkBytes / kBits;  // Elements that are always contiguous.

  // Element (i, k) of A or B, with i along M or N, is at [k][i].
  using Panel = std::array<std::array<float, kMaxColumns>, kDepth>;

  const Operand& input(Input which) const { return instruction_[instruction_.count + which]; }

  void issue() {
    const auto accumulators = std::span(instruction_.operands).first(instruction_.count);
    for (Warp& warp : warps_) stamp_.time = warp.wgmma_registers.issue(accumulators);
    stamp_.agent = block_.warpgroups.tensor_cores(warps_[0]);
    stamp_.line = instruction_.line;
  }

  Layout layout(Input operand, Input transposed) const {
    const uint64_t descriptor = warps_[0].read(input(operand))[0];
    for (const Warp& warp : warps_) {
      const Row& descriptors = warp.read(input(operand));
      for (int lane = 0; lane < kWarpSize; ++lane) {
        if (descriptors[lane] == descriptor) continue;
        fail_in(warp.thread(lane), Status::kIllegalInstruction,
                "descriptors differ within a warpgroup: ", Hex{descriptor}, " and ",
                Hex{descriptors[lane]});
      }
    }
    return {descriptor, kBits / 8, kBits == 16 && warps_[0].uniform(input(transposed)) != 0};
  }

  // The write of these bytes must happen before the read by each of `readers`.
  void read_shared(const Layout& layout, Type type, int first, int count, std::span<Warp> readers,
                   Panel& panel) const {
    const Multiplicand multiplicand(type);
    const int i_step = layout.is_mn_major() ? 1 : 0;
    const int k_step = 1 - i_step;
    for (int i = 0; i < count; i += layout.is_mn_major() ? kChunk : 1) {
      for (int k = 0; k < kDepth; k += layout.is_mn_major() ? 1 : kChunk) {
        std::array<uint32_t, kChunk / kPerWord> words{};
        for (const Warp& warp : readers) {
          const SharedAccess access{warp.id(), kAllLanes, stamp_, true};
          std::memcpy(words.data(),
                      block_.shared.access(access, layout.address(first + i, k), kChunkBytes),
                      kChunkBytes);
        }
        for (int j = 0; j < kChunk; ++j) {
          panel[k + j * k_step][i + j * i_step] =
              multiplicand.element<kBits>(words[j / kPerWord], j % kPerWord);
        }
      }
    }
  }

  // Where element `index` of a lane's fragment lies in its warp's rows.
  static int row_of(int lane, int index) { return lane / 4 + 8 * (index / 2 % 2); }
  static int column_of(int lane, int index) { return 8 * (index / 4) + 2 * (lane % 4) + index % 2; }

  float sign_of_products(const Warp& warp) const {
    if (std::is_integral_v<T>) return 1;
    return static_cast<float>(
        static_cast<int32_t>(warp.uniform(input(kScaleA)) * warp.uniform(input(kScaleB))));
  }

  void accumulate(Warp& warp, const Panel& a, const Panel& b) const {
    std::array<std::array<float, kMaxColumns>, kWarpRows> sums;
    for (int row = 0; row < kWarpRows; ++row) {
      for (int first = 0; first < columns_; first += kColumnStep) {
        std::array<float, kColumnStep> sum{};
        for (int k = 0; k < kDepth; ++k) {
          for (int j = 0; j < kColumnStep; ++j) sum[j] += a[k][row] * b[k][first + j];
        }
        std::memcpy(&sums[row][first], sum.data(), sizeof(sum));
      }
    }
    const Mask keeps = warp.predicate(input(kKeeps));
    const float sign = sign_of_products(warp);
    for (int index = 0; index < instruction_.count; ++index) {
      Row& d = warp.modify(instruction_[index]);
      for (int lane = 0; lane < kWarpSize; ++lane) {
        const T old = has_lane(keeps, lane) ? from_bits<T>(d[lane]) : T{0};
        const float sum = sign * sums[row_of(lane, index)][column_of(lane, index)];
        d[lane] = to_bits(accumulated(old, sum, instruction_.saturate));
      }
    }
  }

  std::span<Warp> warps_;
  Block& block_;
  const Instruction& instruction_;
  int columns_;
  Stamp stamp_;
};

constexpr const char* kAwaitsWarpgroup = "the other warps of its warpgroup";

template <class T, int kBits>
void multiply(Warp& warp, const Instruction& instruction) {
  warp.meet(kAwaitsWarpgroup, [&] {
    const std::span<Warp> warps = warp.block().warpgroups.arrive(warp, instruction);
    if (!warps.empty()) Product<T, kBits>(warps, instruction).compute();
  });
}

Handler decode_multiply(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  const int columns = 2 * decoder.width_of(0);
  instruction.count = columns / 2;
  instruction.saturate = decoder.take("satfinite");
  const std::string shape = text("m64n", columns, "k");
  const int doublings = decoder.take_one_of({shape + "8", shape + "16", shape + "32"});
  if (doublings < 0 || !take_product_types(decoder, 8 << doublings)) return nullptr;
  const bool has_coarse_steps = instruction.type.is_integer() && columns > 32;
  const int step = has_coarse_steps ? 2 * kColumnStep : kColumnStep;
  const int inputs = input_count(instruction.source_type);
  if (columns % step != 0 || columns > kMaxColumns || decoder.operand_count() != 1 + inputs ||
      std::ssize(instruction.operands) != instruction.count + inputs) {
    return nullptr;
  }
  instruction.role = RegisterRole::kWgmma;
  decoder.kernel.uses_wgmma = true;
  return by_product_types(instruction, []<class T, class Bits>(T, Bits) -> Handler {
    return multiply<T, Bits::value>;
  });
}

void fence(Warp& warp, const Instruction& /*instruction*/) {
  if (warp.gather(kAllLanes)) warp.wgmma_registers.fence();
}

void commit(Warp& warp, const Instruction& /*instruction*/) {
  if (warp.gather(kAllLanes)) warp.wgmma_registers.commit();
}

void wait(Warp& warp, const Instruction& instruction) {
  if (!warp.gather(kAllLanes)) return;
  Block& block = warp.block();
  Clock clock;
  clock.learn(block.warpgroups.tensor_cores(warp),
              warp.wgmma_registers.wait(warp.uniform(instruction[0])));
  block.ordering.acquire(warp.id(), kAllLanes, clock);
}

template <bool kIncreases>
void set_register_count(Warp& warp, const Instruction& instruction) {
  Warpgroups& warpgroups = warp.block().warpgroups;
  const auto count = static_cast<int>(warp.uniform(instruction[0]));
  if (!warpgroups.set_register_count(warp, count, kIncreases)) {
    return warp.stall("other warps to give up registers");
  }
  warp.meet(kAwaitsWarpgroup, [&] { warpgroups.arrive(warp, instruction); });
}

}  // namespace

void add_wgmma_opcodes(OpcodeTable& table) {
  table.add("wgmma.mma_async.sync.aligned", OpcodeTable::kAnyCount, decode_multiply, kOnlySm90a);
  table.add("wgmma.fence.sync.aligned", 0, always<fence>, kOnlySm90a);
  table.add("wgmma.commit_group.sync.aligned", 0, always<commit>, kOnlySm90a);
  table.add("wgmma.wait_group.sync.aligned", 1, always<wait>, kOnlySm90a);
  table.add("setmaxnreg.inc.sync.aligned.u32", 1, always<set_register_count<true>>, kSinceSm90a);
  table.add("setmaxnreg.dec.sync.aligned.u32", 1, always<set_register_count<false>>, kSinceSm90a);
}

}  // namespace fusile::sim
