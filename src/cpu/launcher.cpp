#include "cpu/launcher.h"

#include <algorithm>
#include <bit>
#include <mutex>

#include "cpu/threads.h"
#include "support/error.h"

namespace fusile::cpu {
namespace {

/// Keeps threads' scratch off each other's cache lines, and the adjacent ones that are prefetched.
constexpr int64_t kScratchAlignment = 128;
/// Longer work is cut into pieces of four shares, up to this many for each thread, so that one that
/// is done early can take some of another's.
constexpr int64_t kMostPiecesEach = 32;
/// With this many grains of items for each thread, one more or less hardly matters.
constexpr int64_t kEnoughGrains = 8;

/// What a piece of a launch returned.
struct Outcome {
  int piece = 0, failed_check = 0;
  std::array<int64_t, 2> bad_index{};
};

/// The values that follow the kernel's own parameters in `sizes`.
struct Geometry {
  int64_t items, grain, shares, scratch_bytes;  // Each share of the work is worth a thread.

  static Geometry of(std::span<const int64_t> sizes) {
    const auto last = sizes.last<Launcher::kGeometrySizes>();
    return {last[0], last[1], last[2], last[3]};
  }

  int64_t scratch_step() const {
    return (scratch_bytes + kScratchAlignment - 1) / kScratchAlignment * kScratchAlignment;
  }
};

/// Cuts a launch into a share for each worker, and each share into pieces.
class Pieces {
 public:
  Pieces(const Geometry& geometry, int workers) : workers_(workers), units_(geometry.items) {
    if (workers == 1) return;
    const int64_t worthwhile = geometry.shares / 4 / workers;
    if (geometry.grain == 0) {
      each = static_cast<int>(
          std::clamp<int64_t>(std::min(worthwhile, units_ / workers), 1, kMostPiecesEach));
      return;
    }
    const int64_t grains = geometry.items / geometry.grain;
    if (grains % workers != 0 && grains < kEnoughGrains * workers) return;
    units_ = grains;
    grain_ = geometry.grain;
    halves_ = true;
    const auto most =
        std::clamp<int64_t>(std::min(worthwhile, grains / workers), 1, kMostPiecesEach);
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

int workers_for(const Geometry& geometry) {
  const int64_t useful = std::min(geometry.items, geometry.shares);
  return useful > 1 ? static_cast<int>(std::min<int64_t>(useful, thread_count())) : 1;
}

}  // namespace

bool Launcher::is_brief(std::span<const int64_t> values) const {
  return Geometry::of(values).shares < 2;
}

size_t Launcher::scratch_bytes(std::span<const int64_t> values) const {
  const Geometry geometry = Geometry::of(values);
  return geometry.items > 0 ? workers_for(geometry) * geometry.scratch_step() : 0;
}

void Launcher::launch(const runtime::LaunchArguments& arguments) const {
  const Geometry geometry = Geometry::of(arguments.sizes);
  if (geometry.items <= 0) return;
  const int64_t step = geometry.scratch_step();
  int workers = workers_for(geometry);
  // The count of threads may have grown since the scratch was made.
  if (step > 0)
    workers = static_cast<int>(std::min<int64_t>(workers, std::ssize(arguments.scratch) / step));
  ensure(workers > 0, "a launch is given its scratch");
  const Pieces pieces(geometry, workers);

  const auto scratch_of = [&](int worker) {
    return reinterpret_cast<char*>(arguments.scratch.data()) + worker * step;
  };
  for (int worker = 0; uses_blocks && worker < workers; ++worker)
    std::fill_n(reinterpret_cast<void**>(scratch_of(worker)), kMostPackedCopies, nullptr);

  std::optional<Outcome> first_failure;
  std::mutex mutex;
  const auto run_piece = [&](int worker, int piece) {
    Outcome outcome{piece};
    outcome.failed_check = entry(arguments.buffers.data(), arguments.sizes.data(),
                                 arguments.reals.data(), scratch_of(worker), pieces.start_of(piece),
                                 pieces.start_of(piece + 1), outcome.bad_index.data());
    if (outcome.failed_check == 0) return;
    const std::lock_guard lock(mutex);
    if (!first_failure || piece < first_failure->piece) first_failure = outcome;
  };
  workers == 1 ? run_piece(0, 0) : run_pieces(workers, pieces.each, std::ref(run_piece));
  if (first_failure) raise(first_failure->failed_check, first_failure->bad_index);
}

void Launcher::raise(int failed_check, std::array<int64_t, 2> bad_index) const {
  const Check& check = checks.at(failed_check - 1);
  const std::string context = check.context.empty() ? format("kernel {}", name) : check.context;
  if (check.kind == Check::Kind::Index) {
    throw IndexError("{}: index out of range: {} is out of bounds for an axis of size {}.", context,
                     bad_index[0], bad_index[1]);
  }
  if (check.kind == Check::Kind::Value) throw Error("{}", context);
  throw Error("ZeroDivisionError: {} divides an integer by zero. Check the divisor.", context);
}

}  // namespace fusile::cpu
