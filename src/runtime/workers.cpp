#include "runtime/workers.h"

#include <sched.h>

#include <atomic>
#include <future>
#include <vector>

#include "support/error.h"

namespace fusile::runtime {
namespace {

/// Short enough that Ctrl-C feels immediate.
constexpr std::chrono::milliseconds kPollInterval{20};

thread_local const std::atomic<bool>* cancellation = nullptr;

size_t processor_count() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

}  // namespace

void run_in_parallel(size_t count, const std::function<void(size_t)>& task,
                     const std::function<void()>& poll) {
  std::atomic<size_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  const auto guarded = [&](const auto& work) {
    try {
      work();
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  };
  const auto take_tasks = [&] {
    cancellation = &failed;
    for (size_t i = next++; i < count && !failed; i = next++) task(i);
  };

  std::vector<std::future<void>> workers;
  guarded([&] {
    while (workers.size() < std::min(count, processor_count())) {
      workers.push_back(std::async(std::launch::async, guarded, take_tasks));
    }
    for (const auto& worker : workers) {
      while (worker.wait_for(kPollInterval) != std::future_status::ready) poll();
    }
  });
  workers.clear();  // waits for them
  if (failure) std::rethrow_exception(failure);
}

void throw_if_cancelled() {
  if (cancellation != nullptr && *cancellation) throw Error("the compilation was cancelled");
}

}  // namespace fusile::runtime
