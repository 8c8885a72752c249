#include "exporter/search.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "support/interrupt.h"

namespace fusile::exporter {
namespace {

using runtime::Arithmetic;
using runtime::Slot;
using Op = Arithmetic::Instruction::Op;
using Relation = sym::Cond::Relation;

// The boxes that a search visits: first from the small end, then in several random orders.
constexpr int kOrderlyBoxes = 3000, kRandomSearches = 24, kRandomBoxes = 300;

Interval hull(std::initializer_list<long double> values) {
  return {std::min(values), std::max(values)};
}

Interval times(Interval a, Interval b) {
  return hull({a.least * b.least, a.least * b.most, a.most * b.least, a.most * b.most});
}

long double magnitude(Interval a) { return std::max(-a.least, a.most); }
bool holds_zero(Interval a) { return a.least <= 0 && 0 <= a.most; }
bool is_point(Interval a) { return a.least == a.most; }

Interval quotient(Interval a, Interval b) {
  if (holds_zero(b)) return is_point(b) ? b : Interval{-magnitude(a), magnitude(a)};
  return hull({std::floor(a.least / b.least), std::floor(a.least / b.most),
               std::floor(a.most / b.least), std::floor(a.most / b.most)});
}

Interval remainder(Interval a, Interval b) {
  if (const Interval q = quotient(a, b); is_point(q) && !holds_zero(b)) {
    const Interval taken = times(q, b);
    return {a.least - taken.most, a.most - taken.least};
  }
  return {std::min(b.least + 1, 0.0L), std::max(b.most - 1, 0.0L)};
}

Interval apply(const Arithmetic::Instruction& instruction, Interval a, Interval b) {
  const auto k = static_cast<long double>(instruction.k);
  switch (instruction.op) {
    case Op::Constant:
      return {k, k};
    case Op::Affine:
      a = times(a, {k, k});
      return {a.least + b.least, a.most + b.most};
    case Op::Product:
      return times(a, b);
    case Op::FloorDiv:
      return quotient(a, b);
    case Op::Mod:
      return remainder(a, b);
    case Op::Min:
      return {std::min(a.least, b.least), std::min(a.most, b.most)};
    default:
      return {std::max(a.least, b.least), std::max(a.most, b.most)};
  }
}

/// The bounds of every slot.
std::vector<Interval> evaluate(const Arithmetic& arithmetic, Box values) {
  values.resize(arithmetic.slot_count());
  Slot slot = arithmetic.symbol_count();
  for (const auto& instruction : arithmetic.instructions())
    values[slot++] = apply(instruction, values[instruction.a], values[instruction.b]);
  return values;
}

std::optional<bool> decide(Relation relation, Interval value) {
  if (relation == Relation::NonNegative)
    return value.least < 0 && value.most >= 0 ? std::nullopt : std::optional(value.least >= 0);
  if (holds_zero(value) && !is_point(value)) return std::nullopt;
  return holds_zero(value) == (relation == Relation::Zero);
}

long double nearest_to_zero(Interval a) { return std::clamp(0.0L, a.least, a.most); }

/// Splits at the geometric mean, so that small sizes are reached in few steps. The first half is
/// nearer to 0.
std::pair<Interval, Interval> halves(Interval a) {
  if (a.least < 0 && a.most >= 0) return {{0, a.most}, {a.least, -1}};
  if (a.most < 0) {
    const auto [near, far] = halves({-a.most, -a.least});
    return {{-near.most, -near.least}, {-far.most, -far.least}};
  }
  const long double middle =
      std::clamp(std::floor(std::sqrt(std::max(a.least, 1.0L) * a.most)), a.least, a.most - 1);
  return {{a.least, middle}, {middle + 1, a.most}};
}

class Search {
 public:
  Search(std::span<const sym::Cond> conditions, size_t sizes)
      : conditions_(conditions), arithmetic_(static_cast<int>(sizes)) {
    for (const sym::Cond& cond : conditions) slots_.push_back(arithmetic_.add(cond.expr));
  }

  std::optional<Point> run(const Box& whole) {
    for (int search = 0; search <= kRandomSearches; ++search) {
      check_interrupt();
      std::vector<Box> open{whole};
      for (int left = search == 0 ? kOrderlyBoxes : kRandomBoxes; left > 0; --left) {
        if (open.empty()) return std::nullopt;
        if (auto point = visit(open, /*is_random=*/search > 0)) return point;
      }
    }
    return std::nullopt;
  }

 private:
  /// Takes the last of the open boxes, and solves it, drops it or puts back its halves.
  std::optional<Point> visit(std::vector<Box>& open, bool is_random) {
    Box box = std::move(open.back()), corner;
    open.pop_back();
    if (first_broken(box) != nullptr) return std::nullopt;
    for (const Interval range : box)
      corner.push_back({nearest_to_zero(range), nearest_to_zero(range)});
    const sym::Cond* broken = first_broken(corner);
    if (broken == nullptr) {
      Point point;
      for (const Interval value : corner) point.push_back(static_cast<int64_t>(value.least));
      return point;
    }

    const auto spread = [&](sym::Symbol size) {
      return (box[size.id].most - box[size.id].least) / (std::abs(corner[size.id].least) + 1);
    };
    Interval& widest = box[std::ranges::max(broken->expr.symbols(), {}, spread).id];
    auto [first, second] = halves(widest);
    if (is_random && random_() % 2 == 0) std::swap(first, second);
    widest = second;
    open.push_back(box);
    widest = first;
    open.push_back(std::move(box));
    return std::nullopt;
  }

  const sym::Cond* first_broken(const Box& box) const {
    const std::vector<Interval> values = evaluate(arithmetic_, box);
    for (size_t i = 0; i < slots_.size(); ++i) {
      if (decide(conditions_[i].relation, values[slots_[i]]) == false) return &conditions_[i];
    }
    return nullptr;
  }

  std::span<const sym::Cond> conditions_;
  Arithmetic arithmetic_;
  std::vector<Slot> slots_;
  std::mt19937 random_;  // with its default seed, so that an export can be repeated
};

}  // namespace

Box box_of(std::span<const model::Extent> sizes) {
  Box box;
  for (const model::Extent& size : sizes)
    box.push_back({static_cast<long double>(size.least), static_cast<long double>(size.most)});
  return box;
}

Interval bounds_of(const sym::Expr& e, const Box& box) {
  Arithmetic arithmetic(static_cast<int>(box.size()));
  const Slot slot = arithmetic.add(e);
  return evaluate(arithmetic, box)[slot];
}

std::optional<bool> decide(const sym::Cond& cond, const Box& box) {
  return decide(cond.relation, bounds_of(cond.expr, box));
}

std::optional<Point> find_point(std::span<const sym::Cond> conditions, const Box& box) {
  return Search(conditions, box.size()).run(box);
}

}  // namespace fusile::exporter
