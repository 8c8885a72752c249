#include "fusion/long_rows.h"

#include <algorithm>
#include <cmath>

#include "fusion/reduced_results.h"
#include "ir/layout.h"
#include "ir/rewriter.h"
#include "ir/specialise.h"

namespace fusile::fusion {
namespace {

using ir::DType;
using ir::Kind;
using ir::Node;
using ir::Op;
using ir::Value;
using sym::Expr;

/// A contraction's result, cut into pieces. Its axes are the piece, the result's other axes, and
/// the position in the piece. The last piece is shifted back to end where the row does, so that
/// every piece is a whole tile of the operands. Sums mask out the elements that this repeats.
class Pieces {
 public:
  Pieces(const ir::Graph& source, const ReducedResult& result, ir::Rewriter& to,
         const Limits& limits, sym::Oracle& oracle)
      : source_(source), result_(result), to_(to) {
    const Expr length = source[result.value].shape[result.cut];
    Expr count = 1;
    run_ = length;
    if (!result.is_whole && !oracle.ask(sym::at_most(length, limits.held_row))) {
      run_ = limits.row_piece;
      count = ceil_div(length, run_);
      if (!count.is_constant()) count = oracle.define(count);
      oracle.imply(sym::less(1, count));
    }
    partial_shape_ = ir::without(source[result.value].shape, {result.cut});
    partial_shape_.insert(partial_shape_.begin(), count);
    shape_ = partial_shape_;
    shape_.push_back(run_);

    const Expr first = ir::identity_index(shape_)[0] * run_;
    start_ = count * run_ == length ? first : min(first, length - run_);
    repeated_ = first - start_;
  }

  Value replace(const Node& node, const Sink& sink) {
    switch (sink.kind) {
      case Sink::Kind::Exponential:
        return sum_of_exponentials(node, sink);
      case Sink::Kind::Squares:
        return sum_of_squares(node, sink);
      case Sink::Kind::Differences:
        return sum_of_differences(node, sink);
      case Sink::Kind::Position:
        return position(node, sink);
      case Sink::Kind::Gather:
        return gather(node, sink.x);
      default:
        return combine(node, reduce(*node.op, in_pieces(sink.x)));
    }
  }

 private:
  int last() const { return static_cast<int>(shape_.size()) - 1; }
  Value constant_like(Value model, double number) {
    return to_.fill(to_[model].shape, ir::Literal::of(to_[model].dtype, number));
  }

  /// Views a value that has the result's shape as `shape`, at position `along` of the cut axis.
  Value view(Value value, const ir::Shape& shape, const Expr& along) {
    std::vector<Expr> index = ir::identity_index(partial_shape_);
    index.erase(index.begin());
    index.insert(index.begin() + result_.cut, along);
    return to_.view(to_.moved(value), shape, std::move(index));
  }

  Value in_pieces(Value value) {
    if (const auto found = in_pieces_.find(value); found != in_pieces_.end()) return found->second;
    Node node = source_[value];
    node.shape = shape_;
    if (result_.maps.contains(value)) {
      for (Value& operand : node.operands) operand = in_pieces(operand);
      return in_pieces_[value] = to_.add(std::move(node));
    }
    const Value seen = view(value, shape_, start_ + ir::axis(last()));
    if (value != result_.value) return seen;
    return in_pieces_[value] = to_.add({.kind = Kind::Copy,
                                        .dtype = node.dtype,
                                        .shape = shape_,
                                        .operands = {seen},
                                        .strides = ir::dense_strides(shape_),
                                        .origin = node.origin});
  }

  /// Broadcasts one value per piece to all of the piece's elements.
  Value spread(Value partial) {
    return to_.view(partial, shape_, ir::identity_index(partial_shape_));
  }

  Value reduce(Op combiner, Value terms) {
    if (repeated_ != 0 && (combiner == Op::Add || combiner == Op::Mul)) {
      const Value is_new =
          to_.map(Op::Le, {to_.index(shape_, repeated_), to_.index(shape_, ir::axis(last()))});
      const Value nothing = to_.fill(shape_, ir::identity(combiner, to_[terms].dtype));
      terms = to_.map(Op::Where, {is_new, terms, nothing});
    }
    return to_.reduce(combiner, terms, {last()});
  }

  /// The second step of a reduction.
  Value combine(const Node& reduce, Value partial) {
    std::vector<int> dims{0};
    for (const int dim : reduce.dims) {
      if (dim != result_.cut) dims.push_back(dim < result_.cut ? dim + 1 : dim);
    }
    return to_.reduce(*reduce.op, partial, std::move(dims));
  }

  /// `x` minus a per-piece value. A value that is not finite counts as 0, since subtracting an
  /// infinity would give NaNs that the uncut row does not.
  Value less(Value x, Value own) {
    const Value is_finite =
        to_.map(Op::Lt, {to_.map(Op::Abs, {own}), constant_like(own, HUGE_VAL)});
    const Value shift = to_.map(Op::Where, {is_finite, own, constant_like(own, 0)});
    return to_.map(Op::Sub, {x, spread(shift)});
  }

  Value sum_of_exponentials(const Node& node, const Sink& sink) {
    const Value x = in_pieces(sink.x), most = reduce(Op::Max, x);
    Value sum = reduce(Op::Add, to_.map(Op::Exp, {less(x, most)}));
    // If the maximum is among the repeated elements, the sum may underflow and its factor overflow.
    // The floor is harmless: the piece that owns that maximum adds 2^100 times as much.
    constexpr double kLeastSum = 0x1p-100;
    if (repeated_ != 0) sum = to_.map(Op::Max, {sum, constant_like(sum, kLeastSum)});
    const Value excess = to_.map(Op::Sub, {most, view(sink.r, partial_shape_, 0)});
    return combine(node, to_.map(Op::Mul, {to_.map(Op::Exp, {excess}), sum}));
  }

  Value sum_of_differences(const Node& node, const Sink& sink) {
    const Value x = in_pieces(sink.x), most = reduce(Op::Max, x);
    std::vector<Value> taken;
    for (Value v = sink.payload; v != sink.x; v = source_[v].operands[0])
      taken.insert(taken.begin(), source_[v].operands[1]);
    Value excess = most;
    for (const Value r : taken) excess = to_.map(Op::Sub, {excess, view(r, partial_shape_, 0)});
    const Value sum = reduce(Op::Add, less(x, most));
    return combine(node, to_.map(Op::Fma, {count(node.dtype), excess, sum}));
  }

  Value count(DType dtype) { return to_.cast(to_.index(partial_shape_, run_ - repeated_), dtype); }

  // The deviations from a rounded mean do not quite add up to 0, so their sum is kept as well.
  Value sum_of_squares(const Node& node, const Sink& sink) {
    const Value x = in_pieces(sink.x);
    const Value n = count(node.dtype);
    const Value mean = to_.map(Op::Div, {reduce(Op::Add, x), n}), deviation = less(x, mean);
    const Value squares = reduce(Op::Add, to_.map(Op::Mul, {deviation, deviation}));
    const Value drift = reduce(Op::Add, deviation);
    const Value shift = to_.map(Op::Sub, {mean, view(sink.r, partial_shape_, 0)});
    const Value factor = to_.map(Op::Fma, {n, shift, to_.map(Op::Add, {drift, drift})});
    return combine(node, to_.map(Op::Fma, {shift, factor, squares}));
  }

  Value position(const Node& node, const Sink& sink) {
    const auto where_extreme = [&](Value x, Value extreme, Value payload) {
      Value test = to_.map(Op::Eq, {x, extreme});
      if (source_[sink.test].op == Op::BitOr)
        test = to_.map(Op::BitOr, {test, to_.map(Op::Ne, {x, x})});
      const Value nothing = to_.fill(to_[x].shape, ir::identity(Op::Min, node.dtype));
      return to_.map(Op::Where, {test, payload, nothing});
    };
    const Value x = in_pieces(sink.x), own = reduce(sink.extreme, x);
    const Value first = reduce(Op::Min, where_extreme(x, spread(own), in_pieces(sink.payload)));
    return combine(node, where_extreme(own, view(sink.r, partial_shape_, 0), first));
  }

  /// Moves the gather ahead of the elementwise ops, so that it depends on no other reduction.
  Value gather(const Node& node, Value value) {
    const std::pair key(node.operands[1], value);
    if (const auto found = gathered_.find(key); found != gathered_.end()) return found->second;
    if (value == result_.value) return gathered_[key] = select(node);
    Node made = result_.maps.contains(value) ? source_[value] : node;
    made.shape = node.shape;
    made.dtype = source_[value].dtype;
    if (made.kind == Kind::Map) {
      for (Value& operand : made.operands) operand = gather(node, operand);
    } else {
      made.operands[0] = to_.moved(value);
    }
    return gathered_[key] = to_.add(std::move(made));
  }

  /// A gather from the result, as the maximum of a row in which all else is masked.
  Value select(const Node& node) {
    Node checked = node;
    checked.dtype = DType::I64;
    checked.operands[0] = to_.index({source_[result_.value].shape[result_.cut]}, ir::axis(0));
    checked.index = {ir::indirect(0)};
    // The gather has the same axes as the rows, except for axes of extent 1.
    std::vector<Expr> into_gather(node.rank()), into_rows = ir::without(node.index, {result_.cut});
    for (int dim = 0; dim < into_rows.size(); ++dim) {
      if (partial_shape_[dim + 1] == 1) {
        into_rows[dim] = 0;
      } else {
        into_gather[into_rows[dim].symbol().value().id] = ir::axis(dim + 1);
      }
    }
    const Value wanted = to_.cast(to_.view(to_.add(checked), shape_, into_gather), DType::I32);
    const Value place = to_.cast(to_.index(shape_, start_ + ir::axis(last())), DType::I32);
    const DType type = source_[result_.value].dtype;
    const Value x = to_.cast(in_pieces(result_.value), ir::arithmetic_type(type));
    const Value masked =
        to_.map(Op::Where, {to_.map(Op::Eq, {place, wanted}), x, constant_like(x, -HUGE_VAL)});
    const Value rows = to_.reduce(Op::Max, reduce(Op::Max, masked), {0});
    return to_.view(to_.cast(rows, type), node.shape, into_rows);
  }

  const ir::Graph& source_;
  const ReducedResult& result_;
  ir::Rewriter& to_;
  ir::Shape shape_, partial_shape_;
  Expr run_, start_;
  Expr repeated_;  // how many elements at the start of a piece overlap the previous piece
  std::map<Value, Value> in_pieces_;
  std::map<std::pair<Value, Value>, Value> gathered_;  // by index tensor and source
};

}  // namespace

ir::Graph reduce_in_pieces(ir::Graph graph, const Limits& limits, sym::Oracle& oracle) {
  const std::vector<ReducedResult> results = find_reduced_results(graph, limits, oracle);
  if (results.empty()) return graph;
  ir::Rewriter to(oracle);
  std::map<Value, std::pair<size_t, const Sink*>> sinks;
  std::vector<Pieces> pieces;
  for (const ReducedResult& result : results) {
    for (const auto& [value, sink] : result.sinks) sinks[value] = {pieces.size(), &sink};
    pieces.emplace_back(graph, result, to, limits, oracle);
  }
  return to.run(graph, [&](Value value, Node node) {
    const auto found = sinks.find(value);
    if (found == sinks.end()) return to.add(std::move(node));
    return pieces[found->second.first].replace(node, *found->second.second);
  });
}

}  // namespace fusile::fusion
