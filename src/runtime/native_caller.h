#pragma once

#include <map>

#include "runtime/caller.h"
#include "runtime/device.h"

namespace fusile::runtime {

/// A caller in C or C++, whose memory comes from the device itself.
class NativeCaller final : public Caller {
 public:
  NativeCaller(const Device& memory, Place place, void* stream,
               std::span<const Callee> callees = {})
      : memory_(memory), callees_(callees) {
    this->place = place;
    this->stream = stream;
  }

  void* allocate(int buffer, const Tensor& layout) override {
    Held& held = buffers_[buffer] = {layout, own_memory(memory_, extent_of(layout).bytes, stream)};
    return held.tensor.data = held.owner.get();
  }

  void release(int buffer) override { buffers_.erase(buffer); }

  const Tensor& output(int buffer) const override { return buffers_.at(buffer).tensor; }

  const Callee* native(int callee) const override {
    return callee < callees_.size() && callees_[callee] ? &callees_[callee] : nullptr;
  }

  struct Held {
    Tensor tensor;
    std::shared_ptr<void> owner;
  };
  Held take(int buffer) { return std::move(buffers_.at(buffer)); }

 private:
  const Device& memory_;
  std::span<const Callee> callees_;
  std::map<int, Held> buffers_;
};

}  // namespace fusile::runtime
