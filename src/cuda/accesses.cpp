#include "cuda/accesses.h"

#include <algorithm>
#include <map>

namespace fusile::cuda {
namespace {

using sym::Cond;

/// `a - b` for two bounds that are alike, so that `b` implies `a` if it is not negative.
std::optional<int64_t> slack(const Cond& a, const Cond& b) {
  if (a == b) return 0;
  if (a.relation != Cond::Relation::NonNegative || a.relation != b.relation) return std::nullopt;
  if (without_constant(a.expr) != without_constant(b.expr)) return std::nullopt;
  return a.expr.constant_part() - b.expr.constant_part();
}

bool implies(const Cond& a, const Cond& b) { return slack(b, a).value_or(-1) >= 0; }

/// Whether all `claims` follow from `known`. Unlike `unproved`, it also uses bounds that are not
/// alike.
bool follow(const When& claims, const When& known, const sym::Facts& facts) {
  const When open = unproved(claims, known);
  sym::Facts more(&facts);
  for (const Cond& cond : known) more.assume(cond);
  return std::ranges::all_of(open, [&](const Cond& claim) { return more.proves(claim); });
}

/// `b` with one condition removed, if that gives exactly the union of `a` and `b`.
std::optional<When> widened(const When& b, const When& a, const sym::Facts& facts) {
  for (const Cond& seam : b) {
    When wider = b;
    std::erase(wider, seam);
    When gained = wider;
    gained.push_back(!seam);
    if (unproved(a, gained).empty() && follow(wider, a, facts)) return wider;
  }
  return std::nullopt;
}

/// The union of `a` and `b`, if it can be written as one `When`.
std::optional<When> either(const When& a, const When& b, const sym::Facts& facts) {
  if (unproved(a, b).empty()) return a;
  if (unproved(b, a).empty()) return b;
  const std::optional<When> both = widened(b, a, facts);
  return both ? both : widened(a, b, facts);
}

/// Accesses to one buffer whose offsets differ by constants.
struct Neighbours {
  int slot;
  Expr base;
  std::multimap<int64_t, Access> by_distance;

  /// Takes out the `count` lowest, if they make a vector.
  std::optional<std::vector<Access>> take(int count) {
    const int64_t first = by_distance.begin()->first;
    if (first % count != 0) return std::nullopt;
    std::vector<Access> vector;
    for (int i = 0; i < count; ++i) {
      if (!by_distance.contains(first + i)) return std::nullopt;
      vector.push_back(by_distance.lower_bound(first + i)->second);
    }
    if (count > 1 && (vector[0].combiner || !when_all(vector))) return std::nullopt;
    for (int i = 0; i < count; ++i) by_distance.erase(by_distance.lower_bound(first + i));
    return vector;
  }
};

}  // namespace

When unproved(When claims, const When& known) {
  std::erase_if(claims, [&](const Cond& claim) {
    return std::ranges::any_of(known, [&](const Cond& cond) { return implies(cond, claim); });
  });
  return claims;
}

std::optional<When> conjoin(const When& when) {
  When kept;
  for (const Cond& cond : when) {
    if (unproved({cond}, kept).empty()) continue;
    if (unproved({!cond}, kept).empty()) return std::nullopt;
    kept = unproved(std::move(kept), {cond});
    kept.push_back(cond);
  }
  return kept;
}

std::vector<Access> merge_loads(std::vector<Access> loads, const sym::Facts& facts) {
  std::vector<Access> merged;
  for (Access& load : loads) {
    const auto absorb = [&](const Access& other) {
      if (other.slot != load.slot || other.offset != load.offset) return false;
      const std::optional<When> when = either(other.when, load.when, facts);
      if (!when) return false;
      load.when = *when;
      load.values.insert(load.values.end(), other.values.begin(), other.values.end());
      return true;
    };
    // Merging widens the load's condition, which may allow further merges.
    while (std::erase_if(merged, absorb) > 0) {
    }
    merged.push_back(std::move(load));
  }
  return merged;
}

std::vector<std::vector<Access>> join_accesses(std::vector<Access> accesses,
                                               std::span<const kernel::Buffer> buffers,
                                               const Alignment& alignment) {
  std::vector<Neighbours> groups;
  for (Access& access : accesses) {
    const Expr base = without_constant(access.offset);
    auto group = std::ranges::find_if(
        groups, [&](const Neighbours& g) { return g.slot == access.slot && g.base == base; });
    if (group == groups.end()) group = groups.insert(group, {access.slot, base});
    const int64_t distance = access.offset.constant_part();
    group->by_distance.emplace(distance, std::move(access));
  }
  std::vector<std::vector<Access>> vectors;
  for (Neighbours& group : groups) {
    const int widest = alignment.known(buffers[group.slot], group.base);
    for (int count = widest; !group.by_distance.empty();) {
      std::optional<std::vector<Access>> vector = group.take(count);
      if (vector) vectors.push_back(std::move(*vector));
      count = vector ? widest : count / 2;
    }
  }
  return vectors;
}

std::optional<When> when_all(std::span<const Access> vector) {
  When all;
  for (const Access& access : vector) all.insert(all.end(), access.when.begin(), access.when.end());
  return conjoin(all);
}

When when_any(std::span<const Access> vector) {
  When common;
  for (const Access& access : vector) {
    for (const Cond& cond : access.when) {
      const auto has_it = [&](const Access& other) { return unproved({cond}, other.when).empty(); };
      if (std::ranges::count(common, cond) == 0 && std::ranges::all_of(vector, has_it)) {
        common.push_back(cond);
      }
    }
  }
  return common;
}

}  // namespace fusile::cuda
