#include "cpu/device.h"

#include <cstring>

#include "cpu/target.h"
#include "cpu/threads.h"
#include "cpu/toolchain.h"
#include "runtime/pool.h"
#include "support/error.h"

namespace fusile::cpu {
namespace {

std::string describe_compiler() {
  try {
    const std::string version = Toolchain().version();
    return version.substr(0, version.find('\n'));
  } catch (const Error& error) {
    return error.what();
  }
}

class CpuDevice final : public runtime::Device {
 public:
  const runtime::Target& target() const override { return cpu::target(); }

  std::string describe() const override {
    const InstructionSet chosen = instruction_set();
    return format("{}, {} threads\n{}-bit vectors ({})\ncompiler: {}", processor().model,
                  thread_count(), 8 * chosen.vector_bytes, chosen.name, describe_compiler());
  }

  void* allocate(size_t bytes, void* /*stream*/) const override {
    return runtime::take_from_pool(bytes);
  }
  void release(void* memory, size_t /*bytes*/, void* /*stream*/) const override {
    runtime::return_to_pool(memory);
  }
  void store(void* destination, std::span<const std::byte> value, void* /*stream*/) const override {
    std::memcpy(destination, value.data(), value.size());
  }
  void copy(void* destination, const void* source, size_t bytes, void* /*stream*/) const override {
    std::memcpy(destination, source, bytes);
  }
  void synchronise(void* /*stream*/) const override {}
  bool is_asynchronous() const override { return false; }
};

}  // namespace

const runtime::Device& device() {
  static const CpuDevice host;
  return host;
}

}  // namespace fusile::cpu
