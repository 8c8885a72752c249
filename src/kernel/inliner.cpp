#include "kernel/inliner.h"

#include <algorithm>
#include <utility>

#include "fusion/contractions.h"
#include "ir/layout.h"
#include "ir/specialise.h"
#include "support/error.h"
#include "sym/simplify.h"

namespace fusile::kernel {

using ir::Value;
using Kind = Instr::Kind;

namespace {

/// Depths are numbered downwards from here, clear of the loops of tasks and of chunks.
constexpr int kFirstDepth = -2;

bool is_inside(std::span<const Expr> index, const ir::Node& node, const sym::Facts& facts) {
  return std::ranges::equal(index, node.shape, [&](const Expr& at, const Expr& extent) {
    return facts.proves_within(at, extent);
  });
}

}  // namespace

Inliner::Inliner(const fusion::Fused& fused, const fusion::Group& group, Kernel& kernel,
                 sym::Facts& facts)
    : fused_(fused),
      graph_(fused.materialised.graph),
      group_(group),
      kernel_(kernel),
      facts_(facts),
      builder_(kernel.body) {}

Id Inliner::element(Value value, const Index& index, const Branch& branch) {
  for (auto [it, end] = known_.equal_range(value); it != end; ++it) {
    if (it->second.index == index && it->second.when == branch.when) return it->second.id;
  }
  const Id id = compute(value, index, branch);
  known_.emplace(value, Known{index, branch.when, id});
  visited_.insert(value);
  return id;
}

Id Inliner::compute(Value value, const Index& index, const Branch& branch) {
  const ir::Node& node = graph_[value];
  switch (node.kind) {
    case ir::Kind::Constant:
      return builder_.constant(node.literal);
    case ir::Kind::Scalar: {
      auto found = std::ranges::find(kernel_.scalars, node.slot);
      if (found == kernel_.scalars.end()) found = kernel_.scalars.insert(found, node.slot);
      const auto slot = static_cast<int>(found - kernel_.scalars.begin());
      return builder_.add({.kind = Kind::Scalar, .dtype = node.dtype, .slot = slot}, facts_);
    }
    case ir::Kind::Index: {
      const Expr position = ir::index_at(node, index, branch.facts)[0];
      return builder_.add({.kind = Kind::Index, .dtype = node.dtype, .index = position}, facts_);
    }
    case ir::Kind::Map:
      return map(node, index, branch);
    case ir::Kind::Check:
      return builder_.add({.kind = Kind::NonZero,
                           .dtype = node.dtype,
                           .args = {element(node.operands[0], index, branch)},
                           .when = branch.when,
                           .context = node.context},
                          facts_);
    case ir::Kind::View:
      return element(node.operands[0], source_index(node, 1, index, branch), branch);
    case ir::Kind::Concat:
      return concat(node, index, branch);
    case ir::Kind::Contract:
      ensure(branch.when.empty(), "a contraction is stored before it is concatenated");
      return contract(node, index);
    case ir::Kind::Fold:
      return fold(node, index);
    default:
      return stored(value, index, branch);
  }
}

// Grouping guarantees that a value computed in this kernel is read only at its own task's position.
Id Inliner::stored(Value value, const Index& index, const Branch& branch) {
  const ir::Node& node = graph_[value];
  const fusion::Task* task = group_.find(value);
  if (task == nullptr) {
    const Expr offset = sym::simplify(ir::offset_of(index, node.strides), branch.facts);
    return builder_.add({.kind = Kind::Load,
                         .dtype = node.dtype,
                         .slot = buffer(value),
                         .index = offset,
                         .when = branch.when},
                        facts_);
  }
  if (node.kind == ir::Kind::Copy) {
    // If the index is in range even outside the branch, drop the branch's conditions, so that this
    // shares the instructions of the value's own task.
    return is_inside(index, node, facts_) ? element(node.operands[0], index)
                                          : element(node.operands[0], index, branch);
  }
  if (node.kind == ir::Kind::Scan)
    return builder_.add({Kind::Running, node.dtype, *node.op, {element(node.operands[0], index)}},
                        facts_);
  ensure(node.kind == ir::Kind::Reduce, "no task of a kernel reads its scatter");
  const auto slot = static_cast<int>(task - group_.tasks.data());
  return builder_.add({.kind = Kind::Row, .dtype = node.dtype, .slot = slot}, facts_);
}

Id Inliner::map(const ir::Node& node, const Index& index, const Branch& branch) {
  std::vector<Id> args;
  for (const Value operand : node.operands) args.push_back(element(operand, index, branch));
  if ((node.op == Op::Div || node.op == Op::Rem) && ir::is_integer(node.dtype)) {
    args[1] = builder_.add({.kind = Kind::NonZero,
                            .dtype = node.dtype,
                            .op = Op::Div,
                            .args = {args[1]},
                            .when = branch.when,
                            .context = node.context},
                           facts_);
  }
  if (node.op != Op::Where) return builder_.apply(*node.op, node.dtype, std::move(args));
  // The ranges of the loops may decide a condition on loop variables.
  if (builder_[args[0]].kind == Kind::Test) args[0] = builder_.add(builder_[args[0]], facts_);
  return builder_.apply(Op::Where, node.dtype, std::move(args));
}

Id Inliner::concat(const ir::Node& node, const Index& index, const Branch& branch) {
  const int dim = node.dims[0];
  std::vector<std::pair<sym::Cond, Id>> pieces;  // each with the test `index < its end`
  Index at = index;
  for (const Value piece : node.operands) {
    const Expr& extent = graph_[piece].shape[dim];
    const sym::Cond started{at[dim]}, not_ended = sym::less(at[dim], extent);
    sym::Facts facts(&branch.facts);
    Branch inside{branch.when, facts};
    bool is_reached = true;
    for (const sym::Cond& cond : {started, not_ended}) {
      const std::optional<bool> holds = facts.decide(cond);
      is_reached = is_reached && holds != false;
      if (holds) continue;
      inside.when.push_back(cond);
      facts.assume(cond);
    }
    if (is_reached) pieces.emplace_back(not_ended, element(piece, at, inside));
    at[dim] = at[dim] - extent;
  }
  if (pieces.empty()) return builder_.constant({node.dtype, 0});
  Id result = pieces.back().second;
  for (size_t i = pieces.size() - 1; i-- > 0;) {
    const Id test = builder_.add({.kind = Kind::Test, .when = {pieces[i].first}}, facts_);
    result = builder_.apply(Op::Where, node.dtype, {test, pieces[i].second, result});
  }
  return result;
}

// Contractions of one length share a depth, and so share the operands that they have in common.
int Inliner::depth_for(const ir::Node& contract) {
  const Expr extent = fusion::depth_of(graph_, contract);
  int slot = 0;
  for (const Depth& depth : kernel_.depths) {
    if (depth.axis.extent == extent && depth.tf32 == contract.tf32 &&
        nested_depths_.contains(slot) == enclosing_depth_.has_value()) {
      return slot;
    }
    ++slot;
  }
  const sym::Symbol var{sym::Symbol::Kind::Loop, kFirstDepth - slot};
  kernel_.depths.push_back({{var, extent}, contract.tf32});
  facts_.bound(var, extent);
  if (enclosing_depth_) nested_depths_.insert(slot);
  return slot;
}

std::pair<Inliner::Index, Expr> Inliner::along_depth(const ir::Node& node, const Index& index,
                                                     const Axis& depth) {
  const ir::Shape& visited = graph_[node.operands[0]].shape;
  Index along(node.dims.size());
  Expr inside = 1, terms = depth.extent;
  for (size_t i = along.size(); i-- > 1; inside = inside * visited[node.dims[i]])
    along[i] = sym::simplify(depth.var / inside % visited[node.dims[i]], facts_);
  along[0] = sym::simplify(depth.var / inside, facts_);
  if (!node.index.empty())
    terms = min(terms, (visited[node.dims[0]] - index[0] * node.index[0]) * inside);
  return {along, terms};
}

// A fold uses the depth of the kernel's outermost contraction, even when it is reached from inside
// that contraction's operand.
Id Inliner::fold(const ir::Node& node, const Index& index) {
  const std::optional<sym::Symbol> outside = std::exchange(enclosing_depth_, std::nullopt);
  const int slot = depth_for(node);
  const Axis depth = kernel_.depths[slot].axis;
  const auto [along, terms] = along_depth(node, index, depth);
  enclosing_depth_ = depth.var;
  const Id term = element(node.operands[0], fusion::operand_index(graph_, node, 0, index, along));
  enclosing_depth_ = outside;
  return builder_.add({.kind = Kind::Fold,
                       .dtype = node.dtype,
                       .op = *node.op,
                       .args = {term},
                       .slot = slot,
                       .index = terms},
                      facts_);
}

Id Inliner::contract(const ir::Node& node, const Index& index) {
  const int slot = depth_for(node);
  const Axis depth = kernel_.depths[slot].axis;
  const auto [along, terms] = along_depth(node, index, depth);
  const sym::Symbol fastest = enclosing_depth_.value_or(group_.tasks[0].order.back().var);
  const std::optional<sym::Symbol> outside = std::exchange(enclosing_depth_, depth.var);
  std::vector<Id> args;
  for (const int i : {0, 1})
    args.push_back(element(node.operands[i], fusion::operand_index(graph_, node, i, index, along)));
  enclosing_depth_ = outside;

  // The kernel's columns are the side with the fastest loop, so swap the operands if that is a row.
  const std::vector<fusion::Role> roles = fusion::roles_of(graph_, node);
  for (size_t dim = 0; dim < roles.size(); ++dim) {
    if (roles[dim] != fusion::Role::Row || !index[dim].uses(fastest)) continue;
    std::swap(args[0], args[1]);
    break;
  }
  return builder_.add(
      {.kind = Kind::Contract, .dtype = node.dtype, .args = args, .slot = slot, .index = terms},
      facts_);
}

Id Inliner::operand(Value value, const Index& index) {
  enclosing_depth_ = kernel_.depths.at(0).axis.var;
  const Id id = element(value, index);
  enclosing_depth_.reset();
  return id;
}

Inliner::Index Inliner::destination(Value scatter, const Index& index) {
  return source_index(graph_[scatter], 2, index, {{}, facts_});
}

Inliner::Index Inliner::source_index(const ir::Node& node, size_t first_tensor, const Index& index,
                                     const Branch& branch) {
  std::vector<Expr> tensors;
  for (size_t i = first_tensor; i < node.operands.size(); ++i) {
    const Expr entry = ir::indirect(static_cast<int>(tensors.size()));
    const auto dim = std::ranges::find(node.index, entry) - node.index.begin();
    ensure(dim < node.index.size(), "an index tensor is a whole entry of its node's index");
    const Expr& extent = graph_[node.operands[0]].shape[dim];
    const Id position = element(node.operands[i], index, branch);
    const std::optional<Expr> known = builder_.as_index(position);
    if (known && branch.facts.proves_within(*known, extent)) {
      tensors.push_back(*known);
      continue;
    }
    const Id bound = builder_.add({.kind = Kind::Bound,
                                   .dtype = DType::I64,
                                   .args = {position},
                                   .slot = node.wraps ? 1 : 0,
                                   .index = extent,
                                   .when = branch.when,
                                   .context = node.context},
                                  facts_);
    tensors.push_back(builder_.as_index(bound).value_or(symbol_of(bound)));
  }
  return ir::index_at(node, index, branch.facts, tensors);
}

int Inliner::buffer(Value value) {
  const Value owner = fused_.owner[value];
  const auto found = std::ranges::find(kernel_.buffers, owner, &Buffer::id);
  if (found != kernel_.buffers.end()) return static_cast<int>(found - kernel_.buffers.begin());
  const ir::Node& node = graph_[owner];
  Buffer& added = kernel_.buffers.emplace_back(Buffer{owner, node.dtype});
  added.is_frozen = node.frozen && !fusion::is_frozen(graph_, group_);
  if (node.kind == ir::Kind::Input) added.misalignment = graph_.arguments[node.slot].misalignment();
  for (int dim = 0; dim < node.rank(); ++dim) {
    const Expr& stride = node.strides[dim];
    added.reach = added.reach +
                  (node.shape[dim] - 1) * (facts_.proves({stride}) ? stride : max(stride, -stride));
  }
  return static_cast<int>(kernel_.buffers.size()) - 1;
}

}  // namespace fusile::kernel
