#include <fusile/fusile.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>

namespace fusile {
namespace {

template <class T>
std::vector<T> elements(const Array& array) {
  int64_t count = 1;
  for (const int64_t extent : array.shape) count *= extent;
  const auto* first = static_cast<const T*>(array.data);
  return {first, first + count};
}

using Floats = std::vector<float>;
using Integers = std::vector<int64_t>;

class Api : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "sim") setenv("FUSILE_TARGET", "cuda-sim", 1);
  }
  void TearDown() override { unsetenv("FUSILE_TARGET"); }

  Fusion fusion;
  Tensor x = fusion.input(DType::F32, {kDynamic, kDynamic});
  Floats data{1, 2, 3, 4, 5, 6};
  View view{data.data(), DType::F32, {2, 3}};
};

TEST_P(Api, MixesTensorsNumbersAndSizes) {
  const Size shift = fusion.integer_input();
  const Tensor scale = fusion.real_input(DType::F32);
  fusion.output(where(x >= 3, x * scale + x.size(-1), 1 - x / 0.5) + (shift / 2 + 1));
  fusion.output(remainder(-cast(x, DType::I64), 4));
  const auto outputs = Program(fusion)({view, int64_t{-3}, 10.0});
  EXPECT_EQ(elements<float>(outputs[0]), (Floats{-2, -4, 32, 42, 52, 62}));
  EXPECT_EQ(elements<int64_t>(outputs[1]), (Integers{3, 2, 1, 0, 3, 2}));
}

TEST_P(Api, MovesReducesAndIndexes) {
  const Tensor last = argmax(x, 1, true);
  fusion.output(reshape(cat({gather(x, 1, last), sum(x, {1}, true)}, 1), {-1}));
  fusion.output(slice(x, 1, {.step = -2}), {1, 0});
  fusion.output(matmul(x, permute(x, {1, 0})));
  const auto outputs = Program(fusion)({view});
  EXPECT_EQ(elements<float>(outputs[0]), (Floats{3, 6, 6, 15}));
  EXPECT_EQ(outputs[1].strides, (Integers{1, 2}));
  EXPECT_EQ(elements<float>(outputs[1]), (Floats{3, 6, 1, 4}));
  EXPECT_EQ(elements<float>(outputs[2]), (Floats{14, 32, 32, 77}));
}

TEST_P(Api, UpdatesAStridedView) {
  fusion.update(x, cumsum(x, 0));
  const Program program(fusion);
  EXPECT_TRUE(program({View{data.data(), DType::F32, {2, 2}, {3, 2}}}).empty());
  EXPECT_EQ(data, (Floats{1, 2, 3, 5, 5, 9}));
}

INSTANTIATE_TEST_SUITE_P(Targets, Api, testing::Values("cpu", "sim"),
                         [](const auto& test) { return test.param; });

void expect_error(const std::function<void()>& mistake, const std::string& part) {
  try {
    mistake();
    ADD_FAILURE() << "no error about: " << part;
  } catch (const std::runtime_error& error) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, part, error.what());
  }
}

TEST(ApiErrors, NameTheOpAndTheValues) {
  Fusion fusion, other;
  const Tensor x = fusion.input(DType::I32, {kDynamic}), stranger = other.input(DType::I32, {-1});
  expect_error([&] { x + stranger; }, "operator+: an argument belongs to another fusion");
  expect_error([&] { reshape(x, stranger.shape()); }, "belongs to another fusion");
  expect_error([&] { operator*(x, 0.5); }, "0.5 is not a value of int32");
  expect_error([&] { exp(x); }, "exp takes floats, but got int32");

  fusion.output(reshape(x, {2, -1}));
  const Program program(fusion);
  std::vector<int> data(3);
  expect_error([&] { program({View{data.data(), DType::I32, {3}}}); }, "reshape [3] to [2, -1]");
  expect_error([&] { program({View{nullptr, DType::I32, {4}}}); }, "4 elements and no data");
  expect_error([&] { program({View{data.data(), DType::I32, {2}, {1, 1}}}); }, "strides [1, 1]");
}

}  // namespace
}  // namespace fusile
