"""The compiler, as the front ends see it. The headers under `src/ir` give the details."""

import enum
from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias

VERSION: str
FEW_PLACES: int

class Error(ValueError, RuntimeError):
    """An error that the user can fix."""

class OutOfRangeError(Error, IndexError):
    """An index read from a tensor lies outside the axis that it indexes."""

class InternalError(Error):
    """A fault in Fusile itself."""

# Graphs

class DType(enum.Enum):
    Bool = 0
    I8 = 1
    U8 = 2
    I16 = 3
    U16 = 4
    I32 = 5
    U32 = 6
    I64 = 7
    U64 = 8
    F8E4M3 = 9
    F8E5M2 = 10
    F16 = 11
    BF16 = 12
    F32 = 13
    F64 = 14

    @property
    def spelling(self) -> str:
        """As in NumPy and PyTorch: "float32", "float8_e4m3fn"."""
    @property
    def bytes(self) -> int: ...
    @property
    def category(self) -> Literal["bool", "signed", "unsigned", "float"]: ...

class Op(enum.Enum):
    Cast = 0
    Bitcast = 1
    Neg = 2
    Abs = 3
    BitNot = 4
    Signbit = 5
    Floor = 6
    Ceil = 7
    Trunc = 8
    Round = 9
    Sqrt = 10
    Rsqrt = 11
    Exp = 12
    Exp2 = 13
    Expm1 = 14
    Log = 15
    Log2 = 16
    Log10 = 17
    Log1p = 18
    Sin = 19
    Cos = 20
    Tan = 21
    Asin = 22
    Acos = 23
    Atan = 24
    Sinh = 25
    Cosh = 26
    Tanh = 27
    Asinh = 28
    Acosh = 29
    Atanh = 30
    Erf = 31
    Erfc = 32
    Erfinv = 33
    Erfcinv = 34
    Lgamma = 35
    Add = 36
    Sub = 37
    Mul = 38
    Div = 39
    Rem = 40
    Pow = 41
    Min = 42
    Max = 43
    Atan2 = 44
    Hypot = 45
    Nextafter = 46
    Copysign = 47
    BitAnd = 48
    BitOr = 49
    BitXor = 50
    Shl = 51
    Shr = 52
    Gcd = 53
    Eq = 54
    Ne = 55
    Lt = 56
    Le = 57
    Where = 58
    Fma = 59
    Philox = 60

    @property
    def spelling(self) -> str:
        """As in the op table: "add", "bit_and"."""
    @property
    def arity(self) -> int: ...
    @property
    def domain(self) -> Literal["any", "number", "float", "integer", "bits", "int32"]: ...
    @property
    def yields(self) -> Literal["same", "bool", "given"]: ...

class Size:
    """A symbolic integer. `==` compares forms, not values; an int is accepted for any Size."""

    def __init__(self, constant: int) -> None: ...
    @property
    def constant(self) -> int | None: ...
    def __add__(self, other: SizeLike) -> Size: ...
    def __radd__(self, other: int) -> Size: ...
    def __sub__(self, other: SizeLike) -> Size: ...
    def __rsub__(self, other: int) -> Size: ...
    def __mul__(self, other: SizeLike) -> Size: ...
    def __rmul__(self, other: int) -> Size: ...
    def __floordiv__(self, other: SizeLike) -> Size: ...
    def __rfloordiv__(self, other: int) -> Size: ...
    def __mod__(self, other: SizeLike) -> Size: ...
    def __rmod__(self, other: int) -> Size: ...
    def __neg__(self) -> Size: ...
    def __eq__(self, other: object) -> bool: ...
    def __hash__(self) -> int: ...
    @staticmethod
    def min(a: SizeLike, b: SizeLike) -> Size: ...
    @staticmethod
    def max(a: SizeLike, b: SizeLike) -> Size: ...

SizeLike: TypeAlias = Size | int
Sizes: TypeAlias = Sequence[SizeLike]

class Cond:
    """A statement about sizes, for `Builder.require`."""

    @staticmethod
    def less(a: SizeLike, b: SizeLike) -> Cond: ...
    @staticmethod
    def at_most(a: SizeLike, b: SizeLike) -> Cond: ...
    @staticmethod
    def equal(a: SizeLike, b: SizeLike) -> Cond: ...
    def __invert__(self) -> Cond: ...

def axis(i: int) -> Size:
    """In an index: the position along axis `i` of the result (of the updates, in a scatter)."""

def indirect(i: int) -> Size:
    """In an index, as a whole entry: the element of index tensor `i` at the current position."""

def dense_strides(shape: Sizes, order: Sequence[int] = ()) -> list[Size]:
    """Strides without gaps. `order` lists the axes slowest first; row-major if it is empty."""

Value: TypeAlias = int

Normalised: TypeAlias = tuple[Value, Value, Value, Value]
"""A norm's result, and its mean, biased variance and `1 / sqrt(variance + epsilon)`."""

class Window:
    """Pooling windows of one size along an axis. `before` and `after` are its padding."""

    def __init__(
        self,
        size: SizeLike,
        stride: SizeLike,
        before: SizeLike = 0,
        after: SizeLike = 0,
        dilation: SizeLike = 1,
        ceil_mode: bool = False,
    ) -> None: ...

class Pooling:
    """The extents of a result's last axes, and their windows; without any, pooling is adaptive."""

    def __init__(self, extents: Sizes, windows: Sequence[Window] = ()) -> None: ...

class Interpolation(enum.Enum):
    Nearest = 0
    Linear = 1
    Cubic = 2

class Padding(enum.Enum):
    Zeros = 0
    Border = 1
    Reflection = 2

class Coordinates(enum.Enum):
    HalfPixel = 0
    HalfPixelSymmetric = 1
    PyTorchHalfPixel = 2
    AlignCorners = 3
    Asymmetric = 4

class Rounding(enum.Enum):
    HalfDown = 0
    HalfUp = 1
    Floor = 2
    Ceil = 3

class Resampling:
    """The settings of ONNX's Resize; see `src/ir/composites/resampling.h`."""

    def __init__(
        self,
        interpolation: Interpolation = Interpolation.Nearest,
        coordinates: Coordinates = Coordinates.HalfPixel,
        rounding: Rounding = Rounding.HalfDown,
        scales: Sequence[float] = (),
        cubic_coefficient: float = -0.75,
        antialias: bool = False,
        exclude_outside: bool = False,
        regions: Sequence[tuple[float, float]] = (),
        fill: float = 0,
    ) -> None: ...

class Convolution:
    """See src/ir/composites/convolution.h."""

    def __init__(
        self,
        stride: Sizes,
        dilation: Sizes,
        before: Sizes,
        after: Sizes,
        groups: Size | int = 1,
        tf32: bool = False,
    ) -> None: ...

class Attention:
    """See src/ir/composites/attention.h. `dropout` is its probability, seed and offset."""

    def __init__(
        self,
        scale: Value | None = None,
        bias: Value | None = None,
        diagonal: Size | int | None = None,
        dropout: tuple[Value, Value, Value] | None = None,
        tf32: bool = False,
    ) -> None: ...

class Builder:
    """Builds a graph. There is no type promotion, and every `dim` may count from the end."""

    def __init__(self) -> None: ...
    def __str__(self) -> str:
        """The graph, one node to a line."""
    def shape(self, value: Value) -> list[Size]: ...
    def rank(self, value: Value) -> int: ...
    def dtype(self, value: Value) -> DType: ...
    def known_elements(
        self, value: Value, weights: dict[Value, Any], pin: Callable[[Size], int] | None = None
    ) -> list[Size | float] | None:
        """See `src/ir/known_elements.h`. `weights` has the arrays of those that are known."""
    def set_context(self, origin: int, name: str) -> None:
        """Nodes made from now on carry `origin`, and errors start with `name`."""
    def make_deterministic(self) -> None:
        """Scatters on a GPU then apply colliding updates in order, as on the CPU."""

    # Arguments, in the order of a call.
    def input(self, dtype: DType, shape: Sequence[SizeLike | None]) -> Value:
        """An extent of None gets a new symbol. Calls must match any other extent."""
    def weight(self, dtype: DType, shape: Sequence[int], strides: Sequence[int]) -> int:
        """A tensor that stays the same from call to call. See Weights."""
    def in_four_bits(self, weight: int) -> int:
        """An int8 weight whose elements lie in [-8, 7], read from a copy with two to a byte."""
    def integer_input(self) -> Size: ...
    def real_input(self) -> Value:
        """A 0-d float64."""
    def stride(self, input: Value, dim: int) -> Size: ...
    def require(self, cond: Cond, message: str, values: Sizes = ()) -> None:
        """A call that breaks `cond` raises `message`, with `values` in its `{}`s."""

    # Primitives.
    def constant(self, dtype: DType, value: bool | int | float) -> Value:
        """0-d. `value` is converted as by `cast`; an int must fit int64 or uint64."""
    def index(self, shape: Sizes, value: SizeLike) -> Value:
        """int64. `value` may use `axis(i)`; with an empty shape, this is a size as a value."""
    def map(self, op: Op, operands: Sequence[Value]) -> Value:
        """Operands have one type, and broadcast only along extents that are the constant 1."""
    def cast(self, value: Value, dtype: DType) -> Value: ...
    def bitcast(self, value: Value, dtype: DType) -> Value: ...
    def checked(self, value: Value, holds: Value, message: str) -> Value:
        """Returns `value`. A call that uses an element where `holds` is false raises `message`."""
    def reshape(self, value: Value, shape: Sizes) -> Value:
        """One extent may be the constant -1."""
    def view(
        self,
        source: Value,
        shape: Sizes,
        index: Sizes,
        tensors: Sequence[Value] = (),
        wraps: bool = False,
    ) -> Value:
        """The caller keeps `index` inside the source; only `tensors` are checked."""
    def concat(self, pieces: Sequence[Value], dim: int) -> Value: ...
    def reduce(
        self, combiner: Op, value: Value, dims: Sequence[int], keepdim: bool = False
    ) -> Value:
        """By Add, Mul, Min or Max, in the operand's type. With no dims, nothing is reduced."""
    def scan(self, combiner: Op, value: Value, dim: int) -> Value: ...
    def scatter(
        self,
        base: Value,
        updates: Value,
        index: Sizes,
        tensors: Sequence[Value] = (),
        combiner: Op | None = None,
        wraps: bool = False,
    ) -> Value: ...
    def matmul(self, a: Value, b: Value, tf32: bool = False) -> Value:
        """Floats or bytes of rank 2 or more. The result is float32, float64 from float64, or int32
        from integers. With `tf32`, a GPU may round float32 operands to TensorFloat-32."""
    def copy(self, value: Value, strides: Sizes = (), boundary: bool = False) -> Value: ...
    def call(
        self,
        callee: int,
        operands: Sequence[Value],
        sizes: Sizes,
        results: Sequence[tuple[DType, Sizes, Sizes]],
    ) -> list[Value]:
        """Each result is (dtype, shape, strides); empty strides are row-major."""
    def offer(
        self, results: Sequence[Value], own: Sequence[Value], kind: int, prefers_library: bool
    ) -> None:
        """Offers earlier values as alternatives to a call's results. `Program.tune` chooses."""

    # What a call gives back.
    def output(self, value: Value, strides: Sizes = ()) -> None: ...
    def output_size(self, size: SizeLike) -> None: ...
    def update(self, input: Value, value: Value) -> None: ...

    # Views and joins.
    def permute(self, value: Value, dims: Sequence[int]) -> Value: ...
    def expand(self, value: Value, shape: Sizes) -> Value:
        """May add leading axes; -1 keeps an extent. Only extents that are the constant 1 grow."""
    def broadcast_in_dim(self, value: Value, shape: Sizes, dims: Sequence[int]) -> Value:
        """Axis `i` becomes axis `dims[i]` of the result, then as `expand`."""
    def unsqueeze(self, value: Value, dim: int) -> Value: ...
    def squeeze(self, value: Value, dims: Sequence[int]) -> Value:
        """Requires those extents to be 1."""
    def slice(
        self,
        value: Value,
        dim: int,
        start: SizeLike | None = None,
        stop: SizeLike | None = None,
        step: SizeLike = 1,
    ) -> Value:
        """As in Python. A symbolic step is required to be positive."""
    def narrow(
        self, value: Value, dim: int, start: SizeLike, length: SizeLike, step: SizeLike = 1
    ) -> Value:
        """`length` elements from `start`, with no wrapping or clamping: they must all exist."""
    def select(self, value: Value, dim: int, position: SizeLike) -> Value:
        """Drops the axis. A negative position counts from the end."""
    def flip(self, value: Value, dims: Sequence[int]) -> Value: ...
    def pad(self, value: Value, dim: int, before: SizeLike, after: SizeLike, fill: Value) -> Value:
        """`fill` is 0-d, and is cast. Negative widths crop."""
    def pad_from_self(
        self,
        value: Value,
        dim: int,
        before: SizeLike,
        after: SizeLike,
        mode: Literal["reflect", "replicate", "circular"],
    ) -> Value: ...
    def windows(
        self, value: Value, dim: int, size: SizeLike, step: SizeLike, dilation: SizeLike = 1
    ) -> Value:
        """As `Tensor.unfold`: `dim` indexes the windows, and a new last axis their elements."""
    def slice_scatter(
        self,
        base: Value,
        updates: Value,
        dim: int,
        start: SizeLike | None = None,
        stop: SizeLike | None = None,
        step: SizeLike = 1,
    ) -> Value: ...
    def full(self, shape: Sizes, fill: Value) -> Value:
        """`fill` is 0-d."""
    def iota(self, length: SizeLike, start: SizeLike = 0, step: SizeLike = 1) -> Value:
        """int64."""

    # Indexing by tensors. With `wraps`, negative indices count from the end.
    def index_select(self, value: Value, dim: int, index: Value, wraps: bool = False) -> Value:
        """The axes of `index`, which may have any rank, take the place of `dim`."""
    def gather(self, value: Value, dim: int, index: Value, wraps: bool = False) -> Value:
        """As `torch.gather`."""
    def take_along_axis(self, value: Value, dim: int, index: Value, wraps: bool = False) -> Value:
        """As `gather`, but the other axes broadcast."""
    def scatter_along(
        self, base: Value, dim: int, index: Value, source: Value, combiner: Op | None = None
    ) -> Value:
        """As `torch.scatter`. `source` may be 0-d."""

    # Composites. Results have the operand's type; narrow floats are float32 inside.
    def mean(self, value: Value, dims: Sequence[int], keepdim: bool = False) -> Value: ...
    def var_mean(
        self, value: Value, dims: Sequence[int], correction: float = 1, keepdim: bool = False
    ) -> tuple[Value, Value]: ...
    def softmax(self, value: Value, dim: int) -> Value: ...
    def log_softmax(self, value: Value, dim: int) -> Value: ...
    def argmax(self, value: Value, dim: int, keepdim: bool = False) -> Value:
        """int64: the first NaN, or else the first of the largest. The axis must not be empty."""
    def argmin(self, value: Value, dim: int, keepdim: bool = False) -> Value: ...
    def argsort(self, value: Value, dim: int, count: int, descending: bool) -> Value:
        """The first `count` indices of a stable sort. Quadratic if `count` exceeds FEW_PLACES."""
    def grouped_matmul(self, a: Value, weights: Value, ends: Value, tf32: bool = False) -> Value:
        """Multiplies each run of rows of `a` by its own matrix. Rows after the last give zeros."""
    def floor_divide(self, a: Value, b: Value) -> Value:
        """Python's `//`."""
    def remainder(self, a: Value, b: Value) -> Value:
        """Python's `%`."""
    def uniform(self, shape: Sizes, dtype: DType, seed: Value, offset: Value) -> Value:
        """In [0, 1). Each pair of 0-d int64 `seed` and `offset` gives an unrelated stream."""
    def normal(self, shape: Sizes, dtype: DType, seed: Value, offset: Value) -> Value:
        """Mean 0 and variance 1; otherwise as `uniform`."""

    # Activations.
    def relu(self, value: Value) -> Value: ...
    def leaky_relu(self, value: Value, slope: Value) -> Value:
        """The slope broadcasts to the operand, which makes this PReLU too."""
    def elu(self, value: Value, alpha: float = 1) -> Value: ...
    def celu(self, value: Value, alpha: float = 1) -> Value: ...
    def selu(self, value: Value, alpha: float = ..., scale: float = ...) -> Value: ...
    def sigmoid(self, value: Value) -> Value: ...
    def silu(self, value: Value) -> Value: ...
    def gelu(self, value: Value, approximate: bool = False) -> Value: ...
    def softplus(self, value: Value) -> Value: ...
    def mish(self, value: Value) -> Value: ...
    def hardsigmoid(self, value: Value, slope: float = ..., offset: float = 0.5) -> Value: ...
    def hardswish(self, value: Value) -> Value: ...
    def silu_backward(self, grad: Value, value: Value) -> Value: ...
    def gelu_backward(self, grad: Value, value: Value, approximate: bool = False) -> Value: ...

    # Norms. Parameters have any float type, and `epsilon` is 0-d. Statistics and gradients are
    # float32, or float64 from float64. Gradients are those of the operand, the weight and the bias.
    def layer_norm(
        self,
        value: Value,
        dims: Sequence[int],
        weight: Value | None,
        bias: Value | None,
        epsilon: Value,
    ) -> Normalised:
        """The weight and the bias broadcast to the operand. The statistics keep its rank."""
    def rms_norm(
        self,
        value: Value,
        dims: Sequence[int],
        weight: Value | None,
        bias: Value | None,
        epsilon: Value,
    ) -> Value: ...
    def normalize(self, value: Value, dims: Sequence[int], p: float, epsilon: float) -> Value:
        """`x / max(norm, epsilon)`, with the p-norm."""
    def group_norm(
        self,
        value: Value,
        groups: SizeLike,
        weight: Value | None,
        bias: Value | None,
        epsilon: Value,
    ) -> Normalised:
        """The operand is [batch, channels, ...]. The statistics are [batch, groups]."""
    def instance_norm(
        self, value: Value, weight: Value | None, bias: Value | None, epsilon: Value
    ) -> Normalised: ...
    def batch_norm(
        self,
        value: Value,
        dim: int,
        given: tuple[Value, Value] | None,
        weight: Value | None,
        bias: Value | None,
        epsilon: Value,
    ) -> Normalised:
        """Axis `dim` holds the channels. The mean and variance are computed unless `given`."""
    def layer_norm_backward(
        self,
        grad: Value,
        value: Value,
        dims: Sequence[int],
        mean: Value,
        rstd: Value,
        weight: Value | None,
    ) -> tuple[Value, Value, Value]: ...
    def batch_norm_backward(
        self,
        grad: Value,
        value: Value,
        dim: int,
        mean: Value,
        rstd: Value,
        weight: Value | None,
        training: bool,
    ) -> tuple[Value, Value, Value]: ...

    # Pooling and resampling, of the last axes. A gradient is given its operand's shape.
    def pooled_extents(self, value: Value, windows: Sequence[Window]) -> list[Size]:
        """Checks the windows, and counts them along each axis."""
    def max_pool(self, value: Value, pooling: Pooling) -> tuple[Value, Value]:
        """The maxima, and their int64 positions in the flattened pooled axes."""
    def avg_pool(
        self,
        value: Value,
        pooling: Pooling,
        counts_padding: bool = True,
        divisor: SizeLike | None = None,
    ) -> Value: ...
    def max_pool_backward(
        self, grad: Value, shape: Sizes, pooling: Pooling, winners: Value
    ) -> Value: ...
    def avg_pool_backward(
        self,
        grad: Value,
        shape: Sizes,
        pooling: Pooling,
        counts_padding: bool = True,
        divisor: SizeLike | None = None,
    ) -> Value: ...
    def resize(self, value: Value, extents: Sizes, how: Resampling) -> Value: ...
    def grid_sample(
        self,
        image: Value,
        grid: Value,
        interpolation: Interpolation,
        padding: Padding,
        align_corners: bool,
    ) -> Value: ...
    def convolution(self, image: Value, weight: Value, settings: Convolution) -> Value: ...
    def transposed_convolution(
        self, grad: Value, weight: Value, extents: Sizes, settings: Convolution
    ) -> Value: ...
    def convolution_weight_gradient(
        self, grad: Value, image: Value, window: Sizes, settings: Convolution
    ) -> Value: ...
    def attention(
        self, query: Value, key: Value, value: Value, settings: Attention
    ) -> tuple[Value, Value, Value]:
        """The output, and two terms that add up to the log-sum-exp: `maximum` and `log_sum`."""
    def attention_backward(
        self,
        grad: Value,
        query: Value,
        key: Value,
        value: Value,
        output: Value,
        maximum: Value,
        log_sum: Value,
        settings: Attention,
    ) -> tuple[Value, Value, Value, Value]:
        """The gradients of query, key, value and the scores."""

# The independent evaluator

Bits: TypeAlias = tuple[DType, Any]
"""A tensor: its type, and a NumPy array of its elements' bit patterns."""

class Expected:
    """A tensor whose elements each admit a range of right answers."""

    @property
    def dtype(self) -> DType: ...
    @property
    def shape(self) -> list[int]: ...
    @property
    def evaluated_count(self) -> int:
        """How many elements it holds: all, unless a Budget ran out."""
    @property
    def unknown_count(self) -> int:
        """How many evaluated elements admit any answer, because rounding could go either way."""
    def write(self, tensor: Bits, /) -> None: ...
    def fault_in(self, answer: Bits, /) -> str | None: ...

class Budget:
    """Bounds on the evaluator's time and memory; see `src/reference/evaluate.h`."""

    def __init__(
        self, first_work: int, further_work: int, result_elements: int, cached_elements: int
    ) -> None: ...

def evaluate(
    builder: Builder,
    arguments: list[Bits | int | float],
    callees: list[NativeCallee | Callable[[list[Bits], list[int], list[Bits]], None]],
    budget: Budget | None = None,
) -> tuple[list[Expected], list[tuple[int, Expected]], list[int]]:
    """The outputs, the updated arguments and the size outputs. Callees fill in their results."""

def evaluate_sizes(
    builder: Builder, arguments: Sequence[Sequence[int]], sizes: Sequence[Size], /
) -> list[int]:
    """The sizes' values in a call. Each argument is given as its shape, `[integer]` or `[]`."""

# Running graphs

class NativeCallee:
    """A library call written in C++: see `python/bindings/bindings.h`."""

rank: NativeCallee
"""Sorts host keys; see `src/runtime/sort.h`."""

class Candidate:
    @property
    def name(self) -> str: ...
    @property
    def seconds(self) -> float: ...
    @property
    def is_chosen(self) -> bool: ...

class Step:
    """A kernel of a plan, or a library call if `callee` is not None."""

    @property
    def candidates(self) -> list[Candidate]: ...
    @property
    def callee(self) -> int | None: ...
    @property
    def name(self) -> str: ...
    @property
    def schedule(self) -> str: ...
    @property
    def source(self) -> str: ...
    @property
    def boundary(self) -> str: ...
    @property
    def origins(self) -> list[int]: ...
    @property
    def bytes(self) -> int: ...
    @property
    def seconds(self) -> float | None: ...

class Report:
    @property
    def guards(self) -> list[str]: ...
    @property
    def steps(self) -> list[Step]: ...

class Weights:
    """One Program's weights, and the values precomputed from them.

    The weights' memory must last through each call. Two weights at one address must have different
    stamps, unless they have the same elements. Values that `previous` computed from unchanged
    weights are reused.
    """

    copies: object  # may hold the owners of the weights' memory
    counters: object  # may hold what the stamps are made from
    def __init__(
        self, arrays: list[Any], stamps: Sequence[str], previous: Weights | None = None
    ) -> None: ...

class Watch:
    """A cache of Weights, keyed by the tensors at these positions of a list. An entry is valid
    until the tensors' locations, versions or sampled first bytes change."""

    def __init__(self, positions: Sequence[int]) -> None: ...
    def locations_in(self, arguments: list[Any]) -> list[int]:
        """Each location changes with the address of its tensor or of its version counter."""
    def find(self, arguments: list[Any]) -> Weights | None: ...
    def add(
        self,
        arguments: list[Any],
        versions: Sequence[int],
        samples: Sequence[bytes],
        value: Weights,
    ) -> int:
        """A negative version is not checked. Returns the key that `forget` takes."""
    def forget(self, key: int) -> None: ...

class Program:
    """A finished graph, compiled on demand for each device and class of sizes.

    A Python callee gets its operands as arrays and then its sizes as ints, all positional, and
    returns one array or a sequence of them, by result slot. Each such call counts as a fallback.

    Outputs and operands are PyTorch tensors if `torch` is set, if any argument is one or if the
    call runs on a GPU; otherwise they are NumPy arrays. Kernels show in `torch.profiler` by name.
    With `replays`, consecutive kernels on a GPU are launched as one CUDA graph.
    """

    threads: int  # that a call uses on the CPU; if 0, OpenMP's count
    def __init__(
        self,
        builder: Builder,
        callees: Sequence[Callable[..., Any] | NativeCallee] = (),
        *,
        torch: bool = False,
        replays: bool = False,
    ) -> None: ...
    def __call__(
        self, arguments: Sequence[Any], device: str | None = None, weights: Weights | None = None
    ) -> list[Any]:
        """Returns the outputs and then the size outputs.

        Arguments are PyTorch tensors, NumPy or DLPack arrays, ints, floats and bools. `device`
        ("cpu", "cuda" or "cuda:1") is needed only if no argument determines the device.
        """

    def report(
        self,
        arguments: Sequence[Any],
        device: str | None = None,
        weights: Weights | None = None,
        *,
        measure: bool = False,
    ) -> Report:
        """The plan for these arguments. Only with `measure` is it run, once, updates included."""

    def call_if_ready(
        self, arguments: Sequence[Any], device: str | None, weights: Weights | None
    ) -> list[Any] | None:
        """None if the call has no plan yet."""

    def tune(
        self,
        arguments: Sequence[Any],
        device: str | None,
        weights: Weights | None,
        listener: Callable[[int, int], None],
    ) -> None:
        """Makes the call's plan by timing candidates; see `src/compiler/autotune.h`."""

    def inspect(
        self, arguments: Sequence[Any], device: str | None, weights: Weights | None
    ) -> list[tuple[int, int, Any]]:
        """Repeats a call. Gives the step, the origin and the array of each op's stored result."""

    def is_ready(self, arguments: Sequence[Any], device: str | None = None) -> bool:
        """Whether a call on these arguments would find its plan made and loaded."""

    def last_report(self) -> Report | None:
        """The plan that the latest call ran."""

class CacheUsage:
    @property
    def folder(self) -> str: ...
    @property
    def entries(self) -> int: ...
    @property
    def bytes(self) -> int: ...
    @property
    def limit_bytes(self) -> int: ...

def stats() -> dict[str, int]: ...
def count_fallbacks(ops: int) -> None: ...
def cache_usage() -> CacheUsage: ...
def cache_plans(build: str) -> None:
    """Keeps large plans in the cache, for later processes of the same build."""

def on_new_plan(listener: Callable[[], object]) -> None:
    """Calls `listener` whenever a call of a Program for PyTorch has made a new plan."""

def take_used_cache_entries() -> list[tuple[str, bytes]]:
    """The cache entries that this process has read or written since the last call, by name."""

def adopt_cache_entry(name: str, entry: bytes) -> None: ...
def clear_cache() -> None: ...
def describe_cpu() -> str: ...
def describe_gpu(ordinal: int, /) -> str: ...

# Exported models.

class Extent:
    """A fixed extent has no name. Extents with the same name must be equal."""

    def __init__(self, name: str, least: int, most: int, example: int) -> None: ...
    @property
    def name(self) -> str: ...
    @property
    def least(self) -> int: ...
    @property
    def most(self) -> int: ...
    @property
    def example(self) -> int: ...

class Port:
    """An argument or an output. See `Port` in src/model/format.h."""

    def __init__(
        self, name: str, role: str, extents: Sequence[Extent], order: Sequence[int]
    ) -> None: ...
    @property
    def name(self) -> str: ...
    @property
    def role(self) -> str: ...
    @property
    def kind(self) -> str: ...
    @property
    def dtype(self) -> str: ...
    @property
    def extents(self) -> list[Extent]: ...
    @property
    def order(self) -> list[int]: ...
    @property
    def is_updated(self) -> bool: ...

class Exporter:
    def __init__(self, path: str | PathLike[str]) -> None: ...
    def add_target(
        self,
        name: str,
        builder: Builder,
        ports: Sequence[Port],
        initial: list[Any],
        weights: list[Any],
        output_names: Sequence[str],
        listener: Callable[[str, int, int], None],
    ) -> None:
        """`listener` gets the phase, the work done and the total, or 0 if that is unknown."""
    def finish(self) -> None: ...
    def discard(self) -> None: ...

def cpu_targets() -> list[str]: ...
def default_cpu_targets() -> list[str]: ...
def cuda_targets() -> list[str]: ...

class State:
    def reset(self) -> None: ...
    def copy(self) -> State: ...

class Model:
    def __init__(
        self, path: str | PathLike[str], device: str | None, threads: int | None
    ) -> None: ...
    @property
    def inputs(self) -> list[Port]: ...
    @property
    def state(self) -> list[Port]: ...
    @property
    def outputs(self) -> list[Port]: ...
    @property
    def target(self) -> str: ...
    def new_state(self) -> State: ...
    def run(self, inputs: Sequence[object], state: State | None) -> list[Any]: ...
    def time(self, inputs: Sequence[object], state: State | None) -> list[tuple[str, float]]: ...

class Contents:
    @property
    def version(self) -> int: ...
    @property
    def bytes(self) -> int: ...
    @property
    def inputs(self) -> list[Port]: ...
    @property
    def state(self) -> list[Port]: ...
    @property
    def outputs(self) -> list[Port]: ...
    @property
    def targets(self) -> list[tuple[str, int, list[str], int, int, bool]]:
        """Per target: name, plans, kernels, bytes of code and of weights, and if it runs here."""

def inspect_file(path: str | PathLike[str]) -> Contents: ...
