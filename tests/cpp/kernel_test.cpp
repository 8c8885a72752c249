// The kernel model: its text, its rules, and how contractions are cut into tiles.
#include <gtest/gtest.h>

#include "kernel/builder.h"
#include "kernel/check.h"
#include "kernel/print.h"
#include "kernel/tiles.h"
#include "support/error.h"

namespace fusile::kernel {
namespace {

using Kind = Instr::Kind;

/// b2[j0, j1] is the sum over j2 of b0[j0, j2] * b1[j2, j1], once `multiply` has been called.
class Product : public testing::Test {
 protected:
  static sym::Symbol loop(int id) { return {sym::Symbol::Kind::Loop, id}; }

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

}  // namespace
}  // namespace fusile::kernel
