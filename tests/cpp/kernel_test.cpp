// The kernel model: its text, its rules, its rewritings, and how contractions are cut into tiles.
#include <gtest/gtest.h>

#include "kernel/builder.h"
#include "kernel/check.h"
#include "kernel/masks.h"
#include "kernel/normalise.h"
#include "kernel/print.h"
#include "kernel/tiles.h"
#include "kernel/unroll.h"
#include "support/error.h"

namespace fusile::kernel {
namespace {

using Kind = Instr::Kind;

sym::Symbol loop(int id) { return {sym::Symbol::Kind::Loop, id}; }

/// b2[j0, j1] is the sum over j2 of b0[j0, j2] * b1[j2, j1], once `multiply` has been called.
class Product : public testing::Test {
 protected:
  Id load(int slot, const Expr& offset) {
    return b.add({.kind = Kind::Load, .dtype = DType::F32, .slot = slot, .index = offset}, {});
  }

  void multiply(Id left, Id right) {
    const Id sum =
        b.add({.kind = Kind::Contract, .dtype = DType::F32, .args = {left, right}, .index = 8}, {});
    kernel.stages = {{{}, {{Effect::Kind::Store, sum, 2, row * 5 + column}}}};
  }

  std::string complaint() const {
    try {
      check(kernel);
    } catch (const InternalError& error) {
      return error.what();
    }
    return "";
  }

  const Expr row = loop(0), column = loop(1), depth = loop(2);
  Kernel kernel{.name = "product",
                .buffers = {{0, DType::F32}, {1, DType::F32}, {2, DType::F32, true}},
                .outer = {{loop(0), 3, false, Role::Row}, {loop(1), 5, false, Role::Column}},
                .depths = {{{loop(2), 8}}},
                .loop_count = 3};
  Builder b{kernel.body};
  const Id left = load(0, row * 8 + depth), right = load(1, depth * 5 + column);
};

TEST_F(Product, IsPrinted) {
  multiply(left, right);
  EXPECT_EQ(complaint(), "");
  EXPECT_EQ(to_string(kernel),
            "kernel product(b0: float32, b1: float32, out b2: float32) for j0 < 3 (row), j1 < 5 "
            "(column) {\n"
            "  v0: float32 = b0[8 * j0 + j2]\n"
            "  v1: float32 = b1[j1 + 5 * j2]\n"
            "  v2: float32 = contract(v0, v1) over j2 < 8\n"
            "  stage {\n"
            "    store b2[5 * j0 + j1] = v2\n"
            "  }\n"
            "}\n");
}

TEST_F(Product, MustKeepEachOperandToItsSide) {
  multiply(right, left);
  EXPECT_NE(complaint().find("v2 has an operand that changes along the other's side"), -1);
}

TEST_F(Product, MustNotLetItsDepthOut) {
  multiply(left, right);
  kernel.stages[0].effects[0].value = left;
  EXPECT_NE(complaint().find("v0 is used outside one of its loops"), -1);
}

TEST_F(Product, MustHaveOperandsOfOneType) {
  multiply(left, b.cast(right, DType::F16));
  EXPECT_NE(complaint().find("multiplies other types than it can sum"), -1);
}

TEST_F(Product, ReadsMatricesInPlaceAndComputesTheRest) {
  multiply(b.apply(Op::Neg, DType::F32, {left}), right);
  sym::Oracle oracle({});
  const Contraction found = find_tiles(kernel, oracle).value().contractions.at(0);
  EXPECT_FALSE(found.a.matrix);
  EXPECT_TRUE(found.a.is_depth_major);
  EXPECT_EQ(found.b.matrix.value().depth_stride, Expr(5));
  EXPECT_FALSE(found.b.is_depth_major);
}

/// Fills a dense matrix of 6 by 3 from another with these strides. Loops are numbered from `first`.
Kernel copy(int64_t row_stride, int64_t column_stride, int first = 0) {
  const Expr row = loop(first), column = loop(first + 1);
  Kernel kernel{.name = "copy",
                .buffers = {{0, DType::F32}, {1, DType::F32, true}},
                .outer = {{loop(first), 6}, {loop(first + 1), 3}},
                .loop_count = first + 2};
  const Expr offset = row * row_stride + column * column_stride;
  const Id value =
      Builder(kernel.body).add({.kind = Kind::Load, .dtype = DType::F32, .index = offset}, {});
  kernel.stages = {{{}, {{Effect::Kind::Store, value, 1, row * 3 + column}}}};
  return kernel;
}

TEST(Normalise, MergesAxesOnlyIfEveryAccessAllows) {
  const Kernel dense = normalise(copy(3, 1), {});
  ASSERT_EQ(dense.outer.size(), 1);
  EXPECT_EQ(dense.outer[0].extent, Expr(18));
  EXPECT_EQ(normalise(copy(4, 1), {}).outer.size(), 2);
  EXPECT_EQ(normalise(copy(1, 6), {}).outer.size(), 2);
}

TEST(Normalise, GivesEqualKernelsEqualText) {
  Kernel other = copy(4, 1, /*first=*/7);
  Builder(other.body).apply(Op::Neg, DType::F32, {0});  // unused
  EXPECT_EQ(to_string(normalise(other, {})), to_string(normalise(copy(4, 1), {})));
}

TEST(Unroll, RepeatsTheEffectsForEachPointOfTheAxis) {
  Kernel kernel = copy(1, 6);
  unroll_last_axis(kernel, kernel.outer, kernel.stages[0], {});
  check(kernel);
  EXPECT_EQ(kernel.outer.size(), 1);
  ASSERT_EQ(kernel.stages[0].effects.size(), 3);
  const Expr row = loop(0);
  for (int64_t column = 0; const Effect& store : kernel.stages[0].effects) {
    EXPECT_EQ(store.offset, row * 3 + column);
    EXPECT_EQ(kernel.body[store.value].index, row + column * 6);
    ++column;
  }
}

TEST(Mask, OfASlidingWindowSkipsBothEndsOfTheDepth) {
  const Expr query = loop(0), key = loop(1);
  const Mask window{{sym::at_most(key, query), sym::less(query - key, 16)}};
  const auto keys_for = [&](int64_t first_query, int64_t last_query) {
    const Steps steps = unmasked_steps(window, loop(1), 100, loop(0), first_query, last_query);
    return std::pair(steps.begin.constant_part(), steps.end.constant_part());
  };
  using Range = std::pair<int64_t, int64_t>;
  EXPECT_EQ(keys_for(0, 7), Range(0, 8));
  EXPECT_EQ(keys_for(40, 47), Range(25, 48));
  EXPECT_EQ(keys_for(96, 103), Range(81, 100));
}

}  // namespace
}  // namespace fusile::kernel
