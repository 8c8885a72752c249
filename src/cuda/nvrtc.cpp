#include "cuda/nvrtc.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>

#include "cuda/gpu.h"
#include "cuda/library.h"
#include "embedded/kCudaPrelude.h"
#include "runtime/cache.h"
#include "runtime/environment.h"
#include "support/error.h"

namespace fusile::cuda {
namespace {

using Program = struct OpaqueProgram*;

/// Where NVRTC may be, best first. A driver cannot load code from a later major version than its
/// own. A bare name finds the copy that PyTorch has loaded, or else the system's.
std::vector<std::string> places(int driver_major) {
  if (const std::string_view chosen = runtime::setting("FUSILE_NVRTC"); !chosen.empty()) {
    return {std::string(chosen)};
  }
  const std::string wheels = own_folder() + "/../nvidia/";
  const char* toolkit = std::getenv("CUDA_HOME");
  std::vector<std::string> paths;
  for (int major = driver_major; major >= 12; --major) {
    const std::string file = format("libnvrtc.so.{}", major);
    paths.push_back(file);
    paths.push_back(format("{}cu{}/lib/{}", wheels, major, file));
    paths.push_back(format("{}cuda_nvrtc/lib/{}", wheels, file));
    paths.push_back(format("{}/lib64/{}", toolkit != nullptr ? toolkit : "/usr/local/cuda", file));
  }
  return paths;
}

struct Nvrtc {
  explicit Nvrtc(int driver_major)
      : library(places(driver_major), "NVRTC",
                "Install a CUDA build of PyTorch or the nvidia-cuda-nvrtc wheel, or set "
                "FUSILE_NVRTC to a libnvrtc.so, or CUDA_HOME to a toolkit, that is no newer than "
                "the driver.") {
    get_version(&major, &minor);
    int count = 0;
    count_architectures(&count);
    architectures.resize(count);
    get_architectures(architectures.data());
    // NVRTC opens this by name, and some wheels' copies do not look for it beside themselves.
    const std::string builtins = format("{}/libnvrtc-builtins.so.{}.{}",
                                        folder_of(library.find("nvrtcVersion")), major, minor);
    dlopen(builtins.c_str(), RTLD_NOW | RTLD_LOCAL);
  }

  [[noreturn]] static void fail(const char* call, int code) {
    throw Error("NVRTC: {} failed with code {}", call, code);
  }
  [[noreturn]] static void missing(const char* call) {
    throw Error("NVRTC has no {}. Install version 12.1 or later.", call);
  }

  template <class... Args>
  using Call = Entry<Nvrtc, Args...>;
  /// Each of a program's results is read by a pair of calls.
  struct Result {
    Call<Program, size_t*> get_size;
    Call<Program, char*> get;

    std::string operator()(Program program) const {
      size_t size = 0;
      get_size(program, &size);
      std::string bytes(size, '\0');
      get(program, bytes.data());
      return bytes;
    }
  };

  Library library;
  int major = 0, minor = 0;
  std::vector<int> architectures;  // ascending

  Call<int*, int*> get_version{this, "nvrtcVersion"};
  Call<int*> count_architectures{this, "nvrtcGetNumSupportedArchs"};
  Call<int*> get_architectures{this, "nvrtcGetSupportedArchs"};
  Call<Program*, const char*, const char*, int, const char* const*, const char* const*> create{
      this, "nvrtcCreateProgram"};
  Call<Program, int, const char* const*> compile{this, "nvrtcCompileProgram"};
  Call<Program*> destroy{this, "nvrtcDestroyProgram"};
  Result log{{this, "nvrtcGetProgramLogSize"}, {this, "nvrtcGetProgramLog"}};
  Result ptx{{this, "nvrtcGetPTXSize"}, {this, "nvrtcGetPTX"}};
  Result cubin{{this, "nvrtcGetCUBINSize"}, {this, "nvrtcGetCUBIN"}};
};

const Nvrtc& nvrtc_for(const Gpu& gpu) {
  static std::mutex mutex;
  static std::map<int, Nvrtc> by_driver;
  const int major = gpu.driver_version / 1000;
  const std::lock_guard lock(mutex);
  return by_driver.try_emplace(major, major).first->second;
}

struct Request {
  std::string architecture;
  bool gives_ptx;
  std::vector<std::string> options;
};

/// A GPU that is newer than NVRTC gets PTX for the nearest older one, which the driver compiles.
/// The simulator reads PTX too, but its kernels are still assembled just as a GPU's are.
Request request_for(const Gpu& gpu, const Nvrtc& nvrtc, bool specific) {
  const auto after = std::ranges::upper_bound(nvrtc.architectures, gpu.capability);
  if (after == nvrtc.architectures.begin()) {
    throw Error("{} is too new for the {}. Install an older one.", describe_compiler(gpu),
                gpu.name);
  }
  const int nearest = *std::prev(after);
  const bool known = nearest == gpu.capability;
  const std::string name =
      format("{}_{}{}", known ? "sm" : "compute", nearest, specific ? "a" : "");
  Request request{
      name,
      !known || gpu.reads_ptx,
      {"--gpu-architecture=" + name, "--std=c++17", "--fmad=false", "--disable-warnings",
       "--device-as-default-execution-space", "--ptxas-options=--verbose"}};
  const std::pair version(nvrtc.major, nvrtc.minor);
  if (version >= std::pair(12, 4)) {
    request.options.emplace_back("--minimal");  // leaves out declarations that take time to read
  }
  // NVRTC would keep a second copy of what Fusile caches, and report nothing when it uses one.
  if (version >= std::pair(12, 9)) request.options.emplace_back("--no-cache");
  return request;
}

/// The lines of ptxas' log that report registers, spills and lost performance, as one line.
std::string summarise(std::string_view log) {
  std::vector<std::string_view> remarks;
  while (!log.empty()) {
    const std::string_view line = log.substr(0, log.find('\n'));
    log.remove_prefix(std::min(line.size() + 1, log.size()));
    for (const std::string_view word : {" registers", " spill ", "Performance Loss"}) {
      if (line.find(word) == std::string_view::npos) continue;
      const size_t label_end = line.starts_with("ptxas") ? line.find_first_of(":.") + 1 : 0;
      remarks.push_back(line.substr(line.find_first_not_of(' ', label_end)));
      break;
    }
  }
  return join(remarks, "; ");
}

/// The report, a line break and the image.
std::string build(const Nvrtc& nvrtc, const Request& request, const std::string& text) {
  Program program = nullptr;
  nvrtc.create(&program, text.c_str(), "kernel.cu", 0, nullptr, nullptr);
  const auto destroy = [&](Program* owned) { static_cast<void>(nvrtc.destroy.code_of(owned)); };
  const std::unique_ptr<Program, decltype(destroy)> owner(&program, destroy);

  std::vector<const char*> options;
  options.reserve(request.options.size());
  for (const std::string& option : request.options) options.push_back(option.c_str());
  const int code = nvrtc.compile.code_of(program, static_cast<int>(options.size()), options.data());
  std::string log = nvrtc.log(program);
  std::erase(log, '\0');
  if (code != 0) {
    throw InternalError("NVRTC failed with code {}:\n{}\n{}", code, log,
                        std::string_view(text).substr(kCudaPrelude.size()));
  }
  const std::string image = request.gives_ptx ? nvrtc.ptx(program) : nvrtc.cubin(program);
  return format("{}: {}\n", request.architecture, summarise(log)) + image;
}

}  // namespace

Binary compile(const Gpu& gpu, const std::string& source, bool specific) {
  const Nvrtc& nvrtc = nvrtc_for(gpu);
  const Request request = request_for(gpu, nvrtc, specific);
  const std::string text = std::string(kCudaPrelude) + source;
  const std::string key = format("{}\n{} {}\n{}", describe_compiler(gpu), request.options,
                                 request.gives_ptx ? "ptx" : "cubin", text);
  const auto bytes = runtime::cached_binary(key, "", [&] { return build(nvrtc, request, text); });
  const size_t report_end = bytes->find('\n');
  return {bytes->substr(report_end + 1), bytes->substr(0, report_end)};
}

std::string describe_compiler(const Gpu& gpu) {
  return format("NVRTC {}.{}", nvrtc_for(gpu).major, nvrtc_for(gpu).minor);
}

}  // namespace fusile::cuda
