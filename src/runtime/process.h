#pragma once

#include <string>
#include <vector>

namespace fusile::runtime {

struct ProcessResult {
  bool succeeded = false;
  std::string output;  // both streams, or why it could not start
};

/// Runs a program from PATH, with no shell. A cancelled worker stops it and all that it started.
ProcessResult run_process(std::vector<std::string> command);

}  // namespace fusile::runtime
