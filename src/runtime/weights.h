// Tensors that stay the same from call to call, and what plans have made of them.
#pragma once

#include <map>
#include <mutex>

#include "runtime/device.h"
#include "runtime/plan.h"
#include "runtime/tensor.h"

namespace fusile::runtime {

struct Weight {
  Tensor tensor;
  /// Two weights at one address must differ in this, unless they have the same elements.
  std::string stamp;
};

/// One program's weights. Their memory is the caller's, and must last through each call. What a
/// preparation stores is shared by every plan in the process that makes the same of the same
/// weights, and lives as long as one of them does. All methods may be called from several threads.
class Weights {
 public:
  /// What one preparation has stored.
  struct Stored;
  using Held = std::map<std::string, std::shared_ptr<const Stored>>;

  /// The `previous` ones need not outlive the constructor. What they made of weights that are still
  /// the same is taken over.
  explicit Weights(std::vector<Weight> all, const Weights* previous = nullptr);

  /// The same weights, with nothing prepared.
  std::unique_ptr<Weights> unprepared() const { return std::make_unique<Weights>(all_); }

  size_t size() const { return all_.size(); }
  const Tensor& operator[](size_t number) const { return all_[number].tensor; }

  /// The address of each of a plan's weights and frozen buffers, by buffer. Null before `prepare`.
  const std::vector<void*>* find(const Plan& plan) const;
  /// Runs the plan's preparations on `device`, and waits for them. `memory` allocates.
  const std::vector<void*>& prepare(const Plan& plan, const Device& device, const Device& memory,
                                    void* stream) const;

  /// Whether the gaps in what is prepared must hold zeros, as when it goes into a file.
  bool clears_memory = false;

 private:
  std::vector<Weight> all_;
  mutable std::mutex mutex_;
  mutable std::map<const Plan*, std::vector<void*>> addresses_;
  mutable Held held_, inherited_;
};

}  // namespace fusile::runtime
