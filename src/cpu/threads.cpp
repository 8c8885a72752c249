#include "cpu/threads.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "runtime/environment.h"
#include "runtime/processors.h"
#include "support/float_mode.h"

// What g++ lowers `#pragma omp parallel` to. Clang would lower it to another runtime's calls.
extern "C" {
// NOLINTNEXTLINE(readability-identifier-naming)
void GOMP_parallel(void (*body)(void*), void* data, unsigned threads, unsigned flags);
int omp_get_max_threads();
int omp_get_num_procs();
int omp_get_num_threads();
int omp_get_thread_num();
}

namespace fusile::cpu {
namespace {

/// A forked child inherits the pool's records but not its threads, and would wait for them forever.
bool is_forked_child = false;
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });

/// OpenMP counts the machine's cores. More threads than the quota would spend it on waiting for
/// each other, so only OMP_NUM_THREADS can ask for them.
int most_threads() {
  static const int most =
      runtime::setting("OMP_NUM_THREADS").empty() ? runtime::cpu_quota() : runtime::kNoQuota;
  return most;
}

thread_local int chosen_count = 0;

/// On cache lines of its own.
struct alignas(128) Claims {
  std::atomic<int> taken = 0;
};

void side_by_side(int workers, const std::function<void(int)>& work) {
  // Otherwise whether an element is flushed to zero would depend on which thread computes it.
  const femode_t callers_mode = FloatMode::current();
  auto take_turns = [&] {
    const FloatMode mode(&callers_mode);
    for (int i = omp_get_thread_num(); i < workers; i += omp_get_num_threads()) work(i);
  };
  const auto body = [](void* data) { (*static_cast<decltype(take_turns)*>(data))(); };
  // Always the same team, since the runtime ends the threads that a smaller one leaves out.
  GOMP_parallel(body, &take_turns, thread_count(), /*flags=*/0);
}

}  // namespace

int core_count() { return std::min(omp_get_num_procs(), most_threads()); }

int thread_count() {
  if (is_forked_child) return 1;
  return chosen_count > 0 ? chosen_count : std::min(omp_get_max_threads(), most_threads());
}

ThreadCount::ThreadCount(int threads) : outer_(std::exchange(chosen_count, threads)) {}

ThreadCount::~ThreadCount() { chosen_count = outer_; }

void run_pieces(int workers, int pieces_each, const std::function<void(int, int)>& work) {
  if (pieces_each == 1) return side_by_side(workers, [&](int worker) { work(worker, worker); });
  std::vector<Claims> claims(workers);
  side_by_side(workers, [&](int worker) {
    for (int step = 0; step < workers; ++step) {
      const int owner = (worker + step) % workers;
      std::atomic<int>& taken = claims[owner].taken;
      while (taken < pieces_each) {
        const int piece = taken++;
        if (piece < pieces_each) work(worker, owner * pieces_each + piece);
      }
    }
  });
}

}  // namespace fusile::cpu
