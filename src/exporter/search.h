// Finds sizes that meet some conditions.
#pragma once

#include "model/format.h"
#include "sym/expr.h"

namespace fusile::exporter {

/// A value for each size. Size `i` is the symbol `size_symbol(i)`.
using Point = std::vector<int64_t>;
inline sym::Symbol size_symbol(size_t i) { return {sym::Symbol::Kind::Size, static_cast<int>(i)}; }

/// Both ends are included. A long double holds every int64 exactly, and its products do not wrap.
struct Interval {
  long double least, most;
};
using Box = std::vector<Interval>;
Box box_of(std::span<const model::Extent> sizes);

/// Bounds `e` over the box, though not always tightly.
Interval bounds_of(const sym::Expr& e, const Box& box);
/// Nothing if the interval bounds do not decide it.
std::optional<bool> decide(const sym::Cond& cond, const Box& box);

/// Prefers small sizes. It bisects the box and drops the parts that interval arithmetic rules out.
/// The search is bounded, so it may return nothing even though a point exists.
std::optional<Point> find_point(std::span<const sym::Cond> conditions, const Box& box);

}  // namespace fusile::exporter
