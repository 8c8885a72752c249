// The tensor graph: a few primitives, immutable, functional and fully typed.
#pragma once

#include "ir/literal.h"
#include "sym/expr.h"

namespace fusile::ir {

using sym::Expr;
using Shape = std::vector<Expr>;

/// A node's position in its graph. Operands come before their users.
using Value = int;

inline constexpr int kMaxRank = 64;
inline constexpr int kMaxNodes = 2'000'000;

/// In a node's `index`: the position along axis `i` of the result (of the updates, in a Scatter).
inline sym::Symbol axis(int i) { return {sym::Symbol::Kind::Loop, i}; }
/// In a node's `index`: the element of index tensor `i` at that position. It must be a whole entry
/// of `index`.
inline sym::Symbol indirect(int i) { return {sym::Symbol::Kind::Data, i}; }

// clang-format off
enum class Kind : uint8_t {
  Input,     // tensor argument `slot`
  Weight,    // weight `slot`, which has `strides`: a tensor that stays the same from call to call
  Scalar,    // 0-d float64: real argument `slot`
  Constant,  // 0-d: `literal`
  Index,     // int64: `index[0]` at each position; an iota, or a size as a value
  Map,       // `op` of operands that all have this shape
  Check,     // its int32 operand. A call that uses an element that is 0 fails with `context`
  Reshape,   // the operand's elements in row-major order
  View,      // operands[0] at `index`; further operands are index tensors, making it a gather
  Concat,    // the operands along dims[0]
  Reduce,    // `op` over `dims` (sorted), which are dropped
  Scan,      // running `op` along dims[0], inclusive
  Scatter,   // operands[0] with operands[1] put at `index`, or combined by `op`; index tensors follow
  Matmul,    // [..., M, K] by [..., K, N], in the operands' `sum_type`
  Contract,  // the sum over `dims` of the product of two operands; see fusion/contractions.h
  Fold,      // a Reduce that is taken along the depth of a Contract; see fusion/streaming.h
  Copy,      // the operand, held in memory with `strides`; the compiler chooses if they are empty
  Call,      // callee `slot` on the operands and the sizes in `index`; it has no value of its own
  Result,    // result `slot` of the Call that is its operand, which has `strides`
};
// clang-format on

/// Shared, since most nodes have the same text as their neighbours. It may be null.
using Text = std::shared_ptr<const std::string>;

struct Node {
  Kind kind = Kind::Constant;
  DType dtype = DType::Bool;
  Shape shape{};
  std::vector<Value> operands{};
  std::optional<Op> op{};
  std::vector<int> dims{};
  std::vector<Expr> index{};
  std::vector<Expr> strides{};
  Literal literal{};
  int slot = 0;
  bool wraps = false;     // View, Scatter: negative elements of index tensors count from the end
  bool boundary = false;  // Copy: its users go in later kernels
  bool tf32 = false;      // a sum of products may round float32 factors to TensorFloat-32
  bool streamed = false;  // part of a streamed contraction, and so never stored
  bool frozen = false;    // set by materialisation: if stored, it is computed before the first call
  int origin = -1;        // the front end's own number for the op that this came from
  Text context{};         // how errors at run time name that op

  int rank() const { return static_cast<int>(shape.size()); }
};

/// A call gives each size symbol a value. Symbol 0 is 1 if a tensor that the graph updates
/// overlaps another tensor argument, and 0 if not; the arguments' symbols follow.
inline constexpr sym::Symbol kOverlap{sym::Symbol::Kind::Size, 0};

struct Argument {
  enum class Kind : uint8_t { Tensor, Integer, Real };
  Kind kind = Kind::Tensor;
  DType dtype = DType::F64;
  int rank = 0;
  int first_symbol = 0;
  Value value = -1;  // its Input or Scalar node

  sym::Symbol integer() const { return symbol(0); }
  sym::Symbol extent(int dim) const { return symbol(dim); }
  sym::Symbol stride(int dim) const { return symbol(rank + dim); }  // in elements
  sym::Symbol misalignment() const { return symbol(2 * rank); }     // the address modulo 16

 private:
  sym::Symbol symbol(int i) const { return {sym::Symbol::Kind::Size, first_symbol + i}; }
};

/// What a call must meet. If it does not, the error is `message` with `values` in its `{}`s.
struct Requirement {
  sym::Cond cond;
  std::string message;
  std::vector<Expr> values;
};

/// A new tensor with these strides, which must not make elements overlap.
struct Output {
  Value value;
  std::vector<Expr> strides;
};

/// When the call ends, tensor argument `argument` holds `value`.
struct Update {
  int argument;
  Value value;
};

struct Weight {
  DType dtype;
  std::vector<int64_t> shape, strides;
};

/// A library Call, and the values that compute its Results with Fusile's own kernels. Only one of
/// the two is compiled.
struct Alternative {
  Value call;
  std::vector<Value> own;
  int kind;  // Alternatives of one kind do the same work, and get the same choice.
  bool prefers_library;
};

struct Graph {
  std::vector<Node> nodes;
  std::vector<Argument> arguments;
  std::vector<Weight> weights;
  std::vector<sym::Definition> definitions;  // of the size symbols that no argument gives
  std::vector<Requirement> requirements;     // checked in order
  std::vector<Expr> pinned;                  // sizes that have a plan for each small value
  std::vector<Alternative> alternatives;
  std::vector<Output> outputs;
  std::vector<Update> updates;     // at most one for each argument
  std::vector<Expr> size_outputs;  // integers returned beside the tensors
  int symbol_count = 1;
  bool deterministic = false;  // colliding updates of a Scatter arrive in order, even on a GPU

  const Node& operator[](Value value) const { return nodes[static_cast<size_t>(value)]; }
  Value size() const { return static_cast<Value>(nodes.size()); }
  /// Unchecked: front ends use a Builder.
  Value add(Node node) {
    nodes.push_back(std::move(node));
    return size() - 1;
  }
};

}  // namespace fusile::ir
