// Shared libraries that are loaded at first use, so that Fusile needs none of them to be built.
#pragma once

#include <string>
#include <vector>

namespace fusile::cuda {

/// It is never unloaded.
class Library {
 public:
  /// The first of `paths` that loads. If none does, raises an Error that ends with `remedy`.
  Library(const std::vector<std::string>& paths, std::string_view what, std::string_view remedy);

  /// Null if it has no such function.
  void* find(const char* name) const;

 private:
  void* handle_ = nullptr;
};

/// The folder of the library or program that holds `address`.
std::string folder_of(const void* address);
/// The folder of the library or program that Fusile is part of.
std::string own_folder();

/// A C function that returns 0 or an error code. `Api` has the `library` and turns codes into
/// exceptions, so no call can go unchecked.
template <class Api, class... Args>
class Entry {
 public:
  Entry(const Api* api, const char* name)
      : api_(api), name_(name), function_(reinterpret_cast<Function>(api->library.find(name))) {}

  void operator()(Args... args) const {
    if (const int code = code_of(args...); code != 0) api_->fail(name_, code);
  }
  /// For the few calls whose failure the caller must handle itself.
  [[nodiscard]] int code_of(Args... args) const {
    if (function_ == nullptr) api_->missing(name_);
    return function_(args...);
  }

 private:
  using Function = int (*)(Args...);
  const Api* api_;
  const char* name_;
  Function function_;
};

}  // namespace fusile::cuda
