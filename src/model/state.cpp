#include "model/state.h"

#include <utility>

#include "model/errors.h"

namespace fusile::model {

State::State(std::shared_ptr<const ModelFile> file, const runtime::Device& device,
             runtime::Place place)
    : file_(std::move(file)), device_(device), place_(place) {
  for (const Parameter* parameter : file_->interface.state) {
    runtime::Tensor& tensor = tensors_.emplace_back(parameter->fixed_layout());
    tensor.place = place;
    tensor.data = memory_.emplace_back(own_memory(device, extent_of(tensor).bytes, nullptr)).get();
  }
  reset();
}

void State::reset() {
  const Use use(*this, nullptr);
  for (size_t i = 0; i < tensors_.size(); ++i) {
    const std::string_view initial = file_->bytes(file_->interface.state[i]->port->initial);
    if (initial.empty()) {
      device_.clear(tensors_[i].data, extent_of(tensors_[i]).bytes, nullptr);
    } else {
      device_.copy(tensors_[i].data, initial.data(), initial.size(), nullptr);
    }
  }
}

std::unique_ptr<State> State::copy() {
  const Use use(*this, nullptr);
  auto twin = std::make_unique<State>(file_, device_, place_);
  for (size_t i = 0; i < tensors_.size(); ++i)
    device_.copy(twin->tensors_[i].data, tensors_[i].data, extent_of(tensors_[i]).bytes, nullptr);
  return twin;
}

State::Use::Use(State& state, void* stream) : state_(state) {
  if (state.is_in_use_.exchange(true)) {
    throw ArgumentError(
        "the state is in use by another call. Give each thread a state of its own.");
  }
  if (state.stream_ == stream) return;
  try {
    state.device_.synchronise(std::exchange(state.stream_, stream));
  } catch (...) {
    state.is_in_use_ = false;
    throw;
  }
}

void State::Use::finish() { state_.device_.synchronise(std::exchange(state_.stream_, nullptr)); }

}  // namespace fusile::model
