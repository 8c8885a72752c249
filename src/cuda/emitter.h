// Writes a kernel's source. A schedule says which points each thread takes; the emitter writes
// their instructions out as scalar code, and joins neighbouring accesses into vectors.
#pragma once

#include <map>

#include "cuda/accesses.h"
#include "cuda/executable.h"
#include "cuda/indices.h"
#include "cuda/spelling.h"
#include "kernel/analysis.h"
#include "kernel/builder.h"
#include "support/text.h"

namespace fusile::cuda {

/// Values for some of the kernel's loop variables. They may lie outside their axes.
using Position = std::map<sym::Symbol, Expr>;

/// The kernel at one position. `rewrite` maps its instructions into the emitter's own body, which
/// all points share. A point that lies outside an axis performs no load, and fails no check, that
/// depends on that axis.
struct Point {
  Position position;
  kernel::Rewriter rewrite;
};

/// In the source, `I` is the type of indices, `b3` is buffer 3 and `shared` is shared memory.
class Emitter {
 public:
  Emitter(kernel::Kernel scheduled, sym::Oracle& oracle);
  Emitter(const Emitter&) = delete;
  Emitter& operator=(const Emitter&) = delete;

  const kernel::Kernel kernel;
  sym::Oracle& oracle;
  kernel::Dependence dependence{kernel};
  Alignment alignment{oracle};

  // Statements. What is defined or computed between `open` and `close` is forgotten after it.
  template <class... Args>
  void line(std::string_view pattern, const Args&... args) {
    out_.line(pattern, args...);
  }
  template <class... Args>
  void open(std::string_view pattern, const Args&... args) {
    out_.open(pattern, args...);
    outer_scopes_.push_back(scope_);
  }
  /// Opens a branch. Inside it, `when` is assumed and not tested again.
  void open_if(const When& when);
  void close();
  /// A name that has not been used yet.
  std::string fresh(std::string_view prefix) { return format("{}{}", prefix, names_used_++); }

  // Indices. None is negative, and each is below its extent if it is given one.
  /// A variable that the caller declares, such as a loop counter.
  Expr variable(const std::optional<Expr>& extent = {});
  Expr define(const std::string& value, const std::optional<Expr>& extent = {});
  Expr define(const Expr& value, const std::optional<Expr>& extent = {});
  /// Threads for which the value is not below `extent` return.
  Expr define_or_return(const Expr& value, const Expr& extent);
  /// `offset % lanes`, defined so that `offset` minus the result is known to be aligned.
  Expr misalignment(const Expr& offset, int lanes);
  /// The number of this block. There may be more than `finish` asked for.
  Expr block();
  std::string text(const Expr& index);
  std::string text(const When& when);
  /// From now on `cond` is tested as `equivalent`.
  void equate(const sym::Cond& cond, const sym::Cond& equivalent);
  const sym::Facts& facts() const { return facts_; }

  // Values.
  Point at(Position position);
  /// The condition that the point lies inside those of `axes` on which it has a position.
  When inside(const Point& point, std::span<const kernel::Axis> axes);
  /// The same for all axes. A point must not have a position along a depth.
  When inside(const Point& point) { return inside(point, axes_); }
  /// A value that the schedule has computed itself, for use with `point.rewrite.replace`.
  Id given(const std::string& text, ir::DType dtype);
  Id load(int slot, const Expr& offset, const When& when);
  Id select(const When& when, Id value, Id otherwise);
  Id apply(ir::Op op, Id a) { return builder_.apply(op, body_[a].dtype, {a}); }
  Id apply(ir::Op op, Id a, Id b);
  Id cast(Id value, ir::DType to) { return builder_.cast(value, to); }
  Id constant(ir::Literal literal) { return builder_.constant(literal); }
  /// Emits the instructions that `values` still need. Loads go first, so that many are in flight at
  /// once.
  void compute(const std::vector<Id>& values);
  /// The source text for a value that has been computed.
  std::string name(Id value) const;

  // Memory.
  /// A Store or a Scatter at a point, which takes place only if the point lies inside its axes.
  Access access(Point& point, const kernel::Effect& effect);
  /// Computes the accesses' values and the extra `values`, and then emits the stores.
  void store(std::vector<Access> accesses, std::vector<Id> values = {});
  /// The slot of a new buffer in shared memory. Its pointer is declared at the start of the kernel.
  int share(ir::DType dtype, const Expr& elements);
  const Expr& shared_bytes() const { return shared_bytes_; }

  /// `threads` to a block must never exceed `most_threads`. `blocks` must be a multiple of
  /// `cluster`.
  Code finish(std::string schedule, const Expr& blocks, const Expr& threads, int most_threads,
              std::vector<TensorMap> tensor_maps = {}, int cluster = 1);

 private:
  struct Scope {
    When holds;
    std::map<Id, std::string> names;
    std::map<std::string, std::string> values;  // by their text
    std::map<std::string, Expr> indices;        // likewise
  };

  struct Hash {
    size_t operator()(const sym::Cond& cond) const { return cond.expr.hash(); }
  };

  sym::Symbol new_symbol() { return {sym::Symbol::Kind::Loop, next_variable_++}; }
  /// What is left to test of a condition, or nothing if it cannot hold.
  const std::optional<When>& decide(const sym::Cond& cond);
  Expr mask(const sym::Cond& cond);
  When masked(When when);
  std::vector<Id> missing(const std::vector<Id>& values) const;
  void write_value(Id id);
  std::string expression(const kernel::Instr& instr);
  void write_loads(const std::vector<Id>& loads);
  void write_load(const std::vector<Access>& vector, bool keep_apart);
  void write_store(const std::vector<Access>& vector);
  std::vector<std::vector<Access>> into_vectors(std::vector<Access> accesses) const;
  bool is_zero_unless(Id value, const When& when);
  std::string address(const Access& access, bool is_opaque = false);
  std::string each_condition(const std::vector<Access>& vector);
  std::optional<When> tidy(const When& when);
  std::string parameters(size_t tensor_maps) const;

  std::vector<kernel::Axis> axes_;       // a depth's extent here is its number of terms
  std::vector<kernel::Buffer> buffers_;  // the kernel's, then the shared ones
  const bool wide_;
  sym::Facts facts_;
  kernel::Sizes sizes_;
  IndexPrinter printer_{sizes_, facts_};
  std::vector<Expr> integers_;  // parameters that are values rather than indices
  kernel::Body guarded_, body_;
  kernel::Builder builder_{body_, !wide_};
  std::vector<std::string> givens_;
  // In both bodies, each condition on positions is replaced by `symbol >= 0`. This maps those
  // symbols back.
  std::map<sym::Symbol, sym::Cond> conditions_;
  std::unordered_map<sym::Cond, std::optional<When>, Hash> decided_;
  std::unordered_map<sym::Cond, Expr, Hash> masks_;
  std::map<sym::Symbol, Expr> misalignments_;  // each written as `offset - vector * lanes`
  std::map<Id, When> loaded_when_;
  Scope scope_;
  std::vector<Scope> outer_scopes_;
  Writer preamble_, out_;
  Expr shared_bytes_;
  int next_variable_;
  int names_used_ = 0;
};

}  // namespace fusile::cuda
