#pragma once

#include <string>
#include <vector>

namespace fusile::runtime {

struct ProcessResult {
  bool succeeded = false;
  std::string output;  // both streams, or why it could not start
};

/// Runs a program from PATH, with no shell. If the calling worker is cancelled, the program's
/// process group is killed. `settings`, such as "TMPDIR=/x", override this process's environment.
ProcessResult run_process(std::vector<std::string> command,
                          const std::vector<std::string>& settings = {});

}  // namespace fusile::runtime
