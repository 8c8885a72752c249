#include "cuda/target.h"

#include "cuda/nvrtc.h"
#include "cuda/schedules.h"
#include "cuda/tuning.h"
#include "runtime/graph_archive.h"

namespace fusile::cuda {

FUSILE_FIELDS(TensorMap, buffer, dtype, offset, extents, strides, box, swizzle_bytes)
FUSILE_FIELDS(Code, name, schedule, source, wide, specific, tensor_maps, sizes, divisors, blocks,
              threads, shared_bytes)

namespace {

class Target final : public runtime::Target {
 public:
  Target(Gpu gpu, const GpuContext* context) : gpu_(std::move(gpu)), context_(context) {}

  std::string describe() const override {
    return format("{} (sm_{}, {} multiprocessors), {}", gpu_.name, gpu_.capability,
                  gpu_.multiprocessors, describe_compiler(gpu_));
  }

  fusion::Limits limits() const override { return tuning().limits; }

  std::unique_ptr<runtime::Executable> generate(kernel::Kernel kernel, sym::Oracle& oracle,
                                                int variation) const override {
    const Varied varied(tuning(), cuda::variations()[variation]);
    return make_executable(generate_code(std::move(kernel), oracle, gpu_), context_);
  }

  void save(runtime::Executable& executable, runtime::Archive& archive) const override {
    Code code = code_of(executable);
    archive(code);
  }

  std::unique_ptr<runtime::Executable> restore(runtime::Archive& archive) const override {
    Code code;
    archive(code);
    return make_executable(std::move(code), context_);
  }

  std::vector<std::string> variations() const override { return names_of(cuda::variations()); }

 private:
  Gpu gpu_;
  const GpuContext* context_;
};

}  // namespace

const runtime::Target& target(const GpuContext& gpu) {
  static std::mutex mutex;
  static std::map<const GpuContext*, Target> targets;
  const std::lock_guard lock(mutex);
  return targets.try_emplace(&gpu, gpu, &gpu).first->second;
}

std::unique_ptr<runtime::Target> make_target(const Gpu& gpu) {
  return std::make_unique<Target>(gpu, nullptr);
}

}  // namespace fusile::cuda
