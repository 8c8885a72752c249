#include "cuda/library.h"

#include <dlfcn.h>

#include "support/error.h"

namespace fusile::cuda {

Library::Library(const std::vector<std::string>& paths, std::string_view what,
                 std::string_view remedy) {
  std::string reasons;
  for (const std::string& path : paths) {
    handle_ = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
    reasons += format("\n  {}", dlerror());
  }
  throw Error("cannot load {}. {}{}", what, remedy, reasons);
}

void* Library::find(const char* name) const { return dlsym(handle_, name); }

std::string folder_of(const void* address) {
  Dl_info info{};
  ensure(dladdr(address, &info) != 0, "a function lies in a loaded file");
  const std::string_view path = info.dli_fname;
  const size_t slash = path.rfind('/');
  return slash == std::string_view::npos ? "." : std::string(path.substr(0, slash));
}

std::string own_folder() { return folder_of(reinterpret_cast<const void*>(&own_folder)); }

}  // namespace fusile::cuda
