#include "cpu/toolchain.h"

#include <unistd.h>

#include <filesystem>
#include <map>
#include <mutex>
#include <sstream>

#include "runtime/cache.h"
#include "runtime/digest.h"
#include "runtime/environment.h"
#include "runtime/file.h"
#include "runtime/per_process.h"
#include "runtime/process.h"
#include "support/error.h"

namespace fusile::cpu {
namespace {

namespace fs = std::filesystem;
using runtime::File;

/// These come after whatever CXX holds, and undo its fast-math flags.
constexpr std::string_view kExactMath =
    "-fno-fast-math -fno-unsafe-math-optimizations -fno-finite-math-only -fno-associative-math "
    "-fno-reciprocal-math -fsigned-zeros";
/// Contraction would change results. Without the standard libraries, linking takes half as long.
/// On Intel cores, a loop's speed depends by a tenth on where in a cache line it starts.
constexpr std::string_view kFlags =
    "-std=c++17 -O2 -ffp-contract=off -fno-math-errno -fwrapv -fno-strict-aliasing "
    "-falign-loops=64 -fPIC -pipe -shared -nostdlib";
constexpr std::string_view kLibraries = "-lm -lc -lgcc";
/// The first errors are the telling ones.
constexpr size_t kShownOutputBytes = 4000;

void append_words(std::vector<std::string>& words, std::string_view text) {
  std::istringstream stream{std::string(text)};
  for (std::string word; stream >> word;) words.push_back(word);
}

/// CXX is a program's path, which may hold spaces, or a command such as `ccache g++`.
std::vector<std::string> compiler_command() {
  const std::string chosen(runtime::setting("CXX", "c++"));
  std::vector<std::string> words;
  if (access(chosen.c_str(), X_OK) != 0) append_words(words, chosen);
  if (words.empty()) words.push_back(chosen);
  return words;
}

/// Under TMPDIR, or in memory where that disk is full or read-only.
fs::path temporary_root() {
  // Several times what the largest kernel's source, object and library take together.
  constexpr uintmax_t kRoomBytes = 16 << 20;
  const fs::path usual = runtime::setting("TMPDIR", "/tmp");
  std::error_code error;
  const bool has_room = fs::space(usual, error).available >= kRoomBytes;
  return has_room && access(usual.c_str(), W_OK) == 0 ? usual : "/dev/shm";
}

class TemporaryFolder {
 public:
  TemporaryFolder() : path_(temporary_root() / "fusile-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) throw failure();
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  std::string path(std::string_view name) const { return format("{}/{}", path_, name); }

  void write(std::string_view name, std::string_view bytes) const {
    if (!File::create(path(name)).write(bytes)) throw failure();
  }

 private:
  Error failure() const {
    return Error("cannot write a kernel's source under {}: {}. Set TMPDIR to a folder with room.",
                 fs::path(path_).parent_path().string(), std::generic_category().message(errno));
  }

  std::string path_;
};

/// Leaves a kernel where people can read, disassemble and rebuild it.
void dump(const fs::path& folder, const std::string& name, std::string_view source,
          std::string_view binary) {
  std::error_code ignored;
  fs::create_directories(folder, ignored);
  const std::string stem = folder / format("{}-{}", name, runtime::digest(source).substr(0, 8));
  if (!File::create(stem + ".cpp").write(source) || !File::create(stem + ".so").write(binary)) {
    throw Error("cannot write {}.cpp. Set FUSILE_DUMP_DIR to another folder, or unset it.", stem);
  }
}

struct MissingCompiler : Error {
  using Error::Error;
};

struct KnownVersions {
  std::mutex mutex;
  std::map<std::vector<std::string>, std::string> by_compiler;
};

/// A prelude is many times as long as a kernel, so it is hashed only once.
class PreludeDigests {
 public:
  std::string of(std::string_view part) {
    const std::lock_guard lock(mutex_);
    std::string& known = by_address_[part.data()];
    return known.empty() ? known = runtime::digest(part) : known;
  }

 private:
  std::mutex mutex_;
  std::map<const char*, std::string> by_address_;
};

}  // namespace

Toolchain::Toolchain() : compiler_(compiler_command()), instruction_set_(instruction_set()) {}

std::vector<std::string> Toolchain::command() const {
  std::vector<std::string> words = compiler_;
  append_words(words, kExactMath);
  append_words(words, kFlags);
  append_words(words, instruction_set_.flags);
  return words;
}

std::string Toolchain::command_line() const { return join(command(), " "); }

std::string Toolchain::version() const {
  auto& known = runtime::per_process<KnownVersions>();
  const std::lock_guard lock(known.mutex);
  std::string& version = known.by_compiler[compiler_];
  if (!version.empty()) return version;

  std::vector<std::string> question = compiler_;
  question.emplace_back("--version");
  const runtime::ProcessResult answer = runtime::run_process(question);
  if (!answer.succeeded) {
    throw MissingCompiler(
        "CPU kernels need a C++ compiler, and `{}` does not run: {}. "
        "Install g++ or clang++, or set CXX to one.",
        join(compiler_, " "), answer.output.empty() ? "it fails" : answer.output);
  }
  return version = answer.output;
}

std::shared_ptr<const std::string> Toolchain::build(const std::string& name,
                                                    const std::vector<std::string_view>& prelude,
                                                    const std::string& source) const {
  const std::string heading = format("// {} kernel.cpp {}\n", command_line(), kLibraries);
  const auto whole = [&] { return format("{}\n{}", join(prelude, ""), source); };
  std::string key = format("{}\n{}", processor().identity, heading);
  for (const std::string_view part : prelude)
    key += runtime::per_process<PreludeDigests>().of(part);
  // With no compiler at hand, what any version of it has built will do.
  std::optional<std::string> maker;
  try {
    maker = version();
  } catch (const MissingCompiler&) {
    maker.reset();
  }
  auto binary = runtime::cached_binary(key + source, maker, [&] {
    version();
    return compile(name, whole());
  });
  if (const fs::path folder = runtime::setting("FUSILE_DUMP_DIR"); !folder.empty()) {
    dump(folder, name, heading + whole(), *binary);
  }
  return binary;
}

std::string Toolchain::compile(const std::string& name, const std::string& source) const {
  const TemporaryFolder folder;
  folder.write("kernel.cpp", source);
  std::vector<std::string> words = command();
  words.insert(words.end(), {folder.path("kernel.cpp"), "-o", folder.path("kernel.so")});
  append_words(words, kLibraries);

  // The compiler's own files go there too, so that none is left behind if it is stopped.
  const runtime::ProcessResult result = runtime::run_process(words, {"TMPDIR=" + folder.path("")});
  std::optional<std::string> binary = File::open(folder.path("kernel.so")).read();
  if (result.succeeded && binary) return *std::move(binary);

  const std::string output = result.output.substr(0, result.output.find('\n', kShownOutputBytes));
  if (output.find("inexact arithmetic") != std::string::npos) {  // see prelude/vector.h
    throw Error(
        "`{}` insists on fast or inexact arithmetic, which would give wrong results. Set CXX to a "
        "compiler without such flags.",
        join(compiler_, " "));
  }
  if (output.find("kernel.cpp:") != std::string::npos) {
    throw InternalError("`{}` rejects kernel {}:\n{}\nThe kernel ends:\n{}", command_line(), name,
                        output,
                        source.substr(source.size() - std::min(source.size(), kShownOutputBytes)));
  }
  throw Error(
      "`{}` did not build kernel {}. Check that CXX names g++ 12, clang++ 14 or later, and that "
      "TMPDIR has room. It printed:\n{}",
      join(compiler_, " "), name, output);
}

}  // namespace fusile::cpu
