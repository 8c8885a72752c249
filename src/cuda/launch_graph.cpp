#include "cuda/launch_graph.h"

#include "cuda/launcher.h"

namespace fusile::cuda {
namespace {

constexpr int kNotCapturing = 0;  // CU_STREAM_CAPTURE_STATUS_NONE
constexpr int kRelaxedMode = 2;   // CU_STREAM_CAPTURE_MODE_RELAXED

/// While a stream is being captured, the driver refuses calls that it deems unsafe, even on other
/// threads, and invalidates the capture. Our graphs are not part of any capture, and a garbage
/// collector may destroy one at any time. So this puts the thread in relaxed capture mode for the
/// object's lifetime.
class RelaxedCaptureMode {
 public:
  explicit RelaxedCaptureMode(const Driver& driver) : driver_(driver) { exchange(); }
  RelaxedCaptureMode(const RelaxedCaptureMode&) = delete;
  RelaxedCaptureMode& operator=(const RelaxedCaptureMode&) = delete;
  ~RelaxedCaptureMode() { exchange(); }

 private:
  // This fails only once the driver has shut down.
  void exchange() { static_cast<void>(driver_.exchange_capture_mode.code_of(&mode_)); }

  const Driver& driver_;
  int mode_ = kRelaxedMode;
};

class KernelChain final : public runtime::LaunchGraph {
 public:
  explicit KernelChain(const GpuContext& gpu) : gpu_(gpu), driver_(gpu.driver) {}
  KernelChain(const KernelChain&) = delete;
  KernelChain& operator=(const KernelChain&) = delete;

  /// These fail only if the context is dead, and then the graphs are already gone.
  ~KernelChain() override {
    const RelaxedCaptureMode beside(driver_);
    if (instance_ != nullptr) static_cast<void>(driver_.destroy_instance.code_of(instance_));
    if (graph_ != nullptr) static_cast<void>(driver_.destroy_graph.code_of(graph_));
  }

  /// Separate from the constructor, so that the destructor cleans up after a failure.
  void build(const runtime::LaunchList& launches) {
    const GpuContext::Current current(gpu_);
    const RelaxedCaptureMode beside(driver_);
    driver_.create_graph(&graph_, 0);
    nodes_.resize(launches.size());
    for (size_t i = 0; i < nodes_.size(); ++i) {
      const Node* previous = i == 0 ? nullptr : &nodes_[i - 1];
      with_launch(launches.executable(i), launches.arguments(i), [&](const KernelLaunch& kernel) {
        driver_.add_kernel_node(&nodes_[i], graph_, previous, i == 0 ? 0 : 1, &kernel);
      });
    }
    driver_.instantiate(&instance_, graph_, 0);
  }

  void update(size_t i, const runtime::LaunchList& launches) override {
    const GpuContext::Current current(gpu_);
    with_launch(launches.executable(i), launches.arguments(i), [&](const KernelLaunch& kernel) {
      driver_.update_kernel_node(instance_, nodes_[i], &kernel);
    });
  }

  void launch(void* stream) override {
    const GpuContext::Current current(gpu_);
    driver_.launch_graph(instance_, stream);
  }

 private:
  const GpuContext& gpu_;
  const Driver& driver_;
  Graph graph_ = nullptr;  // kept because an update names one of its nodes
  std::vector<Node> nodes_;
  GraphInstance instance_ = nullptr;
};

}  // namespace

std::unique_ptr<runtime::LaunchGraph> make_launch_graph(const runtime::LaunchList& launches,
                                                        const GpuContext& gpu) {
  auto chain = std::make_unique<KernelChain>(gpu);
  chain->build(launches);
  return chain;
}

bool is_capturing(Stream stream, const GpuContext& gpu) {
  const GpuContext::Current current(gpu);
  int status = kNotCapturing;
  gpu.driver.get_capture_status(stream, &status);
  return status != kNotCapturing;
}

}  // namespace fusile::cuda
