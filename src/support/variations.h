// Named changes to a target's thresholds, which the autotuner tries one at a time.
#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

namespace fusile {

template <class Tuning>
struct Variation {
  const char* name;
  void (*apply)(Tuning&);
};

/// Overrides a target's thresholds on this thread: `current` points to a modified copy for the
/// object's lifetime.
template <class Tuning>
class Varied {
 public:
  explicit Varied(Tuning tuning)
      : tuning_(std::move(tuning)), outer_(std::exchange(current, &tuning_)) {}
  Varied(Tuning tuning, const Variation<Tuning>& variation) : Varied(std::move(tuning)) {
    variation.apply(tuning_);
  }
  Varied(const Varied&) = delete;
  Varied& operator=(const Varied&) = delete;
  ~Varied() { current = outer_; }

  static inline thread_local const Tuning* current = nullptr;

 private:
  Tuning tuning_;
  const Tuning* outer_;
};

template <class Tuning>
std::vector<std::string> names_of(std::span<const Variation<Tuning>> variations) {
  std::vector<std::string> names;
  names.reserve(variations.size());
  for (const auto& variation : variations) names.emplace_back(variation.name);
  return names;
}

}  // namespace fusile
