#include "exporter/search.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "exporter/domain.h"

namespace fusile::exporter {
namespace {

using sym::Expr;

const Expr kA = size_symbol(0), kB = size_symbol(1);
const Box kAnySizes{{1, (1U << 31) - 1}, {1, (1U << 31) - 1}};

bool is_solved(const std::vector<sym::Cond>& conditions) {
  const std::optional<Point> point = find_point(conditions, kAnySizes);
  return point && std::ranges::all_of(conditions, [&](auto& c) { return holds_at(c, *point); });
}

TEST(Search, FindsThinAndDistantSolutions) {
  EXPECT_TRUE(is_solved({sym::equal(kA * kB, 4093 * 7), sym::less(1, kA), sym::less(7, kB)}));
  EXPECT_TRUE(is_solved({sym::equal(kA, 2 * kB + 1), sym::less(1'000'000, kB)}));
  EXPECT_TRUE(is_solved({sym::equal(kA % 64, 0), !sym::equal(kA % 128, 0),
                         sym::less(int64_t{1} << 31, kA * kB * kB), sym::at_most(kB, 3)}));
}

TEST(Search, GivesUpWhereThereIsNone) {
  EXPECT_FALSE(is_solved({sym::less(kA * kB, 100), sym::less(10, kA), sym::less(10, kB)}));
  EXPECT_FALSE(is_solved({sym::equal(kA % 4, 0), sym::equal(kA % 2, 1)}));
}

Expr random_expr(std::mt19937& random, int depth) {
  if (depth == 0) return std::array{kA, kB, Expr(static_cast<int>(random() % 9) - 4)}[random() % 3];
  const Expr a = random_expr(random, depth - 1), b = random_expr(random, depth - 1);
  return std::array{a + b, a - b, a * b, a / b, a % b, min(a, b), max(a, b)}[random() % 7];
}

TEST(Search, BoundsHoldEveryValueAndAreExactAtAPoint) {
  std::mt19937 random;
  for (int round = 0; round < 500; ++round) {
    const Expr e = random_expr(random, 3);
    const int a = static_cast<int>(random() % 12) - 8, b = static_cast<int>(random() % 12) - 8;
    const Interval whole = bounds_of(e, {{a + 0.0L, a + 4.0L}, {b + 0.0L, b + 4.0L}});
    for (int i = 0; i < 25; ++i) {
      const Point point{a + i / 5, b + i % 5};
      const long double x = point[0], y = point[1], value = value_at(e, point);
      const Interval exact = bounds_of(e, {{x, x}, {y, y}});
      ASSERT_TRUE(whole.least <= value && value <= whole.most) << to_string(e);
      ASSERT_TRUE(exact.least == value && exact.most == value) << to_string(e);
    }
  }
}

}  // namespace
}  // namespace fusile::exporter
