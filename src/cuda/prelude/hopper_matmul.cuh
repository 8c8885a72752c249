// The parts of a matrix product on Hopper's tensor cores.
//
// One thread of the first warpgroup, the producer, copies slices of A and B into a ring of pipeline
// stages. Each further warpgroup is a consumer: it multiplies 64 rows of the block's tile, and each
// of its warps runs the epilogue on 16 of them. Meanwhile the producer is already filling the ring
// for the block's next tile. After the set-up, no barrier stops the whole block.
//
// A kernel supplies a Tiling: kRows, kColumns, kDepth, kStages, kElects, whether A and B are
// contiguous along the depth (kADeep, kBDeep), `multiply`, which is one wgmma instruction, and:
//
//   kPingPong  Two consumers take the block's tiles alternately, so that one multiplies while
//                the other is in its epilogue.
//   kMulticast   This many blocks have vertically adjacent tiles. Each fetches part of B for all,
//                so a pipeline stage is empty only once all of their consumers have released it.
//   kSplits      This many blocks have the same tile, and an equal part of its depth each.
//   kPromotes    Each pipeline stage is summed from zero, and then added to the accumulators by
//                plain additions.
#pragma once

#include "hopper.cuh"
#include "memory.cuh"
#include "ops.cuh"

namespace fs::hopper {

// Everything in shared memory has rows of 128 bytes, swizzled in groups of eight rows.
constexpr int kRowBytes = 128, kGroupBytes = 8 * kRowBytes;
constexpr int kSquareBytes = 64 * kRowBytes;  // 64 rows of A, or 64 columns of B
constexpr int kSlabBytes = 16 * kRowBytes;    // buffers a warp's results for a TMA store

// A warp's epilogue handles a part of 16 rows and 64 columns at a time. Each lane holds 16 pairs of
// neighbours: pair p of lane l is in row l / 4 + p % 2 * 8, from column l % 4 * 2 + p / 2 * 8 on.
constexpr int kPartColumns = 64, kPairs = 16;

// The wgmma descriptor for one quarter of a pipeline stage's depth, of the operand at `address`.
template <bool kDepthMajor>
FS_INLINE u64 describe(u32 address, int quarter) {
  constexpr u64 kSwizzled = u64(1) << 62, kGroupStride = u64(kGroupBytes / 16) << 32;
  constexpr u32 kSquareStride = (kDepthMajor ? 1 : kSquareBytes / 16) << 16;
  const u32 start = (address & 0x3ffff) / 16 + quarter * (kDepthMajor ? 2 : kRowBytes);
  return kSwizzled | kGroupStride | (kSquareStride + start);
}

template <class Tiling>
class Block {
  static constexpr int kSharers = Tiling::kRows / 64;  // the consumers of one tile
  static constexpr int kConsumers = kSharers + Tiling::kPingPong, kStages = Tiling::kStages;
  static constexpr int kMulticast = Tiling::kMulticast, kSplits = Tiling::kSplits;
  static constexpr int kCluster = kMulticast * kSplits;
  static constexpr int kABytes = Tiling::kRows * kRowBytes;
  static constexpr int kStageBytes = kABytes + Tiling::kColumns * kRowBytes;
  // Shared memory holds the pipeline stages, two slabs for each consumer warp, and the barriers.
  static constexpr int kSlabs = kStages * kStageBytes;
  static constexpr int kBarriers = kSlabs + kConsumers * 4 * 2 * kSlabBytes;

 public:
  // The shuffle shows the compiler that all lanes agree, so that it uses uniform registers.
  FS_INLINE explicit Block(const u8* shared)
      : memory_((u32(__cvta_generic_to_shared(shared)) + kGroupBytes - 1) / kGroupBytes *
                kGroupBytes),
        warp_(__shfl_sync(~0u, threadIdx.x / 32, 0)) {
    if (threadIdx.x == 0) {
      for (int stage = 0; stage < kStages; ++stage) {
        full(stage).init(1);
        empty(stage).init(4 * kSharers * kMulticast);
      }
      if constexpr (Tiling::kPingPong) {
        turn(0).init(4);
        turn(1).init(4);
      }
      fence_for_async();
    }
    if constexpr (kMulticast > 1) sync_cluster();
    else __syncthreads();
  }

  FS_INLINE bool is_consumer() const { return warp_ >= 4; }
  static FS_INLINE u32 rank() { return blockIdx.x % kCluster; }

  // Which of the grid's tiles this warp works on.
  FS_INLINE u32 first_tile() const {
    return blockIdx.x / kCluster + (takes_turns() ? consumer() * (gridDim.x / kCluster) : 0);
  }
  FS_INLINE u32 tile_step() const { return gridDim.x / kCluster * (takes_turns() ? 2 : 1); }

  // Returns whether this is the one thread that copies.
  FS_INLINE bool start_producer() const {
    if constexpr (kConsumers > 1) give_up_registers<40>();
    return warp_ == 0 && is_leader();
  }

  // Each of `b` fills an equal share of the tile's columns.
  template <int kShares>
  FS_INLINE void produce(Matrix a, const Matrix (&b)[kShares], i32 row, i32 column, i32 steps) {
    constexpr int kShare = Tiling::kColumns / kShares;
    i32 k = rank() % kSplits * steps * Tiling::kDepth;
    for (i32 step = 0; step < steps; ++step, k += Tiling::kDepth, advance()) {
      empty(stage_).wait(parity_ ^ 1);
      full(stage_).arrive_expecting(kStageBytes);
      const u32 to = memory_ + stage_ * kStageBytes;
      load<Tiling::kADeep, Tiling::kRows, 1>(to, a, row, k);
#pragma unroll
      for (int i = 0; i < kShares; ++i) {
        load<Tiling::kBDeep, kShare, kMulticast>(to + kABytes + i * kShare * kRowBytes, b[i],
                                                 column, k);
      }
    }
  }

  // Keeps the block alive until other blocks' consumers have arrived at its barriers.
  FS_INLINE void finish_producer() {
    if constexpr (kMulticast > 1) {
      for (int i = 0; i < kStages; ++i, advance()) empty(stage_).wait(parity_ ^ 1);
    }
  }

  // Returns which 16 rows of a tile are this warp's.
  FS_INLINE int start_consumer() const {
    if constexpr (kConsumers > 1) claim_registers<232>();
    return (warp_ - 4) % (4 * kSharers);
  }

  template <class Sum>
  FS_INLINE void consume(Sum (&sums)[Tiling::kColumns / 2], i32 steps) {
    __builtin_assume(steps > 0);
    await_turn(steps);
    if constexpr (Tiling::kPromotes) sum_each_stage(sums, steps);
    else sum_all_stages(sums, steps);
  }

  // Each warp's accumulators go to one of the blocks that split the depth, which adds them in rank
  // order. Returns whether that is this block. They are received in the ring, which the first
  // barrier makes safe to overwrite.
  template <class Sum, int N>
  FS_INLINE bool add_splits(Sum (&sums)[N]) const {
    constexpr u32 kQuadBytes = 32 * 16, kWarpBytes = N / 4 * kQuadBytes;
    static_assert(kConsumers == 1 && 4 * kWarpBytes <= kSlabs);
    const u32 owner = warp_ % kSplits;
    const u32 first = memory_ + (warp_ % 4 - owner) * kWarpBytes + threadIdx.x % 32 * 16;
    const u32 to = in_block(owner, first + rank() * kWarpBytes);
    sync_cluster();
#pragma unroll
    for (int i = 0; i < N / 4; ++i) send_four(to + i * kQuadBytes, sums + 4 * i);
    sync_cluster();
    if (owner != rank()) return false;
#pragma unroll
    for (int i = 0; i < N / 4; ++i) {
#pragma unroll
      for (int from = 0; from < kSplits; ++from) {
        u32 words[4];
        load_four(first + from * kWarpBytes + i * kQuadBytes, words);
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const Sum term = from_bits<Sum>(words[j]);
          sums[4 * i + j] = from == 0 ? term : add(sums[4 * i + j], term);
        }
      }
    }
    return true;
  }

  // Sends a warp's part to `to`, with its corner at (row, column).
  template <class T>
  FS_INLINE void store(Matrix to, i32 row, i32 column, const Vec<T, 2> (&pairs)[kPairs]) {
    constexpr int kColumns = kRowBytes / sizeof(T), kPairsInSlab = kColumns / 4;
#pragma unroll
    for (int i = 0; i < kPartColumns / kColumns; ++i, slab_ ^= 1) {
      const u32 slab = memory_ + kSlabs + ((warp_ - 4) * 2 + slab_) * kSlabBytes;
      if (is_leader()) await_stores<1>();
      __syncwarp();
      fill_slab(slab, pairs + i * kPairsInSlab);
      fence_for_async();
      __syncwarp();
      if (is_leader()) to.store_box(slab, column + i * kColumns, row);
    }
  }

  // Shared memory must outlast the stores that read it.
  FS_INLINE void finish_consumer() const {
    if (is_leader()) await_stores<0>();
  }

 private:
  static FS_INLINE bool is_leader() { return Tiling::kElects ? elect() : threadIdx.x % 32 == 0; }

  FS_INLINE u32 consumer() const { return warp_ / 4 - 1; }
  FS_INLINE bool takes_turns() const { return Tiling::kPingPong && is_consumer(); }

  FS_INLINE Barrier full(u32 stage) const { return {memory_ + kBarriers + stage * 16}; }
  FS_INLINE Barrier empty(u32 stage) const { return {full(stage).address + 8}; }
  FS_INLINE Barrier turn(u32 consumer) const { return {full(kStages).address + consumer * 8}; }

  FS_INLINE void advance() {
    if (++stage_ < kStages) return;
    stage_ = 0;
    parity_ ^= 1;
  }

  // Skips the pipeline stages of the other consumer's tile, once that consumer has seen them all
  // fill. Only the first consumer's first tile has nothing to skip.
  FS_INLINE void await_turn(i32 steps) {
    if constexpr (Tiling::kPingPong) {
      const u32 others = consumer() + tiles_++;
      if (others == 0) return;
      turn(consumer()).wait((others - 1) % 2);
      parity_ ^= (stage_ + steps) / kStages % 2;
      stage_ = (stage_ + steps) % kStages;
    }
  }

  FS_INLINE void pass_turn() const {
    if (Tiling::kPingPong && is_leader()) turn(consumer() ^ 1).arrive();
  }

  template <class Sum, int N>
  FS_INLINE void multiply_stage(Sum (&sums)[N], bool adds) const {
    full(stage_).wait(parity_);
    const u32 from = memory_ + stage_ * kStageBytes;
    begin_multiplies();
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      Tiling::multiply(sums,
                       describe<Tiling::kADeep>(from + consumer() % kSharers * kSquareBytes, k),
                       describe<Tiling::kBDeep>(from + kABytes, k), adds || k > 0);
    }
    end_multiplies();
  }

  // Queues each pipeline stage's multiplies before waiting for and releasing the previous stage, so
  // that the tensor cores stay busy.
  template <class Sum, int N>
  FS_INLINE void sum_all_stages(Sum (&sums)[N], i32 steps) {
    u32 previous = 0;
    pin(sums);
#pragma unroll 1
    for (i32 step = 0; step < steps; ++step, previous = stage_, advance()) {
      multiply_stage(sums, step > 0);
      await_multiplies<1>();
      if (step > 0) release(previous);
    }
    pass_turn();
    await_multiplies<0>();
    pin(sums);
    release(previous);
  }

  template <int N>
  FS_INLINE void sum_each_stage(f32 (&sums)[N], i32 steps) {
    f32 part[N] = {};
#pragma unroll 1
    for (i32 step = 0; step < steps; ++step, advance()) {
      pin(part);
      multiply_stage(part, false);
      await_multiplies<0>();
      pin(part);
      release(stage_);
#pragma unroll
      for (int i = 0; i < N; ++i) sums[i] += part[i];
    }
    pass_turn();
  }

  // Waiting for multiplies covers only the calling warp, so every warp arrives once in each block.
  FS_INLINE void release(u32 stage) const {
    if constexpr (kMulticast > 1) {
      if (threadIdx.x % 32 < kMulticast) empty(stage).arrive_in(threadIdx.x % 32);
    } else if (is_leader()) {
      empty(stage).arrive();
    }
  }

  // kBlocks blocks want these boxes, and each fetches an equal share of their rows.
  template <bool kDepthMajor, int kExtent, int kBlocks>
  FS_INLINE void load(u32 to, Matrix from, i32 first, i32 k) const {
    const i32 skipped = rank() % kBlocks * ((kDepthMajor ? kExtent : Tiling::kDepth) / kBlocks);
    to += skipped * kRowBytes;
    if constexpr (kDepthMajor) {
      from.multicast_box<kBlocks>(to, k, first + skipped, full(stage_));
    } else {
#pragma unroll
      for (int i = 0; i < kExtent / 64; ++i) {
        from.multicast_box<kBlocks>(to + i * kSquareBytes, first + i * 64, k + skipped,
                                    full(stage_));
      }
    }
  }

  static FS_INLINE u32 swizzled(u32 slab, u32 row, u32 byte) {
    return slab + row * kRowBytes + (byte ^ row % 8 * 16);
  }

  template <class T>
  static FS_INLINE void fill_slab(u32 slab, const Vec<T, 2>* pairs) {
    const u32 lane = threadIdx.x % 32;
    if constexpr (sizeof(T) == 2) {
#pragma unroll
      for (int i = 0; i < kPairs; i += 4) {
        store_matrices(swizzled(slab, lane % 16, i * 8 + lane / 16 * 16), pairs[i].words[0],
                       pairs[i + 1].words[0], pairs[i + 2].words[0], pairs[i + 3].words[0]);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kPairs / 2; ++i) {
        store_words(swizzled(slab, lane / 4 + i % 2 * 8, lane % 4 * 8 + i / 2 * 32),
                    pairs[i].words[0], pairs[i].words[1]);
      }
    }
  }

  const u32 memory_, warp_;
  u32 stage_ = 0, parity_ = 0;  // These carry over from one tile to the next.
  u32 slab_ = 0, tiles_ = 0;
};

}  // namespace fs::hopper
