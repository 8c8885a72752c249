#include "runtime/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <system_error>
#include <thread>

#include "runtime/file.h"
#include "support/interrupt.h"

namespace fusile::runtime {
namespace {

/// A list as `exec` takes it.
std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_with(const std::vector<std::string>& settings) {
  std::vector<std::string> environment = settings;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view inherited = *entry;
    const auto replaces = [&](std::string_view setting) {
      return inherited.starts_with(setting.substr(0, setting.find('=') + 1));
    };
    if (std::ranges::none_of(settings, replaces)) environment.emplace_back(inherited);
  }
  return environment;
}

/// Starts the command as a process group of its own, and returns an error number or 0.
int spawn(std::vector<std::string> command, std::vector<std::string> environment,
          const File& output, pid_t& child) {
  posix_spawn_file_actions_t streams;
  posix_spawn_file_actions_init(&streams);
  posix_spawn_file_actions_adddup2(&streams, output.descriptor(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&streams, output.descriptor(), STDERR_FILENO);
  posix_spawn_file_actions_addopen(&streams, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

  const int error = posix_spawnp(&child, command[0].c_str(), &streams, &attributes,
                                 pointers_to(command).data(), pointers_to(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&streams);
  return error;
}

bool wait_for_success(pid_t child) {
  int status = 0;
  // If this process ignores SIGCHLD, it never gets the status, and only the child's output shows a
  // failure.
  while (waitpid(child, &status, WNOHANG) == 0) {
    try {
      check_interrupt();
    } catch (...) {
      kill(-child, SIGKILL);
      TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));
      throw;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return status == 0;
}

}  // namespace

ProcessResult run_process(std::vector<std::string> command,
                          const std::vector<std::string>& settings) {
  // A memory file, not a pipe: a child forked meanwhile by another thread would hold a pipe open.
  const File output(memfd_create("fusile-output", MFD_CLOEXEC));
  pid_t child = 0;
  const int error = output.descriptor() < 0
                        ? errno
                        : spawn(std::move(command), environment_with(settings), output, child);
  if (error != 0) return {false, std::generic_category().message(error)};

  const bool succeeded = wait_for_success(child);
  lseek(output.descriptor(), 0, SEEK_SET);
  return {succeeded, output.read().value_or("")};
}

}  // namespace fusile::runtime
