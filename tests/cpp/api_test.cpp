#include <fusile/fusile.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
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

void expect_near(const Array& array, const Floats& expected) {
  const Floats actual = elements<float>(array);
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) EXPECT_NEAR(actual[i], expected[i], 1e-5) << i;
}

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

TEST_P(Api, AppliesActivations) {
  const Tensor y = x * 1.5 - 5;
  const auto gate = [](double v) { return std::clamp(v / 6 + 0.5, 0.0, 1.0); };
  const std::vector<std::pair<Tensor, std::function<double(double)>>> cases{
      {relu(y), [](double v) { return std::max(v, 0.0); }},
      {leaky_relu(y), [](double v) { return v < 0 ? v / 100 : v; }},
      {leaky_relu(y, y), [](double v) { return v < 0 ? v * v : v; }},
      {elu(y, 2), [](double v) { return v < 0 ? 2 * std::expm1(v) : v; }},
      {celu(y, 2), [](double v) { return v < 0 ? 2 * std::expm1(v / 2) : v; }},
      {selu(y), [](double v) { return 1.050701 * (v < 0 ? 1.673263 * std::expm1(v) : v); }},
      {silu(y), [](double v) { return v / (1 + std::exp(-v)); }},
      {gelu(y), [](double v) { return v * std::erfc(-v / std::sqrt(2)) / 2; }},
      {gelu(y, GeluForm::Tanh),
       [](double v) { return v * (1 + std::tanh(0.7978846 * (v + 0.044715 * v * v * v))) / 2; }},
      {softplus(y), [](double v) { return std::log1p(std::exp(v)); }},
      {mish(y), [](double v) { return v * std::tanh(std::log1p(std::exp(v))); }},
      {hardsigmoid(y), gate},
      {hardswish(y), [&](double v) { return v * gate(v); }},
  };
  for (const auto& [tensor, formula] : cases) fusion.output(tensor);
  const auto outputs = Program(fusion)({view});
  for (size_t i = 0; i < cases.size(); ++i) {
    SCOPED_TRACE(i);
    Floats expected;
    for (const float element : data) expected.push_back(cases[i].second(element * 1.5 - 5));
    expect_near(outputs[i], expected);
  }
}

TEST_P(Api, Normalises) {
  const Tensor weight = cast(fusion.iota(x.size(1), 1), DType::F16);  // 1, 2, 3
  const Tensor epsilon = fusion.real_input();
  // Each row has a variance of 2/3.
  fusion.output(layer_norm(x, {-1}, {.weight = weight, .bias = weight, .epsilon = epsilon}));
  fusion.output(group_norm(x, 1, {.weight = weight, .epsilon = epsilon}));
  fusion.output(instance_norm(unsqueeze(x, 0), {.epsilon = epsilon}));
  fusion.output(batch_norm(x, weight, weight * weight, {.bias = weight, .epsilon = 0}));
  fusion.output(rms_norm(x * 0 - 3, {0, 1}, {.weight = weight, .epsilon = 16}));
  fusion.output(normalize(x, {0}, 1));
  const auto outputs = Program(fusion)({view, 1.0 / 3});
  expect_near(outputs[0], {0, 2, 6, 0, 2, 6});
  expect_near(outputs[1], {-1, 0, 3, -1, 0, 3});
  expect_near(outputs[2], {-1, 0, 1, -1, 0, 1});
  expect_near(outputs[3], {1, 2, 3, 4, 3.5, 4});
  expect_near(outputs[4], {-0.6, -1.2, -1.8, -0.6, -1.2, -1.8});
  expect_near(outputs[5], {1.0 / 5, 2.0 / 7, 3.0 / 9, 4.0 / 5, 5.0 / 7, 6.0 / 9});
}

TEST_P(Api, Pools) {
  const PoolWindow padded{.size = 2, .stride = 2, .before = 1};
  fusion.output(max_pool(-x, {{.size = 2, .stride = 1}, padded}));
  fusion.output(max_pool(x, {{.size = 2, .stride = 2, .ceil_mode = true}}));
  fusion.output(avg_pool(x, {padded}));
  fusion.output(avg_pool(x, {padded}, false));
  fusion.output(avg_pool(x, {{.size = 2, .stride = 1, .dilation = 2}}));
  fusion.output(adaptive_max_pool(x, {1, 2}));
  fusion.output(adaptive_avg_pool(x, {1, 1}));
  const auto outputs = Program(fusion)({view});
  EXPECT_EQ(outputs[0].shape, (Integers{1, 2}));
  expect_near(outputs[0], {-1, -2});
  expect_near(outputs[1], {2, 3, 5, 6});
  expect_near(outputs[2], {0.5, 2.5, 2, 5.5});
  expect_near(outputs[3], {1, 2.5, 4, 5.5});
  expect_near(outputs[4], {2, 5});
  expect_near(outputs[5], {5, 6});
  expect_near(outputs[6], {3.5});
}

TEST_P(Api, Resizes) {
  using Mode = ResizeOptions::Mode;
  using Coordinates = ResizeOptions::Coordinates;
  fusion.output(resize(cast(x, DType::I64), {1, 2 * x.size(1)}));
  fusion.output(resize(x, {1, 1}, {.rounding = ResizeOptions::Rounding::HalfUp}));
  fusion.output(
      resize(x, {1, 5}, {.mode = Mode::Linear, .coordinates = Coordinates::AlignCorners}));
  fusion.output(resize(x, {1}, {.mode = Mode::Linear, .scales = {0.4}}));
  fusion.output(
      resize(x * x, {1}, {.mode = Mode::Linear, .antialias = true, .exclude_outside = true}));
  fusion.output(resize(x, {1, 3}, {.mode = Mode::Cubic}));
  const auto outputs = Program(fusion)({view});
  EXPECT_EQ(elements<int64_t>(outputs[0]), (Integers{1, 1, 2, 2, 3, 3}));
  expect_near(outputs[1], {5});
  expect_near(outputs[2], {1, 1.5, 2, 2.5, 3});
  expect_near(outputs[3], {1.75, 4.75});
  expect_near(outputs[4], {(2 * 1 + 3 * 4 + 2 * 9) / 7.0, (2 * 16 + 3 * 25 + 2 * 36) / 7.0});
  expect_near(outputs[5], {2.5, 3.5, 4.5});
}

TEST_P(Api, FusesLayersWithTheirNeighbours) {
  fusion.output(gelu(layer_norm(max_pool(x, {{.size = 2, .stride = 1}}), {-1})));
  EXPECT_EQ(Program(fusion).kernels({view}).size(), 1);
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

TEST(ApiErrors, ASizeNeverRoundsAFloat) {
  Fusion fusion;
  const Tensor x = fusion.input(DType::F32, {kDynamic});
  expect_error([&] { x.size(0) * 0.5; }, "0.5 is not a size");
  expect_error([&] { Size(3) / 2.0; }, "leaves a remainder of 1");
  EXPECT_EQ((Size(3) / 2).constant(), 1);

  fusion.output(x * (8.0 / x.size(0)));
  fusion.output(x * UINT64_MAX);
  const Program program(fusion);
  Floats data{1, 2, 3};
  const auto outputs = program({View{data.data(), DType::F32, {2}}});
  EXPECT_EQ(elements<float>(outputs[0]), (Floats{4, 8}));
  EXPECT_EQ(elements<float>(outputs[1]), (Floats{0x1p64, 0x1p65}));
  expect_error([&] { program({View{data.data(), DType::F32, {3}}}); }, "leaves a remainder of 2");
}

TEST(ApiErrors, NameTheSettingsOfLayers) {
  Fusion fusion, other;
  const Tensor x = fusion.input(DType::F32, {2, 6, kDynamic}), row = fusion.input(DType::F32, {4});
  const Tensor integers = cast(x, DType::I32), stranger = other.input(DType::F32, {6});
  expect_error([&] { gelu(integers); }, "gelu: expected floats, but got int32");
  expect_error([&] { leaky_relu(integers); }, "0.01 is not a value of int32");
  expect_error([&] { group_norm(x, 4); }, "6 channels do not make 4 equal groups");
  expect_error([&] { group_norm(x, 2, {.bias = stranger}); }, "belongs to another fusion");
  expect_error([&] { instance_norm(row); }, "instance_norm: got rank 1");
  expect_error([&] { batch_norm(x, row, row); }, "variance has 4 elements for 6 channels");
  expect_error([&] { max_pool(x, {}); }, "cannot pool 0 axes");
  expect_error([&] { resize(row, {2, 2}); }, "resize: got 2 extents for rank 1");

  Fusion pooled;
  pooled.output(max_pool(pooled.input(DType::F32, {kDynamic}), {{.size = 4, .stride = 1}}));
  Floats data(3);
  expect_error(
      [&] {
        Program{pooled}({View{data.data(), DType::F32, {3}}});
      },
      "max_pool: along axis 0, a window spans 4 elements, and the padded axis only 3");
}

}  // namespace
}  // namespace fusile
