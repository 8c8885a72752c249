// The one simplifier, for sizes, indices and conditions alike.
#pragma once

#include <map>
#include <string_view>

#include "sym/facts.h"

namespace fusile::sym {

/// How often each rule has fired, by name.
using RuleCounts = std::map<std::string_view, int64_t>;

/// An expression equal to `e` wherever the facts hold.
Expr simplify(const Expr& e, const Facts& facts, RuleCounts* fired = nullptr);

/// Every rule, with a count of zero.
RuleCounts all_rules();

/// `index` without its clamps (a min or max against a size): its value away from the edges.
Expr without_clamps(const Expr& index);

}  // namespace fusile::sym
