// What running a plan needs from a device, apart from its kernels.
#pragma once

#include "runtime/launch_graph.h"

namespace fusile::runtime {

/// One processor and its memory. Every method may be called from several threads at once.
/// `stream` is the caller's CUDA stream, and means nothing on the CPU.
class Device {
 public:
  virtual ~Device() = default;

  /// Memory aligned to 256 bytes for the work that is queued on `stream` from now on. Only used
  /// where the caller's library does not allocate. Throws std::bad_alloc if there is none.
  virtual void* allocate(size_t bytes, void* stream) const = 0;
  /// Takes the memory back once the work queued so far is done, without waiting for it.
  /// Never throws.
  virtual void release(void* memory, size_t bytes, void* stream) const = 0;
  /// Queues a store of one element (1, 2, 4 or 8 bytes), whose value is read before returning.
  virtual void store(void* destination, std::span<const std::byte> value, void* stream) const = 0;
  /// Queues a store of zeros.
  virtual void clear(void* destination, size_t bytes, void* stream) const = 0;
  /// Copies to or from the host after the work on `stream`, and waits for the copy.
  virtual void copy(void* destination, const void* source, size_t bytes, void* stream) const = 0;
  /// Waits for the work on `stream`.
  virtual void synchronise(void* stream) const = 0;

  /// Whether launches only queue work, so that they are always quick.
  virtual bool is_asynchronous() const = 0;

  /// Whether a graph may be launched on `stream` now. If this is always false, `make_graph` is
  /// never called.
  virtual bool can_replay(void* /*stream*/) const { return false; }
  virtual std::unique_ptr<LaunchGraph> make_graph(const LaunchList&) const { return nullptr; }

  /// A simulated device runs on host memory, and must be told which ranges it may access. Each
  /// launch is bracketed by `expose` and `withdraw` of all its buffers. Ranges may overlap or
  /// repeat, and `withdraw` undoes one `expose` of the same range. The device's own `allocate` and
  /// `store` are never used.
  virtual bool is_simulated() const { return false; }
  virtual void expose(const void* /*start*/, size_t /*bytes*/) const {}
  virtual void withdraw(const void* /*start*/, size_t /*bytes*/) const {}
};

/// Device memory that is released with its last owner. Its address is never null.
inline std::shared_ptr<void> own_memory(const Device& device, size_t bytes, void* stream) {
  bytes = std::max<size_t>(bytes, 1);
  return {device.allocate(bytes, stream),
          [&device, bytes, stream](void* memory) { device.release(memory, bytes, stream); }};
}

}  // namespace fusile::runtime
