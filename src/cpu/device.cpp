#include "cpu/device.h"

#include <cstring>

#include "runtime/pool.h"

namespace fusile::cpu {
namespace {

class CpuDevice final : public runtime::Device {
 public:
  void* allocate(size_t bytes, void* /*stream*/) const override {
    return runtime::take_from_pool(bytes);
  }
  void release(void* memory, size_t /*bytes*/, void* /*stream*/) const override {
    runtime::return_to_pool(memory);
  }
  void store(void* destination, std::span<const std::byte> value, void* /*stream*/) const override {
    std::memcpy(destination, value.data(), value.size());
  }
  void clear(void* destination, size_t bytes, void* /*stream*/) const override {
    std::memset(destination, 0, bytes);
  }
  void copy(void* destination, const void* source, size_t bytes, void* /*stream*/) const override {
    std::memcpy(destination, source, bytes);
  }
  void synchronise(void* /*stream*/) const override {}
  bool is_asynchronous() const override { return false; }
};

}  // namespace

const runtime::Device& device() {
  static const auto& host = *new CpuDevice;  // It outlives a program's globals.
  return host;
}

}  // namespace fusile::cpu
