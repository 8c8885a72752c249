#include "cpu/threads.h"

#include <pthread.h>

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

}  // namespace

int core_count() { return omp_get_num_procs(); }

int thread_count() { return is_forked_child ? 1 : omp_get_max_threads(); }

void run_shares(int shares, const std::function<void(int)>& work) {
  auto take_shares = [&] {
    for (int i = omp_get_thread_num(); i < shares; i += omp_get_num_threads()) work(i);
  };
  const auto body = [](void* data) { (*static_cast<decltype(take_shares)*>(data))(); };
  // Always the whole team: the runtime ends the threads that a smaller one leaves out.
  GOMP_parallel(body, &take_shares, /*threads=*/0, /*flags=*/0);
}

}  // namespace fusile::cpu
