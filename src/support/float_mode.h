#pragma once

#include <cfenv>

namespace fusile {

/// Sets this thread's rounding and subnormal-flushing mode for the object's lifetime. Constants are
/// evaluated in the default IEEE 754 mode, because they outlive the caller's mode.
class FloatMode {
 public:
  explicit FloatMode(const femode_t* mode = FE_DFL_MODE) { fesetmode(mode); }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;
  ~FloatMode() { fesetmode(&outer_); }

  static femode_t current() {
    femode_t mode;
    fegetmode(&mode);
    return mode;
  }

 private:
  femode_t outer_ = current();
};

}  // namespace fusile
