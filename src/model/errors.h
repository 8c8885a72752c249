// Errors that the C API tells apart.
#pragma once

#include "support/error.h"

namespace fusile::model {

class LoadError : public Error {
 public:
  enum class Cause : uint8_t { Unreadable, Malformed, Newer, NoTarget };

  template <class... Args>
  LoadError(Cause cause, std::string_view pattern, const Args&... args)
      : Error(pattern, args...), cause(cause) {}

  Cause cause;
};

/// The caller has passed something that the model does not take.
class ArgumentError : public Error {
 public:
  using Error::Error;
};

}  // namespace fusile::model
