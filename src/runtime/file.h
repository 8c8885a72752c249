#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace fusile::runtime {

/// Owns a file descriptor. If opening failed, the descriptor is -1 and every operation fails.
class File {
 public:
  explicit File(int descriptor) : descriptor_(descriptor) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  static File open(const std::string& path);
  /// Empties the file, or makes one that only this user can read.
  static File create(const std::string& path);

  int descriptor() const { return descriptor_; }
  /// The rest of the file.
  std::optional<std::string> read() const;
  /// Fills `bytes`. Several threads may do so at once.
  [[nodiscard]] bool read_at(int64_t offset, std::span<char> bytes) const;
  [[nodiscard]] bool write(std::string_view bytes) const;
  /// Whether it is an ordinary file that this user owns and no other may change.
  bool is_private() const;

 private:
  int descriptor_;
};

}  // namespace fusile::runtime
