#include "cuda/executable.h"

#include "cuda/nvrtc.h"
#include "support/text.h"

namespace fusile::cuda {
namespace {

Signature signature_of(const Code& code) {
  Signature signature{code.wide, {}, code.sizes.size(), code.divisors.size()};
  for (const TensorMap& map : code.tensor_maps)
    signature.tensor_maps.push_back({map.buffer, ir::bytes(map.dtype), map.swizzle_bytes, map.box});
  return signature;
}

class Executable final : public Launcher {
 public:
  Executable(Code code, const GpuContext* gpu)
      : Launcher(signature_of(code), gpu), code_(std::move(code)) {
    name = code_.name;
    schedule = code_.schedule;
    source = code_.source;
    const auto add = [&](const std::vector<sym::Expr>& more) {
      sizes.insert(sizes.end(), more.begin(), more.end());
    };
    for (const TensorMap& map : code_.tensor_maps) {
      add({map.offset});
      add(map.extents);
      add(map.strides);
    }
    add(code_.sizes);
    add(code_.divisors);
    add({code_.blocks, code_.threads, code_.shared_bytes});
  }

  void load() override {
    Binary binary = compile(*gpu, code_.source, code_.specific);
    function = gpu->load(std::move(binary.image), name);
    source = format("// {}\n{}", binary.report, code_.source);
  }

  const Code& code() const { return code_; }

 private:
  Code code_;
};

}  // namespace

std::unique_ptr<runtime::Executable> make_executable(Code code, const GpuContext* gpu) {
  return std::make_unique<Executable>(std::move(code), gpu);
}

const Code& code_of(const runtime::Executable& executable) {
  return dynamic_cast<const Executable&>(executable).code();
}

}  // namespace fusile::cuda
