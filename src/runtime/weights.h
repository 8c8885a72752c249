// Tensors that stay the same from call to call, and the buffers that plans have prepared from them.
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

/// One program's weights. The caller owns their memory, which must stay valid through each call. A
/// preparation's results are shared by every plan in the process that runs the same preparation on
/// the same weights, and live as long as any of those plans. All methods may be called from several
/// threads.
class Weights {
 public:
  /// What one preparation has stored.
  struct Stored;
  using Held = std::map<std::string, std::shared_ptr<const Stored>>;

  /// Takes over whatever `previous` has prepared from weights that are unchanged. `previous` need
  /// not outlive the constructor.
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

  /// Whether padding in prepared buffers must be zeroed, as when they are written to a file.
  bool clears_memory = false;

 private:
  std::vector<Weight> all_;
  mutable std::mutex mutex_;
  mutable std::map<const Plan*, std::vector<void*>> addresses_;
  mutable Held held_, inherited_;
};

}  // namespace fusile::runtime
