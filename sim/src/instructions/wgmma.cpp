// Warpgroup products of float16 or bfloat16 tiles in shared memory, into float32, and setmaxnreg.
#include <cstring>

#include "instructions/lanewise.h"
#include "instructions/narrow_float.h"
#include "instructions/opcodes.h"
#include "machine/block.h"

namespace fusile::sim {
namespace {

constexpr int kDepth = 16;     // K of one instruction.
constexpr int kWarpRows = 16;  // Each warp's share of its M of 64.
constexpr int kMaxColumns = 256;
constexpr int kChunk = 8;  // Elements that are always contiguous in shared memory.

// Element (i, k) of A or B, with i along M or N, is at [k][i].
using Panel = std::array<std::array<float, kMaxColumns>, kDepth>;

// Where an operand lies in shared memory.
class Layout {
 public:
  Layout(uint64_t descriptor, bool is_mn_major)
      : start_(field(descriptor, 0)),
        leading_(field(descriptor, 16)),
        stride_(field(descriptor, 32)),
        span_(256 >> (descriptor >> 62)),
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
    if (!is_mn_major_) return i / 8 * stride_ + i % 8 * span_ + 2 * k;
    const uint32_t across = span_ / 2;
    return i / across * leading_ + 2 * (i % across) + k / 8 * stride_ + k % 8 * span_;
  }

  uint32_t start_;
  uint32_t leading_;
  uint32_t stride_;
  uint32_t span_;
  bool is_mn_major_;
};

// The operands that follow the `count` accumulators.
enum Input : uint8_t { kA, kB, kKeeps, kScaleA, kScaleB, kTransposesA, kTransposesB, kInputs };

class Product {
 public:
  Product(std::span<Warp> warps, const Instruction& instruction)
      : warps_(warps),
        block_(warps[0].block()),
        instruction_(instruction),
        values_(narrow_values(instruction.source_type.kind)),
        columns_(2 * instruction.count) {}

  void compute() {
    issue();
    Panel a;
    Panel b;
    const Layout layout_of_a = layout(kA, kTransposesA);
    read_shared(layout(kB, kTransposesB), 0, columns_, warps_, b);
    for (int i = 0; i < kWarpsPerGroup; ++i) {
      read_shared(layout_of_a, i * kWarpRows, kWarpRows, warps_.subspan(i, 1), a);
      accumulate(warps_[i], a, b);
    }
    ++block_.counters.wgmmas;
  }

 private:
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
    return {descriptor, warps_[0].uniform(input(transposed)) != 0};
  }

  // Every one of `readers` must know that the bytes have been written.
  void read_shared(const Layout& layout, int first, int count, std::span<Warp> readers,
                   Panel& panel) const {
    const int i_step = layout.is_mn_major() ? 1 : 0;
    const int k_step = 1 - i_step;
    for (int i = 0; i < count; i += layout.is_mn_major() ? kChunk : 1) {
      for (int k = 0; k < kDepth; k += layout.is_mn_major() ? 1 : kChunk) {
        std::array<uint16_t, kChunk> chunk{};
        for (const Warp& warp : readers) {
          const SharedAccess access{warp.index(), kAllLanes, stamp_, true};
          std::memcpy(chunk.data(),
                      block_.shared.access(access, layout.address(first + i, k), kChunkBytes),
                      kChunkBytes);
        }
        for (int j = 0; j < kChunk; ++j) panel[k + j * k_step][i + j * i_step] = values_[chunk[j]];
      }
    }
  }

  // Where element `index` of a lane's fragment lies in its warp's rows.
  static int row_of(int lane, int index) { return lane / 4 + 8 * (index / 2 % 2); }
  static int column_of(int lane, int index) { return 8 * (index / 4) + 2 * (lane % 4) + index % 2; }

  void accumulate(Warp& warp, const Panel& a, const Panel& b) const {
    std::array<std::array<float, kMaxColumns>, kWarpRows> sums;
    for (int row = 0; row < kWarpRows; ++row) {
      for (int first = 0; first < columns_; first += kChunk) {
        std::array<float, kChunk> sum{};
        for (int k = 0; k < kDepth; ++k) {
          for (int j = 0; j < kChunk; ++j) sum[j] += a[k][row] * b[k][first + j];
        }
        std::memcpy(&sums[row][first], sum.data(), sizeof(sum));
      }
    }
    const Mask keeps = warp.predicate(input(kKeeps));
    const auto sign = static_cast<float>(
        static_cast<int32_t>(warp.uniform(input(kScaleA)) * warp.uniform(input(kScaleB))));
    for (int index = 0; index < instruction_.count; ++index) {
      Row& d = warp.modify(instruction_[index]);
      for (int lane = 0; lane < kWarpSize; ++lane) {
        const float old = has_lane(keeps, lane) ? from_bits<float>(d[lane]) : 0.0F;
        d[lane] = to_bits(old + sign * sums[row_of(lane, index)][column_of(lane, index)]);
      }
    }
  }

  std::span<Warp> warps_;
  Block& block_;
  const Instruction& instruction_;
  std::span<const float> values_;
  int columns_;
  Stamp stamp_;
};

constexpr const char* kAwaitsWarpgroup = "the other warps of its warpgroup";

void multiply(Warp& warp, const Instruction& instruction) {
  warp.meet(kAwaitsWarpgroup, [&] {
    const std::span<Warp> warps = warp.block().warpgroups.arrive(warp, instruction);
    if (!warps.empty()) Product(warps, instruction).compute();
  });
}

Handler decode_multiply(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  const int columns = 2 * decoder.width_of(0);
  instruction.count = columns / 2;
  const bool has_shape =
      decoder.take(text("m64n", columns, "k16")) && columns % kChunk == 0 && columns <= kMaxColumns;
  const bool has_operands = std::ssize(instruction.operands) == instruction.count + kInputs;
  const Type input = instruction.source_type = decoder.take_type();
  const bool has_types = input.is_narrow_float() && input.bytes() == 2 && input.count == 1 &&
                         decoder.take_type() == input;
  instruction.role = RegisterRole::kWgmma;
  decoder.kernel.uses_wgmma = true;
  return has_shape && has_operands && has_types ? multiply : nullptr;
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
  block.ordering.acquire(warp.index(), kAllLanes, clock);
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
  table.add("wgmma.mma_async.sync.aligned.f32", 1 + kInputs, decode_multiply);
  table.add("wgmma.fence.sync.aligned", 0, always<fence>);
  table.add("wgmma.commit_group.sync.aligned", 0, always<commit>);
  table.add("wgmma.wait_group.sync.aligned", 1, always<wait>);
  table.add("setmaxnreg.inc.sync.aligned.u32", 1, always<set_register_count<true>>);
  table.add("setmaxnreg.dec.sync.aligned.u32", 1, always<set_register_count<false>>);
}

}  // namespace fusile::sim
