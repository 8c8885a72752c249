// An exported model, loaded for one processor.
#pragma once

#include "model/plans.h"
#include "model/state.h"

namespace fusile::model {

struct Options {
  /// "cpu", "cuda" or one such as "cuda:1". If empty, the CPU where the file has code for it.
  std::string device;
  int threads = 0;  // for the CPU. If 0, as many as OpenMP has.
};

/// All methods may be called from several threads at once.
class Model {
 public:
  /// Raises a LoadError, or an ArgumentError about the options.
  Model(const std::string& path, const Options& options);

  const ModelFile& file() const { return *file_; }
  const Target& target() const { return *target_; }
  const Processor& processor() const { return *processor_; }

  std::unique_ptr<State> new_state() const;

  /// Where a call's outputs go: to the model's GPU if an input is there, and else to the host.
  runtime::Place place_of_outputs(std::span<const runtime::Argument> inputs) const;

  struct Finished {
    std::span<const int> buffers;  // the outputs, by the numbers that the caller holds them under
    std::vector<int64_t> sizes;
  };
  using Times = std::vector<std::pair<std::string, double>>;
  /// `caller.place` must be `place_of_outputs`. `state` may be null if the model has none. `times`
  /// gets the name and the seconds of each kernel.
  Finished run(std::span<const runtime::Argument> inputs, State* state, runtime::Caller& caller,
               Times* times = nullptr) const;

 private:
  bool choose_target(std::unique_ptr<Processor> processor, std::string& refusals);

  int threads_;
  std::shared_ptr<const ModelFile> file_;
  std::unique_ptr<Processor> processor_;
  const Target* target_ = nullptr;
  std::unique_ptr<Plans> plans_;
};

}  // namespace fusile::model
