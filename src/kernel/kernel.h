// A kernel: shared outer axes, and an ordered list of stages with inner axes of their own.
//
//   for each point of `outer`:          // independent of one another
//     for each stage, in order:
//       for each point of stage.axes:
//         compute the effects' values, then carry out the effects
//
// A value may be a contraction: a sum of products along an axis of its own, its depth. A target
// computes those a tile at a time; see kernel/tiles.h.
//
// Stages communicate only through row results. Any other value that two stages need is one
// instruction of `body`, which a target may keep or recompute. Every extent is at least 1.
#pragma once

#include "ir/graph.h"

namespace fusile::kernel {

using ir::DType;
using ir::Op;
using sym::Expr;

/// An instruction's position in its body. Operands come before their users.
using Id = int;

/// Stands for the value of the Bound instruction `id`, in offsets and conditions.
inline sym::Symbol symbol_of(Id id) { return {sym::Symbol::Kind::Data, id}; }

/// A pure scalar computation. No arithmetic is done in narrow floats or in bool. Narrow floats are
/// only loaded, selected, cast and contracted. Bools are also operands of the bit ops, `eq` and
/// `ne`.
struct Instr {
  // clang-format off
  enum class Kind : uint8_t {
    Constant,  // `literal`
    Scalar,    // float64: real parameter `slot`
    Index,     // `index` as int64, or wrapped to int32
    Test,      // bool: whether when[0] holds
    Load,      // buffer `slot` at offset `index` where all of `when` hold; elsewhere it must not
               // touch memory, and any value will do
    Apply,     // `op` of `args`
    Round,     // float32 args[0] rounded to the narrow type `literal.dtype`, still as float32
    Bound,     // int64 args[0], plus `index` if negative and `slot` is 1. Where all of `when` hold
               // it must lie in [0, index), or the launch fails before anything uses it
    NonZero,   // args[0]. Where all of `when` hold it must not be 0, or the launch fails.
               // `op` is Div if it is a divisor
    Row,       // row result `slot`, from the Reduce effects of earlier stages
    Running,   // `op` over args[0] so far along the stage's one axis, inclusive: scan `slot`
    Contract,  // the sum of args[0] * args[1] over the first `index` points of depth `slot`. The
               // operands have types that `ir::can_multiply`, and the products are not rounded
    Fold,      // `op` of args[0] over the same points. Inside an operand along that depth it is a
               // maximum, and a target may use the running maximum. The operand is then
               // proportional to exp(-maximum), so the accumulators must be rescaled whenever the
               // maximum changes
  };
  // clang-format on
  Kind kind = Kind::Constant;
  DType dtype = DType::Bool;
  Op op = Op::Cast;
  std::vector<Id> args{};
  ir::Literal literal{};
  int slot = 0;
  Expr index{};
  std::vector<sym::Cond> when{};
  ir::Text context{};  // Bound, NonZero: the op to name if the launch fails

  bool runs_along_depth() const { return kind == Kind::Contract || kind == Kind::Fold; }

  /// Ignores `context`, so that equal checks from different ops are made once.
  bool operator==(const Instr& other) const {
    const auto fields = [](const Instr& i) {
      return std::tie(i.kind, i.dtype, i.op, i.args, i.literal, i.slot, i.index, i.when);
    };
    return fields(*this) == fields(other);
  }
};

using Body = std::vector<Instr>;

struct Effect {
  // clang-format off
  enum class Kind : uint8_t {
    Store,    // to buffer `slot` at `offset`, which no other point stores to
    Reduce,   // combined over the stage's axes into row result `slot`
    Partial,  // combined over the outer points of a chunk into buffer `slot` at `offset`, which
              // uses the chunk's number and the stage's axes; the buffer starts undefined
    Scatter,  // to buffer `slot` at `offset`, combined with what is there if there is a combiner;
              // points that differ only along colliding axes may write the same element
  };
  // clang-format on
  Kind kind = Kind::Store;
  Id value = 0;
  int slot = 0;
  Expr offset{};
  std::optional<Op> combiner{};  // Add, Mul, Min or Max, on a type of 32 or 64 bits
  std::optional<Id> factor{};    // a sum takes `value` times this, in one fused multiply-add
};

/// An axis's role in the kernel's contractions. Their first operands are invariant along the
/// columns, and their second operands along the rows.
enum class Role : uint8_t { Batch, Row, Column };

struct Axis {
  sym::Symbol var;
  Expr extent;
  bool collides = false;  // see Effect::Kind::Scatter
  Role role = Role::Batch;
};

/// Axes are listed slowest first, as memory has them, and merged wherever every access allows.
/// Stages over the same extents use the same variables. A stage may have no axes.
struct Stage {
  std::vector<Axis> axes;
  std::vector<Effect> effects;
};

/// Offsets are in elements. A buffer that is both read and stored to is read only at the very
/// offset stored, and never by a later stage than the one that stores.
struct Buffer {
  int id;  // among the plan's buffers
  DType dtype;
  bool written = false;
  bool is_frozen = false;  // it has the same elements at every launch
  Expr misalignment{};     // its address modulo 16
  Expr reach{};            // no offset that is accessed is larger in magnitude
};

/// With Partial effects, the outer points, in row-major order, are cut into chunks of `rows`
/// points.
struct Chunks {
  sym::Symbol number;
  Expr rows;
};

/// The axis that contractions sum over (K). A contraction nested in an operand of another has its
/// own depth. Its rows are that operand's rows or columns, and its columns are the outer one's
/// depth.
struct Depth {
  Axis axis;
  bool tf32 = false;  // float32 operands may be rounded to TensorFloat-32
};

/// A sum down the rows of a kernel's one contraction. `effect` is Partial. Its value changes along
/// the rows and the depth, as the contraction's first operand does, and its factor along the rows
/// and `column`. Its offset uses the batch, the depth, `column` and `run`. The target may
/// distribute the rows among the runs in any way, but must write a partial result for every run.
struct CrossSum {
  Axis run, column;
  Effect effect;
};

/// A kernel that is a plain map has all of its axes in `outer` and one stage.
struct Kernel {
  std::string name;  // an identifier made of op names
  std::vector<Buffer> buffers;
  std::vector<int> scalars;  // for each real parameter, the slot of the real argument that it takes
  std::vector<Axis> outer;
  std::vector<Stage> stages;
  Body body;
  /// Memory runs fastest along the last outer axis and not along the stages' axes, as in a
  /// reduction of columns.
  bool across = false;
  /// Points of a Scatter effect that write the same element must take effect in order.
  bool deterministic = false;
  std::optional<Chunks> chunks;
  std::vector<Depth> depths;
  std::vector<CrossSum> cross_sums;
  int loop_count = 0;  // loop symbols from here on are unused
};

}  // namespace fusile::kernel
