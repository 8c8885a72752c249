// Where kernels begin and end, and the reasons given. Nothing here is compiled or run.
#include <gtest/gtest.h>

#include "compiler/compile.h"
#include "cpu/target.h"
#include "ir/composites.h"
#include "ir/views.h"

namespace fusile {
namespace {

using ir::Op;
using ir::Value;

class Fusion : public testing::Test {
 protected:
  /// A dense float32 input whose extents are symbols, with these values in the first call.
  Value input(const std::vector<int64_t>& shape) {
    const Value value =
        b.input(ir::DType::F32, std::vector<std::optional<sym::Expr>>(shape.size()));
    const ir::Argument& argument = b.graph().arguments.back();
    hints.resize(b.graph().symbol_count);
    int64_t stride = 1;
    for (int dim = argument.rank; dim-- > 0; stride *= shape[dim]) {
      hints[argument.extent(dim).id] = shape[dim];
      hints[argument.stride(dim).id] = stride;
    }
    return value;
  }

  runtime::Plan plan() {
    hints.resize(b.graph().symbol_count);
    return compiler::compile(b.graph(), cpu::target(), hints, {});
  }

  /// Why each kernel but the first is not part of an earlier one.
  std::vector<std::string> boundaries() {
    std::vector<std::string> reasons;
    for (const auto& step : plan().steps)
      reasons.push_back(std::get<runtime::Launch>(step).boundary);
    return {reasons.begin() + 1, reasons.end()};
  }

  ir::Builder b;
  std::vector<int64_t> hints;
};

using Reasons = std::vector<std::string>;

TEST_F(Fusion, RowReductionsAndTheirUsersShareAKernel) {
  b.output(softmax(b, b.map(Op::Tanh, {input({300, 500})}), 1));
  EXPECT_EQ(boundaries(), Reasons{});
  EXPECT_EQ(plan().buffers.size(), 2U);
}

TEST_F(Fusion, DataMovementNeedsNoKernel) {
  const Value x = input({300, 500});
  const Value joined = b.concat({slice(b, x, 1, {8}), flip(b, slice(b, x, 1, {0, 8}), {1})}, 1);
  b.output(b.reshape(permute(b, joined, {1, 0}), {-1}));
  EXPECT_EQ(boundaries(), Reasons{});
}

TEST_F(Fusion, UnrelatedOutputsOfOneShapeAreSiblings) {
  for (int i = 0; i < 2; ++i) b.output(permute(b, input({300, 500}), {1, 0}));
  EXPECT_EQ(boundaries(), Reasons{});
}

TEST_F(Fusion, RowsAndColumnsAreReducedInOnePass) {
  const Value x = input({300, 500});
  b.output(b.reduce(Op::Add, x, {1}));
  b.output(b.reduce(Op::Add, x, {0}));
  b.output(b.reduce(Op::Max, x, {0}));
  EXPECT_EQ(boundaries(), Reasons{"it combines partial results"});
}

TEST_F(Fusion, AResultOfAnotherRowMustBeWaitedFor) {
  b.output(flip(b, b.reduce(Op::Add, input({300, 500}), {1}), {0}));
  EXPECT_EQ(boundaries(),
            Reasons{"it reads other positions of a value that the earlier kernel computes"});
}

TEST_F(Fusion, AnUpdateAtTheSameIndexIsInPlace) {
  const Value x = input({300, 500});
  b.update(x, b.map(Op::Neg, {x}));
  EXPECT_EQ(plan().buffers.size(), 1U);
}

TEST_F(Fusion, AnUpdateFromOtherIndicesGoesThroughATemporary) {
  const Value x = input({300, 500});
  b.update(x, flip(b, x, {0}));
  EXPECT_EQ(plan().buffers.size(), 2U);
  EXPECT_EQ(boundaries().size(), 1U);
}

}  // namespace
}  // namespace fusile
