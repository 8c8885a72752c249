// What a plan asks of its device and its caller, as a log that stand-ins for both keep.
#include <gtest/gtest.h>

#include <cmath>
#include <utility>

#include "runtime/execute.h"

namespace fusile::runtime {
namespace {

using Log = std::vector<std::string>;

struct LoggedKernel final : Executable {
  explicit LoggedKernel(Log& log) : log(log) {}
  void launch(const LaunchArguments&) const override { log.emplace_back("kernel"); }
  Log& log;
};

struct LoggedGraph final : LaunchGraph {
  LoggedGraph(Log& log, int number) : log(log), number(number) {}
  void update(size_t i, const LaunchList&) override {
    log.push_back("update " + std::to_string(i));
  }
  void launch(void*) override { log.push_back("graph " + std::to_string(number)); }
  Log& log;
  int number;
};

struct LoggedDevice final : Device {
  explicit LoggedDevice(Log& log) : log(log) {}
  void* allocate(size_t, void*) const override { throw std::bad_alloc(); }
  void release(void*, size_t, void*) const override {}
  void store(void*, std::span<const std::byte>, void*) const override {}
  void clear(void*, size_t, void*) const override {}
  void copy(void*, const void*, size_t, void*) const override {}
  void synchronise(void*) const override {}
  bool is_asynchronous() const override { return true; }
  bool can_replay(void*) const override { return true; }
  std::unique_ptr<LaunchGraph> make_graph(const LaunchList&) const override {
    return std::make_unique<LoggedGraph>(log, graphs++);
  }
  Log& log;
  mutable int graphs = 0;
};

constexpr int64_t kLarge = 5 << 20;

struct LoggedCaller final : Caller {
  explicit LoggedCaller(Log& log) : log(log) { place = {.gpu = 0}; }
  void* allocate(int buffer, const Tensor&) override {
    log.push_back("allocate " + std::to_string(buffer));
    return memory.data();
  }
  void release(int buffer) override { log.push_back("release " + std::to_string(buffer)); }
  const Tensor& output(int) const override { throw std::logic_error("no output is read"); }
  const Callee* native(int) const override { return nullptr; }
  void call(const Call&, std::span<const Tensor>, std::span<const int64_t>,
            std::span<Tensor>) override {
    log.emplace_back("call");
  }
  Log& log;
  std::vector<std::byte> memory = std::vector<std::byte>(3 * kLarge);
};

/// A library call makes buffer 0, and three kernels take it through two large temporaries to the
/// output, buffer 3. The second kernel takes a real. The arena is number 4.
class Replaying : public testing::Test {
 protected:
  Plan chain() {
    Plan plan{.outputs = {3}};
    plan.buffers.assign(
        4, {.dtype = ir::DType::U8, .shape = {sym::Expr(kLarge)}, .strides = {sym::Expr(1)}});
    plan.buffers[0].source = Buffer::Source::Result;
    const auto kernel = std::make_shared<LoggedKernel>(log);
    plan.steps = {Call{.results = {0}}, Launch{kernel, {0, 1}}, Launch{kernel, {1, 2}, {0}},
                  Launch{kernel, {2, 3}}};
    return plan;
  }

  Log run(double real, std::vector<double>* seconds = nullptr) {
    std::vector<int64_t> values;
    EXPECT_TRUE(prepared.admits(values));
    execute(prepared, values, std::vector<Argument>{real}, {}, device, caller, seconds);
    return std::exchange(log, {});
  }

  /// What the device is asked, in a call that replays.
  Log replay(double real) {
    caller.replays = true;
    const Log all = run(real);
    return {all.begin() + 3, all.end() - 1};
  }

  Log log;
  LoggedDevice device{log};
  LoggedCaller caller{log};
  PreparedPlan prepared{chain(), 0};
  const Log plainly{"allocate 4", "call", "kernel", "release 0", "kernel", "allocate 3", "kernel"};
};

TEST_F(Replaying, LargeTemporariesShareOneAllocationOnAGpu) { EXPECT_EQ(run(1), plainly); }

TEST_F(Replaying, NothingIsReleasedBeforeTheGraphIsQueued) {
  caller.replays = true;
  EXPECT_EQ(run(1), (Log{"allocate 4", "call", "allocate 3", "graph 0", "release 0"}));
}

TEST_F(Replaying, StepsThatAreTimedOrTracedAreLaunchedPlainly) {
  caller.replays = true;
  std::vector<double> seconds;
  EXPECT_EQ(run(1, &seconds), plainly);
  caller.traces = true;
  EXPECT_EQ(run(1), plainly);
}

TEST_F(Replaying, TheLeastRecentlyUsedGraphIsUpdatedWhereItDiffers) {
  for (int i = 0; i < Replay::kGraphsPerStream; ++i) {
    EXPECT_EQ(replay(i), Log{"graph " + std::to_string(i)});
  }
  EXPECT_EQ(replay(0), Log{"graph 0"});
  EXPECT_EQ(replay(-1), (Log{"update 1", "graph 1"}));
  EXPECT_EQ(replay(-1), Log{"graph 1"});
}

TEST_F(Replaying, RealsAreComparedByTheirBits) {
  EXPECT_EQ(replay(0.0), Log{"graph 0"});
  EXPECT_EQ(replay(-0.0), Log{"graph 1"});
  EXPECT_EQ(replay(NAN), Log{"graph 2"});
  EXPECT_EQ(replay(NAN), Log{"graph 2"});
}

TEST_F(Replaying, StreamsShareNoGraph) {
  EXPECT_EQ(replay(1), Log{"graph 0"});
  caller.stream = this;
  EXPECT_EQ(replay(1), Log{"graph 1"});
  caller.stream = nullptr;
  EXPECT_EQ(replay(1), Log{"graph 0"});
}

}  // namespace
}  // namespace fusile::runtime
