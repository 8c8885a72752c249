// A model's file is a tar archive. Its first member, the label, locates all the others, so a reader
// never walks their headers.
#pragma once

#include "model/format.h"
#include "runtime/file.h"

namespace fusile::model {

inline constexpr int64_t kBlockBytes = 512, kLabelBytes = 2 * kBlockBytes;
inline constexpr std::string_view kLabelName = "fusile-model";

/// The block before the data of a member.
std::string member_header(std::string_view name, int64_t bytes);
/// The first `kLabelBytes` of a file.
std::string label_member(const Label& label);
/// What `label.checksum` must be. Nothing if the file cannot be read.
std::optional<int64_t> checksum_for(const runtime::File& file, const Label& label);

/// A whole and undamaged file, mapped into memory.
class Container {
 public:
  /// Raises a LoadError if the file is unreadable, truncated or damaged.
  explicit Container(const std::string& path);
  Container(const Container&) = delete;
  Container& operator=(const Container&) = delete;
  ~Container();

  const std::string& path() const { return path_; }
  const Label& label() const { return label_; }
  std::string_view bytes(Span span) const;

  /// Byte strings in the record point into the file.
  template <class Record>
  Record read(Span span) const {
    expect(span.bytes <= kMostRecordBytes, "a record is over the limit of 64 MiB");
    Record record;
    try {
      runtime::Archive archive(bytes(span), runtime::Archive::Repeats::WrittenOut);
      archive(record);
    } catch (const runtime::Archive::Malformed& error) {
      refuse(error.what());
    }
    return record;
  }

  void expect(bool holds, std::string_view fault) const {
    if (!holds) refuse(fault);
  }
  /// Raises a LoadError which says that the file is corrupt.
  [[noreturn]] void refuse(std::string_view fault) const;

 private:
  void read_label(const runtime::File& file, int64_t file_bytes);

  std::string path_;
  Label label_;
  const char* mapping_ = nullptr;
};

}  // namespace fusile::model
