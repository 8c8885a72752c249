#include "fusion/flat_operand.h"

#include <algorithm>

#include "fusion/contractions.h"
#include "ir/layout.h"
#include "ir/specialise.h"
#include "sym/simplify.h"

namespace fusile::fusion {
namespace {

using ir::Kind;
using ir::Node;

/// This keeps the pass linear in the graph, and the expression within a kernel's size.
constexpr size_t kMostNodes = 200;

bool uses(const std::vector<Expr>& index, int axis) {
  return std::ranges::any_of(index, [&](const Expr& entry) { return entry.uses(ir::axis(axis)); });
}

}  // namespace

FlatOperand::FlatOperand(const ir::Graph& source, const Node& contract, int which, ir::Rewriter& to,
                         const sym::Oracle& oracle)
    : source_(source),
      to_(to),
      shape_(source[contract.operands[which]].shape),
      other_shape_(source[contract.operands[1 - which]].shape),
      depth_(contract.dims[0]),
      facts_(ir::axis_facts(shape_, oracle.facts())) {
  const auto has = [&](Kind kind, ir::Op op) {
    return std::ranges::any_of(follows_, [&](const auto& entry) {
      return entry.second && source[entry.first].kind == kind && source[entry.first].op == op;
    });
  };
  const Value operand = contract.operands[which];
  if (follows_contraction(operand) && has(Kind::Map, ir::Op::Exp) && has(Kind::Reduce, ir::Op::Max))
    value = at(operand, ir::identity_index(shape_));
  if (known_.size() > 2 * kMostNodes) value.reset();
}

void FlatOperand::add_other_reductions(const ir::Users& users) {
  for (const Value v : std::set(scores))
    add_reductions_of(v, std::vector(known_.find(v)->second.first), users);
}

void FlatOperand::add_reductions_of(Value v, const std::vector<Expr>& index,
                                    const ir::Users& users) {
  for (const Value user : users[v]) {
    if (user == ir::kOutside || known_.contains(user)) continue;
    const Node& node = source_[user];
    if (node.kind == Kind::Map && node.operands.size() == 1) add_reductions_of(user, index, users);
    if (node.kind == Kind::Reduce && node.dims.size() == 1 &&
        index[node.dims[0]] == ir::axis(depth_)) {
      at(user, ir::without(index, node.dims));
    }
  }
}

Value FlatOperand::moved(Value v) {
  if (to_.moved(v) >= 0) return to_.moved(v);
  Node node = source_[v];
  for (Value& operand : node.operands) operand = moved(operand);
  to_.remap(v, to_.add(std::move(node)));
  return to_.moved(v);
}

bool FlatOperand::follows_contraction(Value v) {
  if (const auto found = follows_.find(v); found != follows_.end()) return found->second;
  const Node& node = source_[v];
  const bool is_transparent =
      node.kind == Kind::Map || node.kind == Kind::Reduce || ir::is_plain_view(node);
  bool follows = follows_[v] = node.kind == Kind::Contract;
  if (!is_transparent || follows_.size() > kMostNodes) return follows;
  for (const Value operand : node.operands) follows = follows_contraction(operand) || follows;
  return follows_[v] = follows;
}

Value FlatOperand::at(Value v, const std::vector<Expr>& index) {
  for (auto [it, end] = known_.equal_range(v); it != end; ++it) {
    if (it->second.first == index) return it->second.second;
  }
  const bool is_open = follows_contraction(v) && known_.size() <= 2 * kMostNodes;
  const std::optional<Value> inner = is_open ? look_through(v, index) : std::nullopt;
  if (inner) {
    inner_.insert(*inner);
    (uses(index, depth_) ? scores : summaries).insert(v);
  }
  const Value made = inner ? *inner : to_.view(moved(v), shape_, index);
  known_.emplace(v, std::pair(index, made));
  return made;
}

std::optional<Value> FlatOperand::look_through(Value v, const std::vector<Expr>& index) {
  Node node = source_[v];
  if (node.kind == Kind::Contract) return nested(v, index);
  if (node.kind == Kind::Reduce) return reduction(v, index);
  if (node.kind == Kind::View) {
    const Value seen = at(node.operands[0], ir::index_at(node, index, facts_));
    return inner_.contains(seen) ? std::optional(seen) : std::nullopt;
  }
  for (Value& operand : node.operands) operand = at(operand, index);
  if (std::ranges::none_of(node.operands, [&](Value o) { return inner_.contains(o); })) return {};
  node.shape = shape_;
  node.streamed = true;
  return to_.add(std::move(node));
}

std::optional<Value> FlatOperand::reduction(Value v, const std::vector<Expr>& index) {
  const Node& node = source_[v];
  if (node.dims.size() != 1 || uses(index, depth_) ||
      source_[node.operands[0]].shape[node.dims[0]] != shape_[depth_]) {
    return std::nullopt;
  }
  std::vector<Expr> along = index;
  along.insert(along.begin() + node.dims[0], ir::axis(depth_));
  const Value terms = at(node.operands[0], along);
  if (!inner_.contains(terms)) return std::nullopt;

  const Expr place = sym::simplify(ir::offset_of(index, ir::dense_strides(node.shape)), facts_);
  const Expr line = ir::offset_of(ir::without(ir::identity_index(shape_), {depth_}),
                                  ir::dense_strides(ir::without(shape_, {depth_})));
  const bool is_whole = sym::product(node.shape) * shape_[depth_] == sym::product(shape_);
  const Value view = to_.view(moved(v), shape_, index);
  reductions[view] = {v, terms, place == line && is_whole};
  return view;
}

// Fails unless a tile of the operand is a tile of the nested contraction `v`.
std::optional<Value> FlatOperand::nested(Value v, const std::vector<Expr>& index) {
  Node node = to_[to_.moved(v)];
  if (node.kind != Kind::Contract || node.streamed) return std::nullopt;
  const std::vector<Role> roles = roles_of(to_.graph(), node);
  std::set<Role> of_depth, of_side;
  for (int axis = 0; axis < shape_.size(); ++axis) {
    if (shape_[axis] == 1) continue;
    if (!uses(index, axis)) return std::nullopt;
    for (size_t dim = 0; dim < roles.size(); ++dim) {
      if (index[dim].uses(ir::axis(axis)) && (axis == depth_ || other_shape_[axis] == 1))
        (axis == depth_ ? of_depth : of_side).insert(roles[dim]);
    }
  }
  if (of_depth.size() != 1 || of_side.size() > 1 || of_depth == of_side ||
      of_depth.contains(Role::Batch) || of_side.contains(Role::Batch)) {
    return std::nullopt;
  }
  node.streamed = true;
  const Value sums = to_.add(node);
  return to_.add({.kind = Kind::View,
                  .dtype = node.dtype,
                  .shape = shape_,
                  .operands = {sums},
                  .index = index,
                  .streamed = true,
                  .origin = node.origin});
}

}  // namespace fusile::fusion
