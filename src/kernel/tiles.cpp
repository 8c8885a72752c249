#include "kernel/tiles.h"

#include <algorithm>

#include "kernel/analysis.h"

namespace fusile::kernel {
namespace {

using Kind = Instr::Kind;

/// A side of fewer points than this fills tiles too poorly to be worth reading in place.
constexpr int64_t kShortestSide = 32;
/// Loads with a stride up to this, as in a strided convolution, still use whole vectors.
constexpr int64_t kLongestStep = 4;

class Finder {
 public:
  Finder(Kernel& kernel, sym::Oracle& oracle, bool gathers_matrices)
      : kernel_(kernel),
        builder_(kernel.body),
        oracle_(oracle),
        dependence_(kernel),
        gathers_matrices_(gathers_matrices) {}

  std::optional<Tiles> run() {
    std::vector<Effect> effects = all_effects(kernel_);
    effects.resize(effects.size() - kernel_.cross_sums.size());
    std::vector<Id> sums = needed_outside_depths(kernel_.body, effects);
    std::erase_if(sums, [&](Id id) { return !is_contraction(id); });
    if (sums.empty()) return std::nullopt;
    Tiles tiles;
    for (const Stage& stage : kernel_.stages) {
      if (tiles.columns.empty()) tiles.columns = stage.axes;
    }
    tiles.holds_rows = !tiles.columns.empty();
    for (const Axis& axis : kernel_.outer) {
      const bool is_column = axis.role == Role::Column && !tiles.holds_rows;
      (axis.role == Role::Row ? tiles.rows
       : is_column            ? tiles.columns
                              : tiles.batch)
          .push_back(axis);
    }
    order_as_read(tiles.rows, kernel_.body[sums[0]].args[0]);
    for (const Id sum : sums) {
      keep_in_place(tiles.rows, tiles.batch, kernel_.body[sum], 0);
      if (!tiles.holds_rows && kernel_.cross_sums.empty())
        keep_in_place(tiles.columns, tiles.batch, kernel_.body[sum], 1);
    }
    for (const Id sum : sums) {
      keep_bounds(tiles.rows, tiles.batch, sum, 0);
      if (!tiles.holds_rows) keep_bounds(tiles.columns, tiles.batch, sum, 1);
    }
    for (const Id sum : sums)
      tiles.contractions.push_back(describe(sum, tiles.rows, tiles.columns));
    if (!kernel_.cross_sums.empty()) add_cross_sums(tiles.contractions[0], tiles.rows);
    if (peak_in(tiles.contractions[0].b.value)) transpose(tiles);
    return tiles;
  }

 private:
  bool is_contraction(Id id) const { return kernel_.body[id].kind == Kind::Contract; }

  sym::Symbol last_of(const Side& side) const {
    return side.empty() ? sym::Symbol{sym::Symbol::Kind::Loop, kernel_.loop_count}
                        : side.back().var;
  }

  /// The Fold (the running maximum) that an operand depends on, if any.
  std::optional<Id> peak_in(Id operand) const {
    for (const Id id : needed(kernel_.body, operand)) {
      if (kernel_.body[id].kind == Kind::Fold) return id;
    }
    return std::nullopt;
  }

  std::vector<Id> folds_along(int depth) const {
    std::vector<Id> folds = needed(kernel_.body, all_effects(kernel_));
    std::optional<Id> peak;
    for (const Id id : folds) {
      if (!is_contraction(id) || kernel_.body[id].slot != depth) continue;
      for (const Id operand : kernel_.body[id].args) peak = peak ? peak : peak_in(operand);
    }
    std::erase_if(folds, [&](Id id) { return kernel_.body[id].kind != Kind::Fold || !peak; });
    std::ranges::stable_partition(folds, [&](Id id) { return id == peak; });
    return folds;
  }

  /// The contractions nested in an operand, or in the folds along the same depth.
  std::vector<Id> contractions_in(Id operand) const {
    std::vector<Effect> uses{{.value = operand}};
    if (const std::optional<Id> peak = peak_in(operand)) {
      for (const Id fold : folds_along(kernel_.body[*peak].slot)) uses.push_back({.value = fold});
    }
    std::vector<Id> ids = needed(kernel_.body, uses, [&](Id id) { return is_contraction(id); });
    std::erase_if(ids, [&](Id id) { return !is_contraction(id); });
    return ids;
  }

  /// Where one of these is false, an operand adds nothing to any sum along its depth.
  std::vector<Id> conditions_around(Id operand) {
    if (contractions_in(operand).empty()) return {};
    const std::optional<Id> peak = peak_in(operand);
    if (!peak) return conditions_of(builder_, operand, Masked::Zero);
    for (const Id fold : folds_along(kernel_.body[*peak].slot)) {
      if (fold != peak && peak_in(kernel_.body[fold].args[0]) != peak) return {};
    }
    return conditions_of(builder_, kernel_.body[*peak].args[0], Masked::MinusInfinity);
  }

  /// The stride of `value` along `axis`, if it is a load whose stride is launch-invariant.
  std::optional<Expr> stride(Id value, const Axis& axis) const {
    const Instr& load = kernel_.body[value];
    if (load.kind != Kind::Load || !load.when.empty()) return {};
    const auto moves = [&](Id index) {
      return !gathers_matrices_ || dependence_.on(index, axis.var);
    };
    if (std::ranges::any_of(operands(load), moves)) return {};
    const std::optional<Expr> found = sym::stride_of(load.index, axis.var);
    return found && !found->varies() ? found : std::nullopt;
  }

  std::optional<Matrix> as_matrix(Id value, std::span<const Axis> side, const Axis& depth) const {
    const std::optional<Expr> down = stride(value, depth);
    const std::optional<Expr> across = side.empty() ? 0 : stride(value, side.back());
    if (!down || !across) return std::nullopt;
    const Instr& load = kernel_.body[value];
    const Expr start = load.index - *across * flat_index(side) - *down * depth.var;
    if (std::ranges::any_of(side,
                            [&](const Axis& axis) { return dependence_.on(start, axis.var); }))
      return {};
    return Matrix{load.slot, start, *across, *down, operands(load)};
  }

  /// Sorts the rows by the operand's strides. Results are written a row at a time, so any order
  /// suits them.
  void order_as_read(Side& rows, Id value) const {
    if (!std::ranges::all_of(rows,
                             [&](const Axis& axis) { return stride(value, axis).has_value(); }))
      return;
    std::ranges::stable_sort(rows, std::greater(),
                             [&](const Axis& axis) { return oracle_.hint(*stride(value, axis)); });
  }

  /// Moves the slowest axes of a side to the batch, if the operand is a matrix without them.
  void keep_in_place(Side& side, std::vector<Axis>& batch, const Instr& contract, int which) {
    for (size_t moved = 0; moved < side.size(); ++moved) {
      const std::span rest = std::span(side).subspan(moved);
      if (!as_matrix(contract.args[which], rest, kernel_.depths[contract.slot].axis)) continue;
      if (moved == 0 || !oracle_.prefers(sym::at_most(kShortestSide, count(rest)))) return;
      batch.insert(batch.end(), side.begin(), side.end() - std::ssize(rest));
      side.erase(side.begin(), side.end() - std::ssize(rest));
      return;
    }
  }

  /// Moves all of a side but one axis to the batch, if a mask's edge runs along that one.
  void keep_bounds(Side& side, std::vector<Axis>& batch, Id sum, int which) {
    const sym::Symbol depth = kernel_.depths[kernel_.body[sum].slot].axis.var;
    for (const Id condition : conditions_around(kernel_.body[sum].args[which])) {
      const auto has_edge = [&](const Axis& axis) {
        const std::optional<sym::Cond> bound = as_bound(kernel_.body, condition, depth, axis.var);
        return bound && bound->expr.uses(axis.var) &&
               oracle_.prefers(sym::at_most(kShortestSide, axis.extent));
      };
      const auto found = side.size() > 1 ? std::ranges::find_if(side, has_edge) : side.end();
      if (found == side.end()) continue;
      const Axis kept = *found;
      side.erase(found);
      batch.insert(batch.end(), side.begin(), side.end());
      side = {kept};
    }
  }

  Contraction describe(Id sum, const Side& rows, const Side& columns) {
    const Instr instr = kernel_.body[sum];
    const Depth& depth = kernel_.depths[instr.slot];
    return {.sum = sum,
            .dtype = instr.dtype,
            .a = describe_operand(instr.args[0], rows, depth.axis),
            .b = describe_operand(instr.args[1], columns, depth.axis),
            .depth = depth.axis,
            .terms = instr.index,
            .tf32 = depth.tf32,
            .folds = folds_along(instr.slot)};
  }

  void add_cross_sums(Contraction& c, const Side& rows) {
    c.cross_sums = kernel_.cross_sums;
    c.a.matrix.reset();
    c.a.is_depth_major = true;
    std::vector<Id> conditions = conditions_around(c.a.value);
    for (const CrossSum& cross : c.cross_sums) {
      for (const Id sum : contractions_in(cross.effect.value)) {
        if (std::ranges::count(c.a.nested, sum, &Contraction::sum) == 0)
          c.a.nested.push_back(describe(sum, rows, {c.depth}));
      }
      const std::vector<Id> own = conditions_around(cross.effect.value);
      std::erase_if(conditions, [&](Id id) { return std::ranges::count(own, id) == 0; });
    }
    c.a.mask = mask_of(conditions, rows, c.depth);
  }

  Mask mask_of(const std::vector<Id>& conditions, const Side& side, const Axis& depth) {
    Mask mask;
    for (const Id condition : conditions) {
      const std::optional<sym::Cond> bound =
          as_bound(kernel_.body, condition, depth.var, last_of(side));
      const auto moves_it = [&](const Axis& axis) { return bound->expr.uses(axis.var); };
      if (bound && (side.size() == 1 || std::ranges::none_of(side, moves_it))) {
        mask.bounds.push_back(*bound);
      } else {
        mask.test = mask.test ? builder_.apply(Op::BitAnd, DType::Bool, {*mask.test, condition})
                              : condition;
      }
    }
    return mask;
  }

  Operand describe_operand(Id value, const Side& side, const Axis& depth) {
    Operand operand{value, kernel_.body[value].dtype, as_matrix(value, side, depth)};
    for (const Id sum : contractions_in(value))
      operand.nested.push_back(describe(sum, side, {depth}));
    operand.mask = mask_of(conditions_around(value), side, depth);
    operand.is_depth_major = side.empty() || !operand.nested.empty() ||
                             (operand.matrix && operand.matrix->depth_stride == 1) ||
                             !runs_along(value, side.back(), depth);
    return operand;
  }

  /// Whether a load that moves with the depth takes short steps along `axis`, and none is
  /// contiguous along the depth.
  bool runs_along(Id value, const Axis& axis, const Axis& depth) {
    bool found = false;
    for (const Id id : needed(kernel_.body, value)) {
      const Instr& load = kernel_.body[id];
      if (load.kind != Kind::Load || !dependence_.on(id, axis.var) ||
          !dependence_.on(id, depth.var))
        continue;
      if (dependence_.stride(load.index, depth.var) == Expr(1)) return false;
      const int64_t step =
          dependence_.stride(load.index, axis.var).value_or(0).constant().value_or(0);
      found = found || (0 < step && step <= kLongestStep);
    }
    return found;
  }

  const Kernel& kernel_;
  Builder builder_;
  sym::Oracle& oracle_;
  mutable Dependence dependence_;
  bool gathers_matrices_;
};

void collect(const std::vector<Contraction>& contractions, std::vector<const Contraction*>& all) {
  for (const Contraction& contraction : contractions) {
    collect(contraction.a.nested, all);
    collect(contraction.b.nested, all);
    all.push_back(&contraction);
  }
}

}  // namespace

std::vector<const Contraction*> Tiles::all() const {
  std::vector<const Contraction*> found;
  collect(contractions, found);
  return found;
}

void transpose(Tiles& tiles) {
  std::swap(tiles.rows, tiles.columns);
  for (Contraction& c : tiles.contractions)
    c = {c.sum, c.dtype, c.b, c.a, c.depth, c.terms, c.tf32, c.folds};
}

bool is_rescaled(const Body& body, const Contraction& contraction, Id fold) {
  return std::ranges::count(needed(body, body[fold].args[0]), contraction.folds[0]) > 0;
}

std::optional<Tiles> find_tiles(Kernel& kernel, sym::Oracle& oracle, bool gathers_matrices) {
  return kernel.depths.empty() ? std::nullopt : Finder(kernel, oracle, gathers_matrices).run();
}

}  // namespace fusile::kernel
