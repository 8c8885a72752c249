#pragma once

#include <stdexcept>

#include "support/text.h"

namespace fusile {

/// Something that the user can put right. The message names the op, the values and the remedy.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(std::string_view pattern, const Args&... args)
      : std::runtime_error(fusile::format(pattern, args...)) {}
};

/// An index, read from a tensor at run time, lies outside the axis that it indexes.
class IndexError : public Error {
 public:
  using Error::Error;
};

/// A fault in Fusile itself.
class InternalError : public Error {
 public:
  template <class... Args>
  explicit InternalError(std::string_view pattern, const Args&... args)
      : Error("internal error in Fusile: {}", fusile::format(pattern, args...)) {}
};

/// Checks an invariant of the compiler, in every build.
inline void ensure(bool holds, std::string_view invariant) {
  if (!holds) throw InternalError("expected that {}", invariant);
}

}  // namespace fusile
