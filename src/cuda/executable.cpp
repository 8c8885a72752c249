#include "cuda/executable.h"

#include <array>
#include <bit>

#include "runtime/archive.h"
#include "support/error.h"

namespace fusile::cuda {

FUSILE_FIELDS(TensorMap, buffer, dtype, offset, extents, strides, box, swizzle_bytes)
FUSILE_FIELDS(Code, name, schedule, source, wide, specific, tensor_maps, sizes, divisors, blocks,
              threads, shared_bytes)

namespace {

// A 32-bit size is passed as the address of its 64-bit value.
static_assert(std::endian::native == std::endian::little);

constexpr int kMostSharedAttribute = 8;  // CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
constexpr int64_t kMostBlocksAlongX = 0x7fff'ffff;

/// Room for the prelude's Divisor of either width.
union Divisor {
  std::array<uint32_t, 3> narrow;
  std::array<uint64_t, 3> wide;
};

/// Granlund and Montgomery (1994): with w-bit words and s = ceil(log2(d)), the multiplier
/// m = 2^w * (2^s - d) / d + 1 gives a / d = (high_word(a * m) + a) >> s. The sum cannot overflow,
/// because our dividends are below 2^(w - 1).
template <class Word, class Double>
std::array<Word, 3> prepare_divisor(int64_t divisor) {
  const Word d = static_cast<Word>(divisor);
  const Word shift = std::bit_width(static_cast<Word>(d - 1));
  const Double excess = (Double{1} << shift) - d;
  return {d, static_cast<Word>((excess << 8 * sizeof(Word)) / d + 1), shift};
}

struct alignas(128) EncodedMap {
  std::array<std::byte, 128> bytes;
};

/// Hands out the values of Executable::sizes in turn.
class Values {
 public:
  explicit Values(std::span<const int64_t> values) : next_(values.data()) {}
  const int64_t& take() { return *next_++; }

 private:
  const int64_t* next_;
};

void encode(const Driver& driver, const TensorMap& map, void* buffer, Values& values,
            EncodedMap& encoded) {
  constexpr int kMostAxes = 5, kFetch128Bytes = 2;
  // A copy only moves bits, so the unsigned type of the same size serves for every element type.
  const int bytes = ir::bytes(map.dtype);
  const int type = bytes == 8 ? 4 : std::countr_zero(static_cast<unsigned>(bytes));
  const int swizzle = std::bit_width(static_cast<unsigned>(map.swizzle_bytes / 32));
  void* start = static_cast<std::byte*>(buffer) + values.take() * bytes;
  std::array<uint64_t, kMostAxes> extents{}, strides{};
  for (size_t i = 0; i < map.extents.size(); ++i) extents.at(i) = values.take();
  for (size_t i = 0; i < map.strides.size(); ++i) strides.at(i) = values.take() * bytes;
  const std::array<uint32_t, kMostAxes> steps{1, 1, 1, 1, 1};
  driver.encode_tensor_map(&encoded, type, map.extents.size(), start, extents.data(),
                           strides.data(), map.box.data(), steps.data(), 0, swizzle, kFetch128Bytes,
                           0);
}

class Executable final : public runtime::Executable {
 public:
  Executable(Code code, const Gpu& gpu) : code_(std::move(code)), gpu_(gpu) {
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

  void transfer(runtime::Archive& archive) override { archive(code_); }

  void load() override {
    const Gpu::Loaded loaded = gpu_.load(code_.source, code_.name, code_.specific);
    function_ = loaded.function;
    source = format("// {}\n{}", loaded.report, code_.source);
    if (code_.shared_bytes == 0) return;
    // Only a permission: each launch takes what it asks for.
    const Gpu::Current current(gpu_);
    gpu_.driver.set_attribute(function_, kMostSharedAttribute, gpu_.shared_bytes);
  }

  void launch(const runtime::LaunchArguments& arguments) const override {
    const Gpu::Current current(gpu_);
    with_launch(arguments, [&](const KernelLaunch& kernel) {
      gpu_.driver.launch(kernel.function, kernel.grid[0], kernel.grid[1], kernel.grid[2],
                         kernel.block[0], kernel.block[1], kernel.block[2], kernel.shared_bytes,
                         arguments.stream, kernel.parameters, kernel.extra);
    });
  }

  /// All that a launch does must be in the KernelLaunch, since a graph's node gets nothing else.
  template <class Use>
  void with_launch(const runtime::LaunchArguments& arguments, const Use& use) const {
    Values values(arguments.sizes);
    std::vector<EncodedMap> maps(code_.tensor_maps.size());
    std::vector<Divisor> divisors(code_.divisors.size());
    std::vector<void*> parameters;
    parameters.reserve(arguments.buffers.size() + arguments.sizes.size() + arguments.reals.size());
    const auto pass = [&](const void* value) { parameters.push_back(const_cast<void*>(value)); };

    for (size_t i = 0; i < maps.size(); ++i) {
      const TensorMap& map = code_.tensor_maps[i];
      encode(gpu_.driver, map, arguments.buffers[map.buffer], values, maps[i]);
      pass(&maps[i]);
    }
    for (void* const& buffer : arguments.buffers) pass(static_cast<const void*>(&buffer));
    for (size_t i = 0; i < code_.sizes.size(); ++i) pass(&values.take());
    for (Divisor& divisor : divisors) {
      if (code_.wide) {
        divisor.wide = prepare_divisor<uint64_t, __uint128_t>(values.take());
      } else {
        divisor.narrow = prepare_divisor<uint32_t, uint64_t>(values.take());
      }
      pass(&divisor);
    }
    for (const double& real : arguments.reals) pass(&real);

    const int64_t blocks = values.take(), threads = values.take(), shared_bytes = values.take();
    const int64_t y = (blocks - 1) / kMostBlocksAlongX + 1, x = (blocks - 1) / y + 1;
    use(KernelLaunch{function_,
                     {static_cast<unsigned>(x), static_cast<unsigned>(y), 1},
                     {static_cast<unsigned>(threads), 1, 1},
                     static_cast<unsigned>(shared_bytes),
                     parameters.data()});
  }

 private:
  Code code_;
  const Gpu& gpu_;
  Function function_ = nullptr;
};

}  // namespace

std::unique_ptr<runtime::Executable> make_executable(Code code, const Gpu& gpu) {
  return std::make_unique<Executable>(std::move(code), gpu);
}

std::unique_ptr<runtime::Executable> restore_executable(runtime::Archive& archive, const Gpu& gpu) {
  Code code;
  archive(code);
  return make_executable(std::move(code), gpu);
}

void with_launch(const runtime::Executable& executable, const runtime::LaunchArguments& arguments,
                 const std::function<void(const KernelLaunch&)>& use) {
  dynamic_cast<const Executable&>(executable).with_launch(arguments, use);
}

}  // namespace fusile::cuda
