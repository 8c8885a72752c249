#pragma once

#include <memory>
#include <string_view>

namespace fusile::cpu {

/// A shared library loaded from bytes, so that nothing that happens to a file can harm it.
class Library {
 public:
  explicit Library(std::string_view binary);

  void* symbol(const char* name) const;

 private:
  struct Unload {
    void operator()(void* handle) const;
  };
  std::unique_ptr<void, Unload> handle_;
};

}  // namespace fusile::cpu
