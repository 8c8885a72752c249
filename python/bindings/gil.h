#pragma once

#include <nanobind/nanobind.h>

namespace fusile::python {

/// Releases the GIL for its lifetime. Unlike nanobind's equivalent, it is safe in a daemon thread
/// that outlives the interpreter.
class GilRelease {
 public:
  GilRelease() : thread_(PyEval_SaveThread()) {}
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;
  ~GilRelease() { take_back(); }

  /// Runs Python's signal handlers, and throws what they raise.
  void check_signals() const;

 private:
  void take_back() const;

  PyThreadState* thread_;
};

}  // namespace fusile::python
