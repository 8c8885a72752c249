#include "gil.h"

#include <unistd.h>

#include <exception>

namespace fusile::python {

void GilRelease::check_signals() const {
  take_back();
  const std::exception_ptr raised =
      PyErr_CheckSignals() == 0 ? nullptr : std::make_exception_ptr(nanobind::python_error());
  PyEval_SaveThread();
  if (raised) std::rethrow_exception(raised);
}

void GilRelease::take_back() const {
  try {
    PyEval_RestoreThread(thread_);
  } catch (...) {
    // The interpreter has ended, and is unwinding this thread's stack, which would abort the
    // process. Wait for it to exit instead, as Python itself does from 3.14.
    while (true) pause();
  }
}

}  // namespace fusile::python
