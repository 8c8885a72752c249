#include "model/machine_code.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <system_error>

#include "model/errors.h"

namespace fusile::model {
namespace {

/// A lookup in the math library also searches its dependency, the C library.
uintptr_t function_named(const Container& file, const std::string& name) {
  static void* const kLibraries = dlopen("libm.so.6", RTLD_NOW | RTLD_LOCAL);
  void* const address = dlsym(kLibraries, name.c_str());
  if (address == nullptr) {
    throw LoadError(LoadError::Cause::NoTarget,
                    "{} calls '{}', which this system's C library does not have. Export the model "
                    "on a system that is no newer than this one.",
                    file.path(), name);
  }
  return reinterpret_cast<uintptr_t>(address);
}

int64_t memory_bytes(const Container& file, const CpuCode& code) {
  int64_t end = 1;
  for (const auto& [address, bytes, _, contents] : code.segments) {
    file.expect(address >= 0 && address <= kMostCodeBytes && bytes >= std::ssize(contents) &&
                    bytes <= kMostCodeBytes - address,
                "a kernel is over the limit of 64 MiB");
    end = std::max(end, address + bytes);
  }
  return end;
}

}  // namespace

MachineCode::MachineCode(const Container& file, const CpuCode& code,
                         std::span<void* const> routines) {
  const int64_t bytes = memory_bytes(file, code);
  void* mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  char* const start = static_cast<char*>(mapping);
  memory_ = {start, Unmap{static_cast<size_t>(bytes)}};
  const auto at = [&](int64_t address, size_t length) {
    file.expect(address >= 0 && address <= bytes - static_cast<int64_t>(length),
                "an address lies outside its kernel");
    return start + address;
  };

  for (const Segment& segment : code.segments)
    std::ranges::copy(segment.contents, start + segment.address);
  for (const auto& [address, addend, function] : code.relocations) {
    const uintptr_t base =
        function.empty() ? reinterpret_cast<uintptr_t>(start) : function_named(file, function);
    const uintptr_t value = base + static_cast<uintptr_t>(addend);
    std::memcpy(at(address, sizeof(value)), &value, sizeof(value));
  }
  if (!routines.empty())
    std::memcpy(at(code.routine_table, routines.size_bytes()), std::as_bytes(routines).data(),
                routines.size_bytes());
  entry_ = at(code.entry, 1);

  bool is_protected = mprotect(start, bytes, PROT_READ) == 0;
  for (const auto& [address, length, is_executable, _] : code.segments) {
    if (!is_executable) continue;
    const int64_t before = address % getpagesize();
    __builtin___clear_cache(start + address, start + address + length);
    is_protected &= mprotect(start + address - before, before + length, PROT_READ | PROT_EXEC) == 0;
  }
  if (!is_protected) {
    throw Error("this process may not run the code in {}: {}.", file.path(),
                std::generic_category().message(errno));
  }
}

void MachineCode::Unmap::operator()(char* memory) const { munmap(memory, bytes); }

}  // namespace fusile::model
