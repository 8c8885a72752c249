// Swaps the first 8 columns of a rank-3 tensor with the negated rest. The slices, the pads and the
// sum become one kernel, whatever the extents.
#include <fusile/fusile.h>

#include <cstdio>
#include <numeric>

namespace {

using fusile::DType;
using fusile::kDynamic;

constexpr int64_t kSplit = 8;

fusile::Program swap_columns() {
  fusile::Fusion fusion;
  const fusile::Tensor x = fusion.input(DType::F32, {kDynamic, kDynamic, kDynamic});
  const fusile::Tensor first = slice(x, 2, {.stop = kSplit});
  const fusile::Tensor rest = slice(x, 2, {.start = kSplit, .stop = x.size(2)});
  fusion.output(pad(-rest, 2, 0, first.size(2)) + pad(first, 2, rest.size(2), 0));
  return fusile::Program(fusion);
}

/// Runs the program at one shape, and says whether it did its job in one kernel.
bool demonstrate(const fusile::Program& program, int64_t batch, int64_t rows, int64_t columns) {
  std::vector<float> x(batch * rows * columns);
  std::iota(x.begin(), x.end(), 1.0F);
  const fusile::View view{x.data(), DType::F32, {batch, rows, columns}};

  const std::vector<fusile::Array> outputs = program({view});

  const auto* y = static_cast<const float*>(outputs[0].data);
  int64_t wrong = 0;
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    const bool from_rest = i % columns < columns - kSplit;
    wrong += y[i] != (from_rest ? -x[i + kSplit] : x[i + kSplit - columns]);
  }
  const size_t kernels = program.kernels({view}).size();
  std::printf("%ld x %ld x %ld: %zu kernel, %ld wrong elements\n", batch, rows, columns, kernels,
              wrong);
  return kernels == 1 && wrong == 0;
}

}  // namespace

int main() {
  const fusile::Program program = swap_columns();
  return demonstrate(program, 2, 3, 20) && demonstrate(program, 5, 33, 101) ? 0 : 1;
}
