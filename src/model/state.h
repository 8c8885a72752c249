// The tensors that a model keeps from call to call, such as a key-value cache.
#pragma once

#include <atomic>

#include "model/model_file.h"
#include "runtime/device.h"

namespace fusile::model {

/// It serves one call at a time. It may outlive the model that made it.
class State {
 public:
  /// With the values that the model was exported with.
  State(std::shared_ptr<const ModelFile> file, const runtime::Device& device, runtime::Place place);

  /// Back to those values.
  void reset();
  std::unique_ptr<State> copy();

  bool is_of(const ModelFile& file) const { return file_.get() == &file; }

  /// Exclusive use of the state for the object's lifetime. Raises an ArgumentError if it is already
  /// in use.
  class Use {
   public:
    /// The work on it is queued on `stream`.
    Use(State& state, void* stream);
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use() { state_.is_in_use_ = false; }

    /// Waits for the work, after which the caller may destroy the stream.
    void finish();

    /// In the order of their ports.
    const std::vector<runtime::Tensor>& tensors() const { return state_.tensors_; }

   private:
    State& state_;
  };

 private:
  std::shared_ptr<const ModelFile> file_;
  const runtime::Device& device_;
  runtime::Place place_;
  std::vector<runtime::Tensor> tensors_;
  std::vector<std::shared_ptr<void>> memory_;
  std::atomic<bool> is_in_use_ = false;
  void* stream_ = nullptr;  // of the latest use
};

}  // namespace fusile::model
