// The plans of one target. Chooses one for each call, and loads it at first use.
#pragma once

#include <atomic>
#include <mutex>

#include "model/processor.h"
#include "runtime/caller.h"
#include "runtime/prepared_plan.h"
#include "runtime/weights.h"

namespace fusile::model {

/// All methods may be called from several threads at once.
class Plans {
 public:
  /// On a GPU, it copies the weights there.
  Plans(const ModelFile& file, const Target& target, Processor& processor);
  ~Plans();

  struct Loaded {
    runtime::Arithmetic arithmetic;  // Its slots are the plan's symbols.
    runtime::PreparedPlan prepared;
    std::span<void* const> frozen{};
  };
  struct Chosen {
    std::vector<int64_t> sizes;
    const Loaded* plan;
    std::vector<int64_t> values;  // of all the prepared plan's slots
  };
  /// Of the plans whose guards hold, takes the one that breaks the fewest preferences. Raises an
  /// ArgumentError if the sizes break a requirement.
  std::shared_ptr<const Chosen> choose(std::vector<int64_t> sizes, runtime::Caller& caller);

  /// Reads and checks a plan, and loads its kernels. It runs none.
  std::unique_ptr<Loaded> read(size_t number);

 private:
  size_t best_for(std::vector<int64_t> values) const;
  const Loaded& ready(size_t number, runtime::Caller& caller);

  const ModelFile& file_;
  const Target& target_;
  Processor& processor_;
  const runtime::Arithmetic arithmetic_;
  const std::string identity_;  // among all that this process has loaded
  std::vector<std::shared_ptr<void>> copies_;
  std::unique_ptr<runtime::Weights> weights_;

  std::mutex loading_;
  std::vector<std::atomic<const Loaded*>> loaded_;  // owned
  std::mutex choosing_;
  std::shared_ptr<const Chosen> latest_;
};

}  // namespace fusile::model
