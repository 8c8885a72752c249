#include <gtest/gtest.h>

#include <random>

#include "sym/oracle.h"
#include "sym/simplify.h"

namespace fusile::sym {
namespace {

const Symbol kN{Symbol::Kind::Size, 0}, kM{Symbol::Kind::Size, 1}, kK{Symbol::Kind::Size, 2};
const Symbol kI{Symbol::Kind::Loop, 0}, kJ{Symbol::Kind::Loop, 1}, kL{Symbol::Kind::Loop, 2};
const Symbol kF{Symbol::Kind::Loop, 3}, kQ{Symbol::Kind::Loop, 4};
const Expr n = kN, m = kM, k = kK, i = kI, j = kJ, l = kL, f = kF, q = kQ;

Facts loop_facts() {
  Facts facts;
  for (const Expr& size : {n, m, k}) facts.assume(less(0, size));
  facts.bound(kI, n);
  facts.bound(kJ, m);
  facts.bound(kL, k);
  facts.bound(kF, n * m * k);
  facts.bound(kQ, 4);
  return facts;
}

std::string simplified(const Expr& e) { return to_string(simplify(e, loop_facts())); }

TEST(Expr, HasOneFormForEqualPolynomials) {
  EXPECT_TRUE((n + 1) * (n - 1) == n * n - 1);
  EXPECT_TRUE((n * m - 4 * m) / (n - 4) == m);
  EXPECT_EQ(to_string(Expr(-7) / 2), "-4");
  EXPECT_EQ(to_string(Expr(-7) % 2), "1");
  EXPECT_EQ(to_string(less(i + 2, n)), "s0 >= i0 + 3");
}

TEST(Simplify, UndoesReshapes) {
  EXPECT_EQ(simplified(f % (m * k) % k), to_string(f % k));
  EXPECT_EQ(simplified(((i * m + j) * k + l) / k % m), to_string(j));
  EXPECT_EQ(simplified((f / (m * k) * m + f / k % m) * k + f % k), to_string(f));
  EXPECT_EQ(simplified(f / k % m * k + f % k), to_string(f % (m * k)));
  EXPECT_EQ(simplified((n * m - 1 - (i * m + j)) / m), to_string(n - 1 - i));
  EXPECT_EQ(simplified(f / (m * k) % n), to_string(f / (m * k)));
  EXPECT_EQ(simplified((i * (m + 3) + j + q) % (m + 3)), to_string(j + q));
}

TEST(Facts, UseAssumptions) {
  Facts facts = loop_facts();
  EXPECT_FALSE(facts.proves(less(j, n)));
  facts.assume(at_most(2 * m, n));
  EXPECT_TRUE(facts.proves(less(j + m, n)));
  EXPECT_TRUE(facts.proves(less(j, n / 2)));
  EXPECT_TRUE(facts.proves(less(0, m - m / 2)));
}

TEST(Oracle, GuardsOnlyWhatItCannotProve) {
  Oracle oracle({32, 8});
  EXPECT_TRUE(oracle.resolve(min(n, 16)) == 16);
  EXPECT_TRUE(oracle.resolve(min(n, 4)) == 4);
  EXPECT_TRUE(oracle.resolve(min(m, 100)) == m);
  EXPECT_EQ(oracle.guards().size(), 2);
}

class RandomIndices {
 public:
  int64_t below(int64_t end) { return static_cast<int64_t>(random_() % end); }

  Expr size() {
    const Expr sizes[] = {2, 3, 4, 8, 12, n, m, k, m * k, 4 * m, m + 1, n - 2, m / 2, -3};
    return sizes[below(std::size(sizes))];
  }

  Expr index(int depth) {
    const Expr leaves[] = {i, j, l, f, q, i * m + j, j * k + l, j * 4 + q, m - 1 - j, below(9) - 4};
    if (depth == 0) return leaves[below(std::size(leaves))];
    const Expr a = index(depth - 1), b = size();
    const Expr c = index(static_cast<int>(below(depth)));
    const Expr forms[] = {a + c,     a - c,     a * b + c,         a / b, a % b, a / b, a % b,
                          min(a, c), max(a, b), a / b * b + a % b, a + b};
    return forms[below(std::size(forms))];
  }

  std::map<Symbol, int64_t> point() {
    const int64_t x = 1 + below(7), y = 1 + below(7), z = 1 + below(7);
    return {{kN, x},        {kM, y},        {kK, z},        {kI, below(x)},
            {kJ, below(y)}, {kL, below(z)}, {kQ, below(4)}, {kF, below(x * y * z)}};
  }

 private:
  std::mt19937_64 random_{2026};
};

TEST(Simplify, KeepsTheValueOfRandomIndicesAndFiresEveryRule) {
  RandomIndices random;
  RuleCounts fired = all_rules();
  for (int round = 0; round < 1500; ++round) {
    Facts facts = loop_facts();
    const Cond assumed = round % 2 == 0 ? Cond{0} : at_most(random.index(0), random.size());
    facts.assume(assumed);
    const Expr before = random.index(1 + round % 3), after = simplify(before, facts, &fired);
    const Cond cond{before - random.size(), static_cast<Cond::Relation>(random.below(3))};
    const std::optional<bool> decided = facts.decide(cond);
    for (int trial = 0; trial < 20; ++trial) {
      const auto point = random.point();
      const auto value = [&](const Expr& e) {
        return evaluate(e, [&](Symbol symbol) { return point.at(symbol); });
      };
      if (value(assumed.expr) < 0) continue;
      ASSERT_EQ(value(before), value(after)) << to_string(before) << " became " << to_string(after);
      if (decided) {
        ASSERT_EQ(*decided, cond.holds_at(value(cond.expr))) << to_string(cond);
      }
    }
  }
  for (const auto& [rule, count] : fired) EXPECT_GT(count, 0) << rule;
}

}  // namespace
}  // namespace fusile::sym
