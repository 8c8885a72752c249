// The system's C++ compiler, which builds CPU kernels into shared libraries.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cpu/instruction_set.h"

namespace fusile::cpu {

class Toolchain {
 public:
  /// The compiler and instruction set that the environment asks for now.
  Toolchain();

  /// The compiler's command and its flags.
  std::string command_line() const;
  /// What the compiler says of itself. Raises an Error if it does not run.
  std::string version() const;
  /// The bytes of a shared library, from the kernel cache if they are there.
  /// The parts of `prelude` come before `source`, and must be constants of the program.
  std::shared_ptr<const std::string> build(const std::string& name,
                                           const std::vector<std::string_view>& prelude,
                                           const std::string& source) const;

 private:
  std::vector<std::string> command() const;
  std::string compile(const std::string& name, const std::string& source) const;

  std::vector<std::string> compiler_;
  InstructionSet instruction_set_;
};

}  // namespace fusile::cpu
