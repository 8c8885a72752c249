#include "fusion/reductions.h"

#include <algorithm>
#include <numeric>

#include "ir/rewriter.h"
#include "ir/specialise.h"

namespace fusile::fusion {

using ir::Kind;

namespace {

// A chunk is summed in order, so its length bounds the rounding error.
constexpr int64_t kLongestChunk = 256;
// Narrower rows do not fill a vector.
constexpr int64_t kNarrowestRow = 16;

}  // namespace

std::optional<Value> ReductionSplitter::operator()(const ir::Node& node, const Task& task,
                                                   bool shares_rows) const {
  const Loops reduced = tasks.reduced(task), kept = tasks.kept(task);
  const Expr length = count(reduced), results = count(kept);
  const bool across = !kept.empty() && kept.back() == task.order.back();
  const bool of_whole_rows =
      across && std::equal(reduced.begin(), reduced.end(), task.order.begin());
  const int64_t longest = across ? limits.short_column : limits.short_row;
  const int64_t enough = across ? limits.enough_columns : limits.enough_rows;
  const int64_t piece = across ? longest : std::min(longest, limits.long_row_piece);
  if (node.kind == Kind::Scan) {
    const bool pays = limits.splits_scans && oracle.prefers(sym::less(longest, length)) &&
                      oracle.prefers(sym::less(2 * results, enough)) &&
                      oracle.exploits(sym::less(piece, length));
    return pays ? std::optional(scan_by_pieces(node, piece)) : std::nullopt;
  }

  if (of_whole_rows && shares_rows) return by_chunks_of_rows(node, length);
  if (oracle.prefers(sym::at_most(length, longest))) return std::nullopt;
  if (of_whole_rows && limits.columns_by_rows &&
      oracle.prefers(sym::at_most(kNarrowestRow, results))) {
    return by_chunks_of_rows(node, length);
  }
  if (oracle.prefers(sym::at_most(enough, results))) return std::nullopt;
  return by_pieces(node, task, piece);
}

Value ReductionSplitter::by_chunks_of_rows(ir::Node node, const Expr& rows) const {
  const Expr chunk = min(max(ceil_div(rows, limits.chunks), limits.shortest_chunk), kLongestChunk);
  const Expr chunks = positive(ceil_div(rows, chunk));
  ir::Node partial = node;
  partial.index = {chunk};
  partial.shape.insert(partial.shape.begin(), chunks);
  node.operands = {add(std::move(partial), true)};
  node.dims = {0};
  return add(std::move(node), false);
}

// The first step takes the fastest reduced axes that fit in a piece, and runs of the next one,
// padded to a whole number of runs.
Value ReductionSplitter::by_pieces(ir::Node node, const Task& task, int64_t piece_length) const {
  const ir::Shape shape = graph[node.operands[0]].shape;
  std::vector<int> slow = node.dims, fast;
  std::ranges::stable_sort(slow, {}, [&](int dim) {
    const Loops& loops = task.axes[dim];
    return loops.empty() ? 0 : std::ranges::find(task.order, loops.back()) - task.order.begin();
  });
  Expr inside = 1;
  while (oracle.ask(sym::at_most(inside * shape[slow.back()], piece_length))) {
    inside = inside * shape[slow.back()];
    fast.push_back(slow.back());
    slow.pop_back();
  }
  const int cut = slow.back();
  const Expr run = positive(piece_length / inside), runs = positive(ceil_div(shape[cut], run));

  const Value pieces = in_runs(node, cut, runs, run);
  ir::Node first = node;
  first.dims = fast;
  first.dims.push_back(static_cast<int>(shape.size()));
  std::ranges::sort(first.dims);
  first.shape = ir::without(graph[pieces].shape, first.dims);
  first.operands = {pieces};
  node.operands = {add(std::move(first), true)};
  node.dims.clear();
  for (const int dim : slow) {
    node.dims.push_back(
        dim - static_cast<int>(std::ranges::count_if(fast, [&](int f) { return f < dim; })));
  }
  std::ranges::sort(node.dims);
  return add(std::move(node), false);
}

// Each piece is scanned alone. The pieces' totals are scanned next, and each element is then
// combined with the total of the pieces before its own.
Value ReductionSplitter::scan_by_pieces(const ir::Node& node, int64_t piece_length) const {
  const int dim = node.dims[0];
  const Expr later_pieces = positive((node.shape[dim] - 1) / piece_length);
  const Value pieces = in_runs(node, dim, later_pieces + 1, piece_length);
  const auto scan = [&](Value operand, int along, bool as_is) {
    ir::Node step = node;
    step.shape = graph[operand].shape;
    step.operands = {operand};
    step.dims = {along};
    step.strides.clear();
    return add(std::move(step), as_is);
  };
  const auto with_extent = [&](const Expr& extent) {
    ir::Shape shape = node.shape;
    shape[dim] = extent;
    return shape;
  };
  const auto view = [&](Value of, const Expr& extent, const Expr& piece,
                        const std::optional<Expr>& within = {}) {
    ir::Node part{Kind::View, node.dtype, with_extent(extent), {of}};
    part.index = ir::identity_index(part.shape);
    part.index[dim] = piece;
    if (within) part.index.push_back(*within);
    return add(std::move(part), true);
  };

  const Expr position = ir::axis(dim), piece = position / piece_length;
  const Value local = scan(pieces, node.rank(), true);
  const bool is_alone = later_pieces == 1;
  const Value totals = view(local, later_pieces, is_alone ? 0 : position, Expr(piece_length - 1));
  ir::Node before{Kind::Concat, node.dtype, with_extent(later_pieces + 1)};
  before.operands = {identities(node, with_extent(1)),
                     is_alone ? totals : scan(totals, dim, false)};
  before.dims = {dim};

  ir::Node whole{Kind::Map, node.dtype, node.shape};
  whole.operands = {view(add(std::move(before), true), node.shape[dim], piece),
                    view(local, node.shape[dim], piece, position - piece * piece_length)};
  whole.op = node.op;
  whole.origin = node.origin;
  return add(std::move(whole), true);
}

/// A tensor of the value that changes nothing in the node's result.
Value ReductionSplitter::identities(const ir::Node& node, ir::Shape shape) const {
  const Value one = add({.dtype = node.dtype, .literal = ir::identity(*node.op, node.dtype)}, true);
  return add({Kind::View, node.dtype, std::move(shape), {one}}, true);
}

/// The node's operand, padded along `dim` to a whole number of runs. The position within a run is
/// a new last axis, so that the others keep their numbers.
Value ReductionSplitter::in_runs(const ir::Node& node, int dim, const Expr& runs,
                                 const Expr& run) const {
  Value source = node.operands[0];
  const ir::Shape shape = graph[source].shape;
  if (!oracle.ask(sym::equal(shape[dim] % run, 0))) {
    ir::Node padded{Kind::Concat, node.dtype, shape};
    padded.shape[dim] = runs * run;
    ir::Shape padding = shape;
    padding[dim] = runs * run - shape[dim];
    padded.operands = {source, identities(node, std::move(padding))};
    padded.dims = {dim};
    source = add(std::move(padded), true);
  }

  ir::Node pieces{Kind::View, node.dtype, shape, {source}};
  pieces.shape[dim] = runs;
  pieces.shape.push_back(run);
  pieces.index = ir::identity_index(pieces.shape);
  pieces.index[dim] = pieces.index[dim] * run + pieces.index.back();
  pieces.index.pop_back();
  return add(std::move(pieces), true);
}

/// A size that the host works out, of which the prover need only know that it is not 0.
Expr ReductionSplitter::positive(const Expr& size) const {
  Expr named = size.is_constant() ? size : oracle.define(size);
  oracle.imply(sym::less(0, named));
  return named;
}

}  // namespace fusile::fusion
