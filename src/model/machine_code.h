// Puts stored CPU code into memory. The system's loader would need a file or /proc for each kernel.
#pragma once

#include <memory>

#include "model/container.h"

namespace fusile::model {

/// Once it is set up, none of its pages can be written.
class MachineCode {
 public:
  /// `routines` are the entries of `code.routines`.
  MachineCode(const Container& file, const CpuCode& code, std::span<void* const> routines);

  void* entry() const { return entry_; }

 private:
  struct Unmap {
    size_t bytes;
    void operator()(char* memory) const;
  };

  std::unique_ptr<char, Unmap> memory_;
  void* entry_;
};

}  // namespace fusile::model
