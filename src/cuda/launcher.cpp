#include "cuda/launcher.h"

#include <array>
#include <bit>

namespace fusile::cuda {
namespace {

// A 32-bit size is passed as the address of its 64-bit value.
static_assert(std::endian::native == std::endian::little);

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

void encode(const Driver& driver, const Signature::Map& map, void* buffer, Values& values,
            EncodedMap& encoded) {
  constexpr size_t kMostAxes = Signature::kMostAxes;
  constexpr int kFetch128Bytes = 2;
  // A copy only moves bits, so the unsigned type of the same size serves for every element type.
  const int bytes = map.element_bytes;
  const int type = bytes == 8 ? 4 : std::countr_zero(static_cast<unsigned>(bytes));
  const int swizzle = std::bit_width(static_cast<unsigned>(map.swizzle_bytes / 32));
  void* start = static_cast<std::byte*>(buffer) + values.take() * bytes;
  std::array<uint64_t, kMostAxes> extents{}, strides{};
  for (size_t i = 0; i < map.box.size(); ++i) extents.at(i) = values.take();
  for (size_t i = 0; i + 1 < map.box.size(); ++i) strides.at(i) = values.take() * bytes;
  const std::array<uint32_t, kMostAxes> steps{1, 1, 1, 1, 1};
  driver.encode_tensor_map(&encoded, type, map.box.size(), start, extents.data(), strides.data(),
                           map.box.data(), steps.data(), 0, swizzle, kFetch128Bytes, 0);
}

/// All that a launch does must be in the KernelLaunch, since a graph's node gets nothing else.
template <class Use>
void describe_launch(const Launcher& launcher, const runtime::LaunchArguments& arguments,
                     const Use& use) {
  const Signature& signature = launcher.signature;
  Values values(arguments.sizes);
  std::vector<EncodedMap> maps(signature.tensor_maps.size());
  std::vector<Divisor> divisors(signature.divisors);
  std::vector<void*> parameters;
  parameters.reserve(arguments.buffers.size() + arguments.sizes.size() + arguments.reals.size());
  const auto pass = [&](const void* value) { parameters.push_back(const_cast<void*>(value)); };

  for (size_t i = 0; i < maps.size(); ++i) {
    const Signature::Map& map = signature.tensor_maps[i];
    encode(launcher.gpu->driver, map, arguments.buffers[map.buffer], values, maps[i]);
    pass(&maps[i]);
  }
  for (void* const& buffer : arguments.buffers) pass(static_cast<const void*>(&buffer));
  for (size_t i = 0; i < signature.sizes; ++i) pass(&values.take());
  for (Divisor& divisor : divisors) {
    if (signature.wide) {
      divisor.wide = prepare_divisor<uint64_t, __uint128_t>(values.take());
    } else {
      divisor.narrow = prepare_divisor<uint32_t, uint64_t>(values.take());
    }
    pass(&divisor);
  }
  for (const double& real : arguments.reals) pass(&real);

  const int64_t blocks = values.take(), threads = values.take(), shared_bytes = values.take();
  const int64_t y = (blocks - 1) / kMostBlocksAlongX + 1, x = (blocks - 1) / y + 1;
  use(KernelLaunch{launcher.function,
                   {static_cast<unsigned>(x), static_cast<unsigned>(y), 1},
                   {static_cast<unsigned>(threads), 1, 1},
                   static_cast<unsigned>(shared_bytes),
                   parameters.data()});
}

}  // namespace

size_t Signature::value_count() const {
  size_t count = sizes + divisors + 3;
  for (const Map& map : tensor_maps) count += 2 * map.box.size();
  return count;
}

void Launcher::launch(const runtime::LaunchArguments& arguments) const {
  const GpuContext::Current current(*gpu);
  describe_launch(*this, arguments, [&](const KernelLaunch& kernel) {
    gpu->driver.launch(kernel.function, kernel.grid[0], kernel.grid[1], kernel.grid[2],
                       kernel.block[0], kernel.block[1], kernel.block[2], kernel.shared_bytes,
                       arguments.stream, kernel.parameters, kernel.extra);
  });
}

void with_launch(const runtime::Executable& executable, const runtime::LaunchArguments& arguments,
                 const std::function<void(const KernelLaunch&)>& use) {
  describe_launch(dynamic_cast<const Launcher&>(executable), arguments, use);
}

}  // namespace fusile::cuda
