#include "exporter/coverage.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "support/error.h"

namespace fusile::exporter {
namespace {

using sym::Cond;
using Region = std::vector<Cond>;

constexpr size_t kMostPlans = 512;
constexpr int kLikelyPoints = 400;
/// A size is likely up to `kLikelySize`, or up to `kLikelyGrowth` times its example if that is
/// more.
constexpr long double kLikelySize = 1024, kLikelyGrowth = 8;
constexpr ptrdiff_t kNoPlan = std::numeric_limits<ptrdiff_t>::max();

ptrdiff_t count_broken(const Region& conditions, const Point& point) {
  return std::ranges::count_if(conditions, [&](const Cond& c) { return !holds_at(c, point); });
}

class Coverage {
 public:
  Coverage(const Domain& domain, const Planner& planner, const std::function<void(int)>& listener)
      : domain_(domain), planner_(planner), listener_(listener) {
    for (const ir::Requirement& requirement : domain.requirements)
      whole_.push_back(requirement.cond);
    // Assume only the lower bounds. Upper bounds are large, and would only slow proofs down.
    for (size_t i = 0; i < domain.sizes.size(); ++i) {
      if (domain.sizes[i].least >= 0)
        ranges_.assume(sym::at_most(domain.sizes[i].least, size_symbol(i)));
    }
  }

  void add_example() {
    Point example;
    for (const model::Extent& size : domain_.sizes) example.push_back(size.example);
    if (const auto refusal = domain_.refusal_at(example))
      throw Error("the model does not take its example, {}: {}", domain_.describe(example),
                  *refusal);
    add(example, /*is_general=*/false);
  }

  /// Repeatedly adds a plan for the likely point that the existing plans suit least.
  void add_for_speed(int most) {
    const std::vector<Point> points = likely_points();
    std::vector<ptrdiff_t> misfits(points.size(), kNoPlan);
    for (size_t seen = 0; !points.empty(); ++seen) {
      const CoveringPlan& latest = plans_[seen];
      for (size_t i = 0; i < points.size(); ++i) {
        if (count_broken(latest.guards, points[i]) == 0)
          misfits[i] = std::min(misfits[i], count_broken(latest.preferences, points[i]));
      }
      const auto worst = std::ranges::max_element(misfits);
      if (*worst == 0 || (*worst != kNoPlan && most-- <= 0)) return;
      add(points[worst - misfits.begin()], /*is_general=*/*worst == kNoPlan);
    }
  }

  /// Subtracts the region that a plan's guards admit from the domain, and repeats on each part that
  /// is left.
  void add_the_rest() {
    std::vector<Region> open{{}};
    while (!open.empty()) {
      Region region = std::move(open.back());
      open.pop_back();
      Region conditions = region;
      conditions.insert(conditions.end(), whole_.begin(), whole_.end());
      const std::optional<Point> point = find_point(conditions, domain_.box);
      if (!point) continue;

      sym::Facts facts(&ranges_);
      for (const Cond& cond : region) facts.assume(cond);
      for (const Cond& guard : widest_plan_at(*point).guards) {
        if (std::ranges::count(region, guard) > 0 || facts.proves(guard)) continue;
        open.push_back(region);
        open.back().push_back(!guard);
        region.push_back(guard);
        facts.assume(guard);
      }
    }
  }

  std::vector<CoveringPlan> take() && { return std::move(plans_); }

 private:
  /// The smallest sizes come first. Others are spread evenly by their logarithms.
  std::vector<Point> likely_points() const {
    std::mt19937 random;  // with its default seed, so that an export can be repeated
    std::vector<Point> points;
    for (int i = 0; i < kLikelyPoints; ++i) {
      Box box = domain_.box;
      for (size_t size = 0; size < box.size(); ++size) {
        const long double example = domain_.sizes[size].example;
        const long double least = std::clamp(1.0L, box[size].least, box[size].most);
        const long double most =
            std::clamp(std::max(kLikelySize, kLikelyGrowth * example), least, box[size].most);
        const long double share = static_cast<long double>(random()) / std::mt19937::max();
        const bool is_least = i == 0 || least < 1 || random() % 4 == 0;
        box[size].least = is_least ? least : std::round(least * std::pow(most / least, share));
      }
      if (auto point = find_point(whole_, box)) points.push_back(*std::move(point));
    }
    return points;
  }

  const CoveringPlan& widest_plan_at(const Point& point) {
    const CoveringPlan* widest = nullptr;
    for (const CoveringPlan& plan : plans_) {
      if (count_broken(plan.guards, point) > 0) continue;
      if (widest == nullptr || plan.guards.size() < widest->guards.size()) widest = &plan;
    }
    return widest != nullptr ? *widest : add(point, /*is_general=*/true);
  }

  const CoveringPlan& add(const Point& point, bool is_general) {
    if (plans_.size() == kMostPlans) {
      throw Error(
          "the declared sizes need more than {} plans, and {} still has none. Narrow their ranges, "
          "or make fewer of them dynamic.",
          kMostPlans, domain_.describe(point));
    }
    sym::Oracle oracle(domain_.hints_at(point));
    oracle.is_general = is_general;
    CoveringPlan made{plan_at(point, oracle), domain_.in_sizes};
    made.in_sizes.define(made.plan.definitions);
    made.guards = in_sizes(oracle.guards(), made.in_sizes);
    made.preferences = in_sizes(oracle.preferences(), made.in_sizes);
    ensure(count_broken(made.guards, point) == 0,
           "a plan's guards hold for the sizes that it was made for");
    plans_.push_back(std::move(made));
    listener_(static_cast<int>(plans_.size()));
    return plans_.back();
  }

  runtime::Plan plan_at(const Point& point, sym::Oracle& oracle) const {
    try {
      return planner_(domain_.graph, oracle);
    } catch (const InternalError&) {
      throw;
    } catch (const Error& error) {
      throw Error("the model cannot be compiled for {}: {}", domain_.describe(point), error.what());
    }
  }

  Region in_sizes(const std::vector<Cond>& conditions, const InSizes& rewrite) const {
    Region kept;
    for (const Cond& given : conditions) {
      const Cond cond = rewrite(given);
      if (std::ranges::count(kept, cond) + std::ranges::count(whole_, cond) == 0 &&
          decide(cond, domain_.box) != true && !ranges_.proves(cond)) {
        kept.push_back(cond);
      }
    }
    return kept;
  }

  const Domain& domain_;
  const Planner& planner_;
  const std::function<void(int)>& listener_;
  Region whole_;
  sym::Facts ranges_;
  std::vector<CoveringPlan> plans_;
};

}  // namespace

std::vector<CoveringPlan> cover(const Domain& domain, const Planner& planner, int most_for_speed,
                                const std::function<void(int)>& listener) {
  Coverage coverage(domain, planner, listener);
  coverage.add_example();
  coverage.add_for_speed(most_for_speed);
  coverage.add_the_rest();
  return std::move(coverage).take();
}

}  // namespace fusile::exporter
