// The most that the processor can do: float32 FMAs in registers, on every thread.
#include <cstdint>

// GCC's OpenMP runtime with either compiler, because it is the one whose threads PyTorch uses.
extern "C" {
// NOLINTNEXTLINE(readability-identifier-naming)
void GOMP_parallel(void (*body)(void*), void* data, unsigned threads, unsigned flags);
int omp_get_num_threads();
}

namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16, kChains = 24;
#elif defined(__AVX__)
constexpr int kLanes = 8, kChains = 12;
#else
constexpr int kLanes = 4, kChains = 12;
#endif
using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));

void run_share(void* total) {
  const int64_t steps = *static_cast<int64_t*>(total) / omp_get_num_threads() / kLanes / kChains;
  volatile Vector unknown = Vector{} + 0.37F;
  const Vector x = unknown;
  Vector chains[kChains];
#pragma GCC unroll 24
  for (Vector& chain : chains) chain = unknown;
  for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 24
    for (Vector& chain : chains) chain = chain * x + x;
  }
#pragma GCC unroll 24
  for (const Vector& chain : chains) unknown = chain;
}

}  // namespace

extern "C" void run_fmas(int64_t count) { GOMP_parallel(run_share, &count, 0, 0); }
