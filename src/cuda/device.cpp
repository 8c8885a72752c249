#include "cuda/device.h"

#include <cstring>

#include "cuda/launch_graph.h"

namespace fusile::cuda {
namespace {

template <class T>
T read(std::span<const std::byte> bytes) {
  T value;
  std::memcpy(&value, bytes.data(), sizeof(T));
  return value;
}

class DriverDevice : public Device {
 public:
  DriverDevice(const Driver& driver, int ordinal) : gpu_(driver, ordinal) {}

  const GpuContext& gpu() const override { return gpu_; }

  void* allocate(size_t bytes, void* stream) const override {
    const GpuContext::Current current(gpu_);
    Address address = 0;
    gpu_.driver.allocate(&address, bytes, stream);
    return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  }

  void release(void* memory, size_t /*bytes*/, void* stream) const override {
    try {
      const GpuContext::Current current(gpu_);
      gpu_.driver.release(reinterpret_cast<Address>(memory), stream);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // Destructors call this. A lost context took its memory with it, and the next call reports
      // it.
    }
  }

  /// Uses memsets. A copy from host memory could wait for the stream, and a captured copy would
  /// read the host memory again at each replay.
  void store(void* destination, std::span<const std::byte> value, void* stream) const override {
    const GpuContext::Current current(gpu_);
    const auto address = reinterpret_cast<Address>(destination);
    if (value.size() == 1) gpu_.driver.set_bytes(address, read<uint8_t>(value), 1, stream);
    if (value.size() == 2) gpu_.driver.set_halves(address, read<uint16_t>(value), 1, stream);
    for (size_t at = 0; at + 4 <= value.size(); at += 4) {
      gpu_.driver.set_words(address + at, read<uint32_t>(value.subspan(at)), 1, stream);
    }
  }

  void clear(void* destination, size_t bytes, void* stream) const override {
    const GpuContext::Current current(gpu_);
    gpu_.driver.set_bytes(reinterpret_cast<Address>(destination), 0, bytes, stream);
  }

  void copy(void* destination, const void* source, size_t bytes, void* stream) const override {
    const GpuContext::Current current(gpu_);
    gpu_.driver.copy(destination, source, bytes, stream);
    gpu_.driver.synchronise(stream);
  }

  void synchronise(void* stream) const override {
    const GpuContext::Current current(gpu_);
    gpu_.driver.synchronise(stream);
  }

  bool is_asynchronous() const override { return true; }

  /// A graph launch cannot be captured, but launches of its individual kernels can.
  bool can_replay(void* stream) const override { return !is_capturing(stream, gpu_); }

  std::unique_ptr<runtime::LaunchGraph> make_graph(
      const runtime::LaunchList& launches) const override {
    return make_launch_graph(launches, gpu_);
  }

 private:
  GpuContext gpu_;
};

class SimulatedDevice final : public DriverDevice {
 public:
  SimulatedDevice() : DriverDevice(Driver::simulator(), 0) {}

  bool is_asynchronous() const override { return false; }
  bool is_simulated() const override { return true; }
  void copy(void* destination, const void* source, size_t bytes, void* stream) const override {
    synchronise(stream);
    std::memcpy(destination, source, bytes);
  }
  void expose(const void* start, size_t bytes) const override { declare_(start, bytes); }
  void withdraw(const void* start, size_t bytes) const override { undeclare_(start, bytes); }

 private:
  using Declare = void (*)(const void*, size_t);
  static Declare find(const char* name) {
    return reinterpret_cast<Declare>(Driver::simulator().library.find(name));
  }

  Declare declare_ = find("fusile_sim_declare");
  Declare undeclare_ = find("fusile_sim_undeclare");
};

}  // namespace

// Devices are never destroyed, since a program's globals may free memory as it exits.

const Device& device(int ordinal) {
  static std::mutex mutex;
  static auto& devices = *new std::map<int, DriverDevice>;
  const std::lock_guard lock(mutex);
  return devices.try_emplace(ordinal, Driver::real(), ordinal).first->second;
}

const Device& simulated_gpu() {
  static const auto& device = *new DriverDevice(Driver::simulator(), 0);
  return device;
}

const Device& simulated_device() {
  static const auto& device = *new SimulatedDevice;
  return device;
}

}  // namespace fusile::cuda
