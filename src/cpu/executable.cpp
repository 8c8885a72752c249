#include "cpu/executable.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <mutex>

#include "cpu/library.h"
#include "cpu/threads.h"
#include "cpu/toolchain.h"
#include "cpu/tuning.h"
#include "embedded/kPrelude.h"
#include "embedded/kPreludeMath.h"
#include "embedded/kPreludeMatmul.h"
#include "embedded/kPreludeMatmulRoutine.h"
#include "embedded/kPreludeTranspose.h"
#include "runtime/archive.h"
#include "runtime/per_process.h"
#include "runtime/shared_table.h"
#include "runtime/workers.h"
#include "support/error.h"

namespace fusile::kernel {
FUSILE_FIELDS(Instr, kind, dtype, op, args, literal, slot, index, when, context)
}

namespace fusile::cpu {
namespace {

/// Keeps threads' scratch off each other's cache lines, and the adjacent ones that are prefetched.
constexpr int64_t kScratchAlignment = 128;

using Entry = int (*)(void* const* buffers, const int64_t* sizes, const double* reals,
                      char* scratch, int64_t begin, int64_t end, int64_t* bad_index);

/// What a piece of a launch returned.
struct Outcome {
  int piece = 0, failed_check = 0;
  std::array<int64_t, 2> bad_index{};
};

/// The values that follow the kernel's own parameters in `sizes`.
struct Geometry {
  int64_t items, grain, shares, scratch_bytes;  // Each share of the work is worth a thread.

  static Geometry of(std::span<const int64_t> sizes) {
    const auto last = sizes.last<4>();
    return {last[0], last[1], last[2], last[3]};
  }

  int64_t scratch_step() const {
    return (scratch_bytes + kScratchAlignment - 1) / kScratchAlignment * kScratchAlignment;
  }
};

/// Cuts a launch into a share for each worker, and each share into pieces.
class Pieces {
 public:
  Pieces(const Geometry& geometry, int workers, const Tuning& tuning)
      : workers_(workers), units_(geometry.items) {
    if (workers == 1) return;
    const int64_t worthwhile = geometry.shares / 4 / workers;
    if (geometry.grain == 0) {
      each = static_cast<int>(
          std::clamp<int64_t>(std::min(worthwhile, units_ / workers), 1, tuning.most_pieces_each));
      return;
    }
    const int64_t grains = geometry.items / geometry.grain;
    if (grains % workers != 0 && grains < tuning.enough_grains * workers) return;
    units_ = grains;
    grain_ = geometry.grain;
    halves_ = true;
    const auto most =
        std::clamp<int64_t>(std::min(worthwhile, grains / workers), 1, tuning.most_pieces_each);
    each = static_cast<int>(std::bit_width(static_cast<uint64_t>(most)));
  }

  /// The first item of a piece.
  int64_t start_of(int piece) const {
    if (!halves_) return part_of(units_, workers_ * each, piece);
    const int64_t first = part_of(units_, workers_, piece / each);
    const int64_t share = part_of(units_, workers_, piece / each + 1) - first;
    return (first + share - (share >> piece % each)) * grain_;
  }

  int each = 1;

 private:
  static int64_t part_of(int64_t total, int64_t parts, int64_t part) {
    return total / parts * part + std::min(part, total % parts);
  }

  int workers_;
  int64_t units_, grain_ = 1;
  bool halves_ = false;  // whether each piece takes half of what is left of its share
};

class CpuExecutable final : public runtime::Executable {
 public:
  explicit CpuExecutable(Code code)
      : uses_math_(code.uses_math),
        uses_transposes_(code.uses_transposes),
        uses_blocks_(code.uses_blocks),
        packs_(code.packs),
        routine_sources_(std::move(code.routines)),
        checks_(std::move(code.checks)) {
    name = std::move(code.name);
    schedule = std::move(code.schedule);
    source = std::move(code.source);
    packings = std::move(code.packings);
    only_packed = std::move(code.only_packed);
    sizes = std::move(code.sizes);
    sizes.insert(sizes.end(),
                 {code.items, code.grain, code.operations / tuning_.operations_per_thread,
                  code.scratch_bytes});
  }

  void transfer(runtime::Archive& archive) override {
    archive(name, schedule, source, uses_math_, uses_transposes_, uses_blocks_, packs_,
            routine_sources_, checks_);
  }

  void load() override {
    // The first kernel that needs a routine would otherwise wait for two compilers in turn.
    routines_.resize(routine_sources_.size());
    const auto build = [&](size_t i) { i == 0 ? load_kernel() : load_routine(i - 1); };
    routines_.empty() ? build(0)
                      : runtime::run_in_parallel(1 + routines_.size(), build, check_interrupt);
    for (size_t i = 0; i < routines_.size(); ++i) {
      // Equal kernels share a library, so others may be loading it, with the same address.
      void*& address = static_cast<void**>(library_->symbol("shared_routines"))[i];
      std::atomic_ref<void*>(address).store(routines_[i]->symbol("routine"));
    }
  }

  bool is_brief(std::span<const int64_t> values) const override {
    return Geometry::of(values).shares < 2;
  }

  size_t scratch_bytes(std::span<const int64_t> values) const override {
    const Geometry geometry = Geometry::of(values);
    return geometry.items > 0 ? workers_for(geometry) * geometry.scratch_step() : 0;
  }

  void launch(const runtime::LaunchArguments& arguments) const override {
    const Geometry geometry = Geometry::of(arguments.sizes);
    if (geometry.items <= 0) return;
    const int64_t step = geometry.scratch_step();
    int workers = workers_for(geometry);
    // The count of threads may have grown since the scratch was made.
    if (step > 0)
      workers = static_cast<int>(std::min<int64_t>(workers, std::ssize(arguments.scratch) / step));
    ensure(workers > 0, "a launch is given its scratch");
    const Pieces pieces(geometry, workers, tuning_);

    const auto scratch_of = [&](int worker) {
      return reinterpret_cast<char*>(arguments.scratch.data()) + worker * step;
    };
    for (int worker = 0; uses_blocks_ && worker < workers; ++worker)
      std::fill_n(reinterpret_cast<void**>(scratch_of(worker)), kMostPackedCopies, nullptr);

    std::optional<Outcome> first_failure;
    std::mutex mutex;
    const auto run_piece = [&](int worker, int piece) {
      Outcome outcome{piece};
      outcome.failed_check =
          entry_(arguments.buffers.data(), arguments.sizes.data(), arguments.reals.data(),
                 scratch_of(worker), pieces.start_of(piece), pieces.start_of(piece + 1),
                 outcome.bad_index.data());
      if (outcome.failed_check == 0) return;
      const std::lock_guard lock(mutex);
      if (!first_failure || piece < first_failure->piece) first_failure = outcome;
    };
    workers == 1 ? run_piece(0, 0) : run_pieces(workers, pieces.each, std::ref(run_piece));
    if (first_failure) raise(*first_failure);
  }

 private:
  int workers_for(const Geometry& geometry) const {
    const int64_t useful = std::min(geometry.items, geometry.shares);
    return useful > 1 ? static_cast<int>(std::min<int64_t>(useful, thread_count())) : 1;
  }

  static std::string with_routine_prelude(const std::string& text) {
    return format("{}{}{}{}\n{}", kPrelude, kPreludeTranspose, kPreludeMatmul,
                  kPreludeMatmulRoutine, text);
  }

  std::string with_prelude() const {
    if (packs_) return with_routine_prelude(source);
    return format("{}{}{}{}\n{}", kPrelude, uses_math_ ? kPreludeMath : "",
                  uses_transposes_ ? kPreludeTranspose : "", uses_blocks_ ? kPreludeMatmul : "",
                  source);
  }

  /// `make_text` gives the whole of a library, which `own` tells from the others.
  std::shared_ptr<const Library> library(const std::string& title, const std::string& own,
                                         const std::function<std::string()>& make_text) const {
    return runtime::per_process<runtime::SharedTable<Library>>().get(
        toolchain_.command_line() + own,
        [&] { return Library(*toolchain_.build(title, make_text())); });
  }

  void load_kernel() {
    library_ = library(name, source, [&] { return with_prelude(); });
    entry_ = reinterpret_cast<Entry>(library_->symbol("kernel"));
  }

  void load_routine(size_t i) {
    routines_[i] = library("matmul_routine", routine_sources_[i],
                           [&] { return with_routine_prelude(routine_sources_[i]); });
  }

  [[noreturn]] void raise(const Outcome& outcome) const {
    const kernel::Instr& check = checks_[outcome.failed_check - 1];
    const bool is_named = check.context && !check.context->empty();
    const std::string context = is_named ? *check.context : format("kernel {}", name);
    if (check.kind == kernel::Instr::Kind::Bound) {
      throw IndexError("{}: index out of range: {} is out of bounds for an axis of size {}.",
                       context, outcome.bad_index[0], outcome.bad_index[1]);
    }
    if (check.op != ir::Op::Div) throw Error("{}", context);
    throw Error("ZeroDivisionError: {} divides an integer by zero. Check the divisor.", context);
  }

  const Tuning tuning_ = tuning();
  Toolchain toolchain_;
  bool uses_math_;
  bool uses_transposes_;
  bool uses_blocks_;
  bool packs_;
  std::vector<std::string> routine_sources_;
  std::vector<kernel::Instr> checks_;
  std::shared_ptr<const Library> library_;
  std::vector<std::shared_ptr<const Library>> routines_;
  Entry entry_ = nullptr;
};

}  // namespace

std::unique_ptr<runtime::Executable> make_executable(Code code) {
  return std::make_unique<CpuExecutable>(std::move(code));
}

std::unique_ptr<runtime::Executable> restore_executable(runtime::Archive& archive) {
  auto executable = make_executable({});
  executable->transfer(archive);
  return executable;
}

Vectors host_vectors() {
  const InstructionSet chosen = instruction_set();
  return {chosen.vector_bytes, chosen.vector_registers};
}

}  // namespace fusile::cpu
