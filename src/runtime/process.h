#pragma once

#include <string>
#include <vector>

namespace fusile::runtime {

struct ProcessResult {
  bool succeeded = false;
  std::string output;  // both streams, or why it could not start
};

/// Runs a program from PATH, with no shell. A cancelled worker stops it and all that it started.
/// `settings` such as "TMPDIR=/x" are laid over this process's environment.
ProcessResult run_process(std::vector<std::string> command,
                          const std::vector<std::string>& settings = {});

}  // namespace fusile::runtime
