// A kernel as a plan sees it.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "sym/expr.h"

namespace fusile::runtime {

struct LaunchArguments {
  std::span<void* const> buffers;  // as Kernel::buffers
  std::span<const int64_t> sizes;  // the values of Executable::sizes
  std::span<const double> reals;   // as Kernel::scalars
  void* stream;                    // the caller's CUDA stream
  std::span<std::byte> scratch{};  // on the host, aligned to 256 bytes; see `scratch_bytes`
};

class Executable;

/// Puts frozen buffers into the form that a kernel reads. The executable takes those buffers and
/// new memory, and its sizes are constants.
struct Packing {
  std::vector<int> sources;  // among Kernel::buffers
  int64_t bytes;
  std::shared_ptr<Executable> executable;
};

/// One kernel of a plan.
class Executable {
 public:
  virtual ~Executable() = default;

  /// Compiles the source, or finds it in the cache, and loads it. Called once before any launch,
  /// and for several executables at a time; equal sources compile once.
  virtual void load() {}
  /// May be called from several threads at once.
  virtual void launch(const LaunchArguments& arguments) const = 0;
  /// The bytes of scratch that a launch with these sizes needs in order to use all of its threads.
  virtual size_t scratch_bytes(std::span<const int64_t> /*sizes*/) const { return 0; }
  /// Whether a launch with these sizes returns within some tens of microseconds.
  virtual bool is_brief(std::span<const int64_t> /*sizes*/) const { return false; }

  std::string name;
  std::string schedule;  // map, reduce, transpose or matmul
  std::string source;    // without the prelude
  /// What the host works out for each launch: the kernel's parameters and its geometry.
  std::vector<sym::Expr> sizes;
  /// A launch takes the packed buffers after the kernel's own. It needs no address for the buffers
  /// in `only_packed`, which it reads only in packed form.
  std::vector<Packing> packings;
  std::vector<int> only_packed;
};

}  // namespace fusile::runtime
