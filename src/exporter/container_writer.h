#pragma once

#include <map>

#include "model/container.h"

namespace fusile::exporter {

/// Writes to a temporary file beside `path`, which `finish` renames into place. Raises an Error if
/// a write fails.
class ContainerWriter {
 public:
  explicit ContainerWriter(std::string path);
  ContainerWriter(const ContainerWriter&) = delete;
  ContainerWriter& operator=(const ContainerWriter&) = delete;
  /// Removes an unfinished file.
  ~ContainerWriter();

  /// Adds a member in `folder`, or returns an earlier one that has the same bytes.
  model::Span add(std::string_view folder, std::string_view bytes);

  template <class Record>
  model::Span add_record(std::string_view folder, const Record& record) {
    return add(folder, checked(model::encode(record)));
  }

  void finish(const model::Manifest& manifest);

 private:
  static std::string checked(std::string record);
  model::Span append(const std::string& name, std::string_view bytes);
  bool holds(model::Span span, std::string_view bytes) const;
  void expect(bool has_succeeded) const;

  std::string path_, aside_;
  runtime::File file_;
  int64_t end_ = 0;
  std::multimap<uint64_t, model::Span> members_;  // by their hash
};

}  // namespace fusile::exporter
