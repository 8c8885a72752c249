// The threads that kernels run on. They are those of GCC's OpenMP runtime, which PyTorch uses too,
// so the two share one pool and one thread count instead of fighting for cores.
#pragma once

#include <functional>

namespace fusile::cpu {

/// The cores that this process may use.
int core_count();

/// How many threads a launch from this one may use.
int thread_count();

/// While it lives, this is the `thread_count` of its thread, unless it is 0.
class ThreadCount {
 public:
  explicit ThreadCount(int threads);
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;
  ~ThreadCount();

 private:
  int outer_;
};

/// Calls `work(worker, piece)` once for each of `workers * pieces_each` pieces. It must not throw.
/// Workers run side by side. Each starts on its own run of pieces, whose data it may still have in
/// its cache, and then helps those that are behind: a core may be slower, or shared.
void run_pieces(int workers, int pieces_each, const std::function<void(int, int)>& work);

}  // namespace fusile::cpu
