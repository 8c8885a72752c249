// Spreads a compiled CPU kernel over threads.
#pragma once

#include <array>

#include "runtime/executable.h"

namespace fusile::cpu {

/// A thread's scratch starts with this many null pointers at each launch of a kernel that
/// `uses_blocks`, and keeps what the kernel writes there from one call to the next.
inline constexpr size_t kMostPackedCopies = 8;

/// A way in which a kernel can fail.
struct Check {
  /// Exported models store these numbers.
  enum class Kind : uint8_t { Index = 0, Division = 1, Value = 2 };
  Kind kind = Kind::Value;
  std::string context;  // names the op
};

/// Its `sizes` end with the geometry: the work items, their grain, the shares of the work that are
/// each worth a thread, and the bytes of scratch for each thread. See Code.
class Launcher : public runtime::Executable {
 public:
  static constexpr size_t kGeometrySizes = 4;

  /// Does work items [begin, end), which are independent. Returns 0, or the number of the check
  /// that failed, counting from 1. A failed Index leaves the index and the extent in `bad_index`.
  using Entry = int (*)(void* const* buffers, const int64_t* sizes, const double* reals,
                        char* scratch, int64_t begin, int64_t end, int64_t* bad_index);

  void launch(const runtime::LaunchArguments& arguments) const override;
  size_t scratch_bytes(std::span<const int64_t> values) const override;
  bool is_brief(std::span<const int64_t> values) const override;

  Entry entry = nullptr;
  bool uses_blocks = false;
  std::vector<Check> checks;

 private:
  [[noreturn]] void raise(int failed_check, std::array<int64_t, 2> bad_index) const;
};

}  // namespace fusile::cpu
