#include "cpu/library.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <atomic>
#include <filesystem>

#include "runtime/file.h"
#include "support/error.h"

namespace fusile::cpu {
namespace {

/// dlopen returns the old library for a path that it has seen, and descriptors are reused. So
/// each path is spelt differently, with a counter's bits as "./" and "/".
std::string fresh_path_to(int descriptor) {
  static std::atomic<uint64_t> counter = 1;
  // By number, because to a debugger /proc/self is the debugger.
  std::string path = std::filesystem::canonical("/proc/self/fd").string() + '/';
  for (uint64_t bits = counter++; bits != 0; bits /= 2) path += bits % 2 == 1 ? "./" : "/";
  return path + to_string(descriptor);
}

}  // namespace

Library::Library(std::string_view binary) {
  const runtime::File file(memfd_create("fusile-kernel", MFD_CLOEXEC));
  if (file.descriptor() < 0 || !file.write(binary)) {
    throw Error("cannot load a kernel: {}", std::generic_category().message(errno));
  }
  handle_.reset(dlopen(fresh_path_to(file.descriptor()).c_str(), RTLD_NOW | RTLD_LOCAL));
  if (handle_ == nullptr) throw Error("cannot load a kernel: {}", dlerror());
}

void* Library::symbol(const char* name) const {
  void* address = dlsym(handle_.get(), name);
  ensure(address != nullptr, "a kernel's library defines its entry point");
  return address;
}

void Library::Unload::operator()(void* handle) const { dlclose(handle); }

}  // namespace fusile::cpu
