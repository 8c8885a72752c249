// Fusile's C++ API: describe a tensor program once, then run it at any size on the CPU or a GPU.
//
//   fusile::Fusion fusion;
//   const auto x = fusion.input(fusile::DType::F32, {fusile::kDynamic, fusile::kDynamic});
//   fusion.output(softmax(x * 2, -1));
//   const fusile::Program program(fusion);
//   const auto outputs = program({fusile::View{data, fusile::DType::F32, {rows, columns}}});
//
// Every `dim` may count from the end. Mistakes raise a std::runtime_error that says what to do.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace fusile {

namespace detail {
struct Access;
struct Formula;
struct Recording;
struct Compiled;
}  // namespace detail

// clang-format off
enum class DType : uint8_t {
  Bool, I8, U8, I16, U16, I32, U32, I64, U64, F8E4M3, F8E5M2, F16, BF16, F32, F64
};
// clang-format on

/// An integer that may be known only when the program runs, such as an extent.
class Size {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Size(int64_t constant);
  /// It must be a whole number, and so must any quotient that it is part of.
  Size(std::floating_point auto constant) : Size(of_real(constant)) {}
  // NOLINTEND(google-explicit-constructor)
  std::optional<int64_t> constant() const;

 private:
  friend detail::Access;
  Size() = default;
  static Size of_real(double constant);
  std::shared_ptr<const detail::Formula> formula_;
};

Size operator+(const Size& a, const Size& b);
Size operator-(const Size& a, const Size& b);
Size operator-(const Size& a);
Size operator*(const Size& a, const Size& b);
/// Rounds down, and `%` has the divisor's sign. Both give 0 for a divisor of 0.
Size operator/(const Size& a, const Size& b);
Size operator%(const Size& a, const Size& b);
Size min(const Size& a, const Size& b);
Size max(const Size& a, const Size& b);

using Shape = std::vector<Size>;
using Dims = std::vector<int>;

/// In the shape of an input: any extent.
inline constexpr int64_t kDynamic = -1;

/// A value in a fusion. It holds no data, and is cheap to copy.
class Tensor {
 public:
  DType dtype() const;
  int rank() const;
  Size size(int dim) const;
  Shape shape() const;

 private:
  friend detail::Access;
  Tensor() = default;
  std::shared_ptr<detail::Recording> recording_;
  int value_ = 0;
};

/// A tensor, or a number that is converted to the type of the op's tensor operands.
class Operand {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Operand(Tensor tensor) : value_(std::move(tensor)) {}
  Operand(Size size) : value_(std::move(size)) {}
  Operand(std::integral auto number) : value_(Size(static_cast<int64_t>(number))) {
    if (number > 0 && static_cast<int64_t>(number) < 0) value_ = static_cast<uint64_t>(number);
  }
  Operand(std::floating_point auto number) : value_(static_cast<double>(number)) {}
  // NOLINTEND(google-explicit-constructor)

 private:
  friend detail::Access;
  std::variant<Tensor, Size, double, uint64_t> value_;
};

/// A program being described. Use it, and its tensors, from one thread at a time. A copy is another
/// handle to the same program. If an op throws, the requirements on sizes that it had added stay.
class Fusion {
 public:
  Fusion();

  // Arguments, in the order of a call.

  /// Each extent is `kDynamic`, a constant, or a Size that the argument must match. Only an extent
  /// declared as 1 broadcasts.
  Tensor input(DType dtype, const Shape& shape);
  Size integer_input();
  /// 0-d: a `double` argument, cast to `dtype`.
  Tensor real_input(DType dtype = DType::F64);

  Tensor full(const Shape& shape, const Operand& fill, DType dtype);
  /// The result is int64.
  Tensor iota(const Size& length, const Size& start = 0, const Size& step = 1);
  /// In [0, 1). Each pair of `seed` and `offset` gives an unrelated stream.
  Tensor uniform(const Shape& shape, DType dtype, const Size& seed, const Size& offset = 0);
  Tensor normal(const Shape& shape, DType dtype, const Size& seed, const Size& offset = 0);

  /// Each call returns a new array. `order` lists its axes slowest first; row-major if empty.
  void output(const Tensor& value, const Dims& order = {});
  /// Each call writes `value` into the caller's memory behind `input`.
  void update(const Tensor& input, const Tensor& value);

  /// The graph, one node to a line.
  std::string text() const;

 private:
  friend detail::Access;
  std::shared_ptr<detail::Recording> recording_;
};

// Elementwise. Tensors must have one type, and broadcast as in NumPy along extents declared as 1.

Tensor cast(const Tensor& x, DType dtype);
Tensor bitcast(const Tensor& x, DType dtype);

// clang-format off
#define FUSILE_UNARY_FUNCTIONS(F)                                                              \
  F(operator-, Neg) F(operator~, BitNot) F(abs, Abs) F(signbit, Signbit)                       \
  F(floor, Floor) F(ceil, Ceil) F(trunc, Trunc) F(round, Round) F(sqrt, Sqrt) F(rsqrt, Rsqrt)  \
  F(exp, Exp) F(exp2, Exp2) F(expm1, Expm1) F(log, Log) F(log2, Log2) F(log10, Log10)          \
  F(log1p, Log1p) F(sin, Sin) F(cos, Cos) F(tan, Tan) F(asin, Asin) F(acos, Acos)              \
  F(atan, Atan) F(sinh, Sinh) F(cosh, Cosh) F(tanh, Tanh) F(asinh, Asinh) F(acosh, Acosh)      \
  F(atanh, Atanh) F(erf, Erf) F(erfc, Erfc) F(erfinv, Erfinv) F(erfcinv, Erfcinv)              \
  F(lgamma, Lgamma)
#define FUSILE_BINARY_FUNCTIONS(F)                                                             \
  F(operator+, Add) F(operator-, Sub) F(operator*, Mul) F(operator/, Div) F(operator%, Rem)    \
  F(operator&, BitAnd) F(operator|, BitOr) F(operator^, BitXor)                                \
  F(operator<<, Shl) F(operator>>, Shr)                                                        \
  F(operator==, Eq) F(operator!=, Ne) F(operator<, Lt) F(operator<=, Le)                       \
  F(minimum, Min) F(maximum, Max) F(pow, Pow) F(atan2, Atan2) F(hypot, Hypot)                  \
  F(nextafter, Nextafter) F(copysign, Copysign) F(gcd, Gcd)
// clang-format on

#define FUSILE_DECLARE(name, op) Tensor name(const Tensor& x);
FUSILE_UNARY_FUNCTIONS(FUSILE_DECLARE)
#undef FUSILE_DECLARE
#define FUSILE_DECLARE(name, op) Tensor name(const Operand& a, const Operand& b);
FUSILE_BINARY_FUNCTIONS(FUSILE_DECLARE)
#undef FUSILE_DECLARE

Tensor operator>(const Operand& a, const Operand& b);
Tensor operator>=(const Operand& a, const Operand& b);
Tensor sigmoid(const Tensor& x);
/// Python's `//` and `%`. The operators `/` and `%` truncate integers, as C++ does.
Tensor floor_divide(const Operand& a, const Operand& b);
Tensor remainder(const Operand& a, const Operand& b);
Tensor fma(const Operand& a, const Operand& b, const Operand& c);
Tensor where(const Tensor& condition, const Operand& a, const Operand& b);

// Data movement. These ops need no kernel of their own.

/// One extent may be -1.
Tensor reshape(const Tensor& x, const Shape& shape);
Tensor permute(const Tensor& x, const Dims& dims);
/// May add leading axes; -1 keeps an extent.
Tensor expand(const Tensor& x, const Shape& shape);
Tensor unsqueeze(const Tensor& x, int dim);
Tensor squeeze(const Tensor& x, const Dims& dims);
Tensor flip(const Tensor& x, const Dims& dims);

/// Python's `start:stop:step`.
struct Slice {
  std::optional<Size> start{}, stop{};
  Size step = 1;
};
Tensor slice(const Tensor& x, int dim, const Slice& slice);
/// Returns `base` with the given slice replaced by `updates`.
Tensor slice_scatter(const Tensor& base, const Tensor& updates, int dim, const Slice& slice);
/// Drops the axis.
Tensor select(const Tensor& x, int dim, const Size& position);
/// Negative widths crop.
Tensor pad(const Tensor& x, int dim, const Size& before, const Size& after,
           const Operand& fill = 0);
Tensor cat(const std::vector<Tensor>& pieces, int dim);
/// Sliding windows. Axis `dim` of the result indexes the windows, and a new last axis indexes the
/// elements of each window.
Tensor windows(const Tensor& x, int dim, const Size& size, const Size& step);

// Indexing by integer tensors, as in PyTorch.

Tensor index_select(const Tensor& x, int dim, const Tensor& index);
Tensor gather(const Tensor& x, int dim, const Tensor& index);
Tensor scatter(const Tensor& base, int dim, const Tensor& index, const Operand& source);
Tensor scatter_add(const Tensor& base, int dim, const Tensor& index, const Operand& source);

// Reductions, scans and products. Results keep the operand's type.

Tensor sum(const Tensor& x, const Dims& dims, bool keepdim = false);
Tensor prod(const Tensor& x, const Dims& dims, bool keepdim = false);
Tensor amax(const Tensor& x, const Dims& dims, bool keepdim = false);
Tensor amin(const Tensor& x, const Dims& dims, bool keepdim = false);
Tensor mean(const Tensor& x, const Dims& dims, bool keepdim = false);
std::pair<Tensor, Tensor> var_mean(const Tensor& x, const Dims& dims, double correction = 1,
                                   bool keepdim = false);
/// The result is int64.
Tensor argmax(const Tensor& x, int dim, bool keepdim = false);
Tensor argmin(const Tensor& x, int dim, bool keepdim = false);
Tensor softmax(const Tensor& x, int dim);
Tensor log_softmax(const Tensor& x, int dim);
Tensor cumsum(const Tensor& x, int dim);
Tensor cumprod(const Tensor& x, int dim);
/// The operands have rank 2 or more. Their leading axes broadcast.
Tensor matmul(const Tensor& a, const Tensor& b);

// Activations, as in PyTorch.

Tensor relu(const Tensor& x);
/// With a tensor of slopes, which broadcasts to `x`, this is PReLU.
Tensor leaky_relu(const Tensor& x, const Operand& slope = 0.01);
Tensor elu(const Tensor& x, double alpha = 1);
Tensor celu(const Tensor& x, double alpha = 1);
Tensor selu(const Tensor& x);
Tensor silu(const Tensor& x);
enum class GeluForm : uint8_t { Erf, Tanh };
Tensor gelu(const Tensor& x, GeluForm form = GeluForm::Erf);
Tensor softplus(const Tensor& x);
Tensor mish(const Tensor& x);
/// `slope * x + offset`, clamped between 0 and 1.
Tensor hardsigmoid(const Tensor& x, double slope = 1.0 / 6, double offset = 0.5);
Tensor hardswish(const Tensor& x);

// Norms. Their parameters may have any float type; the result has that of `x`.

struct NormOptions {
  std::optional<Tensor> weight{}, bias{};  // the result is `normalised * weight + bias`
  Operand epsilon = 1e-5;                  // a scalar, added under the square root
};

/// Over `dims`. The weight and the bias broadcast to `x`.
Tensor layer_norm(const Tensor& x, const Dims& dims, const NormOptions& options = {});
Tensor rms_norm(const Tensor& x, const Dims& dims, const NormOptions& options = {});
/// `x` is [batch, channels, ...]. Each parameter has one element per channel.
Tensor group_norm(const Tensor& x, const Size& groups, const NormOptions& options = {});
Tensor instance_norm(const Tensor& x, const NormOptions& options = {});
Tensor batch_norm(const Tensor& x, const Tensor& mean, const Tensor& variance,
                  const NormOptions& options = {});
/// `x / max(norm, epsilon)`, with the p-norm over `dims`. `p` is positive, and may be infinite.
Tensor normalize(const Tensor& x, const Dims& dims, double p = 2, double epsilon = 1e-12);

// Pooling and resampling. Each window or extent is for one of the last axes of `x`.

struct PoolWindow {
  Size size, stride;
  Size before = 0, after = 0;  // padding; must be less than the window's span
  Size dilation = 1;
  // Allows a last window that extends past the padding, if it starts before the end padding.
  bool ceil_mode = false;
};

Tensor max_pool(const Tensor& x, const std::vector<PoolWindow>& windows);
/// With `count_padding` the padding is averaged in as zeros. Otherwise it is left out.
Tensor avg_pool(const Tensor& x, const std::vector<PoolWindow>& windows, bool count_padding = true);
/// With n elements and m windows, window i runs from floor(i * n / m) up to ceil((i + 1) * n / m).
Tensor adaptive_max_pool(const Tensor& x, const Shape& extents);
Tensor adaptive_avg_pool(const Tensor& x, const Shape& extents);

/// The settings of ONNX's Resize, with its defaults.
struct ResizeOptions {
  enum class Mode : uint8_t { Nearest, Linear, Cubic };
  /// Where position i of the result lies in `x`, when n elements become m at scale s.
  enum class Coordinates : uint8_t {
    HalfPixel,           // (i + 0.5) / s - 0.5
    HalfPixelSymmetric,  // the same, shifted so that the centres meet even if m is not n * s
    PyTorchHalfPixel,    // as HalfPixel, but 0 if m is 1
    AlignCorners,        // i * (n - 1) / (m - 1)
    Asymmetric,          // i / s
  };
  /// Which element `Mode::Nearest` takes.
  enum class Rounding : uint8_t { HalfDown, HalfUp, Floor, Ceil };

  Mode mode = Mode::Nearest;
  Coordinates coordinates = Coordinates::HalfPixel;
  Rounding rounding = Rounding::HalfDown;
  std::vector<double> scales{};  // one for each extent, at float32's precision; m / n if empty
  double cubic_coefficient = -0.75;
  bool antialias = false;  // when shrinking, the filter is widened by 1 / s
  // Elements beyond an edge get zero weight, instead of repeating the edge element.
  bool exclude_outside = false;
};

Tensor resize(const Tensor& x, const Shape& extents, const ResizeOptions& options = {});

// Running.

/// The device number of the host. Any other number is the ordinal of a CUDA GPU.
inline constexpr int kCpu = -1;

/// Memory that someone else owns, described as in DLPack.
struct View {
  void* data = nullptr;  // the element at index 0
  DType dtype = DType::F32;
  std::vector<int64_t> shape{};
  std::vector<int64_t> strides{};  // in elements; row-major if empty
  int device = kCpu;
};

/// An output. Its memory lasts as long as any copy of `owner`.
struct Array : View {
  std::shared_ptr<void> owner;
};

using Argument = std::variant<View, int64_t, double>;

struct RunOptions {
  void* stream = nullptr;       // the CUstream or cudaStream_t that GPU work is queued on
  std::optional<int> device{};  // needed only if no argument determines the device
};

struct Kernel {
  std::string name, schedule, source;
};

/// A finished fusion, compiled on first use for each device and class of sizes. Copies share their
/// kernels, and may be called from several threads at once.
class Program {
 public:
  explicit Program(const Fusion& fusion);

  /// On a GPU the work is only queued.
  std::vector<Array> operator()(const std::vector<Argument>& arguments,
                                const RunOptions& options = {}) const;
  /// The kernels that such a call would launch, in order. Nothing is built or run.
  std::vector<Kernel> kernels(const std::vector<Argument>& arguments,
                              const RunOptions& options = {}) const;

 private:
  std::shared_ptr<const detail::Compiled> compiled_;
};

}  // namespace fusile
