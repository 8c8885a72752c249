// An exported model's file, opened and checked, on any machine.
#pragma once

#include "model/container.h"
#include "model/interface.h"

namespace fusile::model {

class ModelFile : public Container {
 public:
  /// Raises a LoadError unless every number in the manifest refers to something.
  explicit ModelFile(const std::string& path);

  /// Raises a LoadError unless each instruction reads only the sizes and earlier results.
  runtime::Arithmetic arithmetic(Instructions instructions) const;

  /// Raises a LoadError unless `0 <= number < count`.
  void expect_within(int64_t number, size_t count) const {
    expect(number >= 0 && static_cast<size_t>(number) < count, "a record refers to nothing");
  }

  const Manifest manifest;
  const Interface interface;

 private:
  Manifest read_manifest() const;
  void check(const Target& target) const;
};

}  // namespace fusile::model
