#pragma once

#include <pthread.h>

#include <atomic>
#include <memory>

namespace fusile::runtime {

/// The process's one `T`, made at first use. A forked child makes a new one, because a thread that
/// it did not inherit may have held a lock in the parent's. It is never destroyed: threads may
/// outlive `main`.
template <class T>
T& per_process() {
  static std::atomic<T*> instance = nullptr;
  T* current = instance;
  if (current != nullptr) return *current;

  auto made = std::make_unique<T>();
  pthread_atfork(nullptr, nullptr, [] { instance = nullptr; });
  return instance.compare_exchange_strong(current, made.get()) ? *made.release() : *current;
}

}  // namespace fusile::runtime
