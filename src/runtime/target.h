// The interface that a target implements.
#pragma once

#include "fusion/limits.h"
#include "kernel/kernel.h"
#include "runtime/executable.h"
#include "sym/oracle.h"

namespace fusile::runtime {

class Archive;

class Target {
 public:
  virtual ~Target() = default;
  /// For people: the processor, the compiler and so on.
  virtual std::string describe() const = 0;
  virtual fusion::Limits limits() const = 0;
  /// Schedules the kernel and writes its source.
  virtual std::unique_ptr<Executable> generate(kernel::Kernel kernel, sym::Oracle& oracle,
                                               int variation) const = 0;
  /// Serialises one of this target's executables that is not loaded yet, except for its sizes and
  /// packings.
  virtual void save(Executable& executable, Archive& archive) const = 0;
  virtual std::unique_ptr<Executable> restore(Archive& archive) const = 0;
  /// The names of other ways to schedule, after "default". Most change only some kinds of kernel.
  virtual std::vector<std::string> variations() const = 0;
};

}  // namespace fusile::runtime
