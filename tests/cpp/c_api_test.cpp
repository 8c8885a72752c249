// <fusile/runtime.h> through the shared library, on the model of
// tests/python/support/small_model.py.
#include <dlfcn.h>
#include <fusile/runtime.h>
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <thread>

namespace {

constexpr const char* kPath = FUSILE_TEST_DATA "/version1.fusile";

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

Owned<fusile_model> load(int32_t threads = 0) {
  const fusile_options options{sizeof(options), "cpu", threads};
  fusile_model* model = nullptr;
  EXPECT_EQ(fusile_model_load(kPath, &options, &model), FUSILE_OK) << fusile_error_message();
  return {model, fusile_model_free};
}

Owned<fusile_state> new_state(const Owned<fusile_model>& model) {
  fusile_state* state = nullptr;
  EXPECT_EQ(fusile_state_new(model.get(), &state), FUSILE_OK);
  return {state, fusile_state_free};
}

bool message_has(const char* text) {
  return std::string_view(fusile_error_message()).find(text) != std::string_view::npos;
}

struct Call {
  explicit Call(std::vector<int64_t> given) : ids(std::move(given)), length(std::ssize(ids)) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() { free_outputs(); }

  fusile_status run(const Owned<fusile_model>& model, fusile_state* state, void* stream = nullptr) {
    free_outputs();
    return fusile_model_run(model.get(), state, inputs.data(), 3, outputs.data(), 3, stream);
  }

  void free_outputs() {
    for (DLManagedTensor* output : std::exchange(outputs, {})) {
      if (output != nullptr) output->deleter(output);
    }
  }

  template <class T>
  T first(size_t output) const {
    return *static_cast<const T*>(outputs[output]->dl_tensor.data);
  }

  std::vector<int64_t> ids;
  int64_t length, step = 7;
  double scale = 0.01;
  std::array<DLTensor, 3> inputs{{{ids.data(), {kDLCPU, 0}, 1, {kDLInt, 64, 1}, &length},
                                  {&scale, {kDLCPU, 0}, 0, {kDLFloat, 64, 1}},
                                  {&step, {kDLCPU, 0}, 0, {kDLInt, 64, 1}}}};
  std::array<DLManagedTensor*, 3> outputs{};
};

/// The first element of a token's row.
double expected_for(int id) {
  double sum = 0;
  for (int k = 0; k < 40; ++k) sum += std::sin(id * 40 + k) * std::cos(k * 48 * k * 48) / 8;
  return sum * 0.01;
}

TEST(CApi, DescribesItsPorts) {
  const auto model = load();
  ASSERT_EQ(fusile_model_input_count(model.get()), 3);
  ASSERT_EQ(fusile_model_output_count(model.get()), 3);
  const fusile_port& ids = *fusile_model_input(model.get(), 0);
  EXPECT_STREQ(ids.name, "ids");
  EXPECT_EQ(std::tuple(ids.dtype.code, ids.dtype.bits, ids.ndim), std::tuple(kDLInt, 64, 1));
  EXPECT_STREQ(ids.extents[0].name, "length");
  EXPECT_EQ(ids.extents[0].most, 100);
  EXPECT_EQ(fusile_model_input(model.get(), 2)->ndim, 0);
  EXPECT_STREQ(fusile_model_output(model.get(), 0)->extents[0].name, "length");
  EXPECT_EQ(fusile_model_input(model.get(), 3), nullptr);
}

TEST(CApi, OutputsAndStatesOutliveTheModel) {
  auto model = load();
  const auto state = new_state(model);
  Call call({3, 5});
  ASSERT_EQ(call.run(model, state.get()), FUSILE_OK);
  model.reset();
  EXPECT_NEAR(call.first<float>(0), expected_for(3), 1e-6);
  EXPECT_EQ(call.outputs[0]->dl_tensor.shape[1], 48);
  EXPECT_EQ(call.first<int64_t>(2), 9);
  EXPECT_EQ(fusile_state_reset(state.get()), FUSILE_OK);
}

TEST(CApi, ReadsAStridedInputFromItsOffset) {
  const auto model = load();
  Call call({1, 2, 3, 4});
  int64_t stride = -2;
  call.length = 2;
  call.inputs[0].strides = &stride;
  call.inputs[0].byte_offset = 3 * sizeof(int64_t);
  ASSERT_EQ(call.run(model, new_state(model).get()), FUSILE_OK);
  EXPECT_NEAR(call.first<double>(1), std::tan(expected_for(4) + expected_for(2)), 1e-6);
}

TEST(CApi, StatesAreKeptApartCopiedAndReset) {
  const auto model = load();
  const auto state = new_state(model);
  Call call({3});
  const auto calls_seen_by = [&](fusile_state* own) {
    EXPECT_EQ(call.run(model, own), FUSILE_OK);
    return std::lround(std::atan(call.first<double>(1)) / expected_for(3));
  };
  EXPECT_EQ(calls_seen_by(state.get()), 1);
  fusile_state* copy = nullptr;
  ASSERT_EQ(fusile_state_copy(state.get(), &copy), FUSILE_OK);
  EXPECT_EQ(calls_seen_by(state.get()), 2);
  EXPECT_EQ(fusile_state_reset(state.get()), FUSILE_OK);
  EXPECT_EQ(calls_seen_by(state.get()), 1);
  EXPECT_EQ(calls_seen_by(copy), 2);
  fusile_state_free(copy);
}

TEST(CApi, ThreadsShareAModel) {
  const auto model = load(/*threads=*/3);
  std::vector<std::jthread> threads;
  threads.reserve(6);
  for (int id = 0; id < 6; ++id) {
    threads.emplace_back([&, id] {
      const auto state = new_state(model);
      for (int length = 1; length <= 100; ++length) {
        Call call(std::vector<int64_t>(length, id));
        ASSERT_EQ(call.run(model, state.get()), FUSILE_OK);
        ASSERT_NEAR(call.first<float>(0), expected_for(id), 1e-6);
      }
    });
  }
}

TEST(CApi, EachFailureHasItsCodeAndAMessage) {
  fusile_model* none = nullptr;
  EXPECT_EQ(fusile_model_load("/no/such/file", nullptr, &none), FUSILE_ERROR_UNREADABLE);
  EXPECT_EQ(fusile_model_load("/proc/self/exe", nullptr, &none), FUSILE_ERROR_MALFORMED);
  EXPECT_EQ(fusile_model_load(nullptr, nullptr, &none), FUSILE_ERROR_ARGUMENT);
  for (const fusile_options options :
       {fusile_options{}, {sizeof(fusile_options), "tpu"}, {sizeof(fusile_options), nullptr, -1}})
    EXPECT_EQ(fusile_model_load(kPath, &options, &none), FUSILE_ERROR_ARGUMENT);
  const fusile_options far_gpu{sizeof(far_gpu), "cuda:999"};
  EXPECT_EQ(fusile_model_load(kPath, &far_gpu, &none), FUSILE_ERROR_NO_TARGET);
  EXPECT_EQ(none, nullptr);

  const auto model = load();
  const auto state = new_state(model);
  Call call({3, 20});
  EXPECT_EQ(call.run(model, state.get()), FUSILE_ERROR_FAILED);
  EXPECT_TRUE(message_has("20 is out of bounds"));
  EXPECT_EQ(call.outputs[0], nullptr);
  call.ids[1] = 0;
  EXPECT_EQ(call.run(model, nullptr), FUSILE_ERROR_ARGUMENT);
  EXPECT_EQ(call.run(load(), state.get()), FUSILE_ERROR_ARGUMENT);
  EXPECT_TRUE(message_has("belongs to another model"));
  call.length = 101;
  EXPECT_EQ(call.run(model, state.get()), FUSILE_ERROR_ARGUMENT);
  EXPECT_TRUE(message_has("length from 1 to 100"));
  call.length = 2;
  call.inputs[0].dtype.bits = 32;
  EXPECT_EQ(call.run(model, state.get()), FUSILE_ERROR_ARGUMENT);
  EXPECT_TRUE(message_has("'ids' must be a tensor of dtype int64 and shape [length]"));
  call.inputs[0].dtype.bits = 64;
  EXPECT_EQ(call.run(model, state.get()), FUSILE_OK);
}

/// Calls a function of the simulator's driver.
template <class... Args>
void drive(const char* name, Args... args) {
  static void* const simulator = dlopen("libfusile_sim.so", RTLD_NOW);
  ASSERT_NE(simulator, nullptr) << dlerror();
  EXPECT_EQ(reinterpret_cast<int (*)(Args...)>(dlsym(simulator, name))(args...), 0) << name;
}

TEST(CApi, AStreamMayBeDestroyedOnceItsWorkIsDone) {
  setenv("FUSILE_TARGET", "cuda-sim", 1);
  const fusile_options options{sizeof(options), "cuda"};
  fusile_model* loaded = nullptr;
  ASSERT_EQ(fusile_model_load(kPath, &options, &loaded), FUSILE_OK) << fusile_error_message();
  unsetenv("FUSILE_TARGET");
  const Owned<fusile_model> model{loaded, fusile_model_free};
  const auto state = new_state(model);
  void *context = nullptr, *stream = nullptr, *ids = nullptr;
  drive("cuDevicePrimaryCtxRetain", &context, 0);
  drive("cuCtxPushCurrent_v2", context);

  Call call({3, 5});
  drive("cuStreamCreate", &stream, 1U);
  ASSERT_EQ(call.run(model, state.get(), stream), FUSILE_OK) << fusile_error_message();
  drive("cuStreamDestroy_v2", stream);
  EXPECT_EQ(fusile_state_reset(state.get()), FUSILE_OK) << fusile_error_message();

  // Outputs on the GPU cannot be freed without their stream, but that must not end the process.
  drive("cuStreamCreate", &stream, 1U);
  drive("cuMemAllocAsync", &ids, size_t{16}, stream);
  drive("cuMemcpyAsync", ids, call.ids.data(), size_t{16}, stream);
  call.inputs[0].data = ids;
  call.inputs[0].device = {kDLCUDA, 0};
  ASSERT_EQ(call.run(model, state.get(), stream), FUSILE_OK) << fusile_error_message();
  drive("cuMemFreeAsync", ids, stream);
  drive("cuStreamSynchronize", stream);
  drive("cuStreamDestroy_v2", stream);
  call.free_outputs();
}

}  // namespace
