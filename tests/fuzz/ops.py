"""The ops that programs are drawn from. Each takes the draft and an operand, and adds steps.

An op need not be careful: whatever the builder or a call refuses is taken back.
"""

from fusile._core import DType, Op
from tests.fuzz.draft import CALLS, ONE, Rejected, elements, listed

WEIGHTS = {}
COMBINERS = {Op.Add: 6, Op.Max: 2, Op.Min: 1, Op.Mul: 0.7}
# Exact ops come most often, since the evaluator can judge every bit of what follows them.
_COMMON = {Op.Add: 40, Op.Mul: 25, Op.Sub: 20, Op.Neg: 8, Op.Abs: 4, Op.Max: 6, Op.Exp: 5, Op.Lt: 4}


def op(weight):
    def register(function):
        WEIGHTS[function] = weight
        return function

    return register


# Operands


def as_type(d, x, dtype):
    return x if x.dtype == dtype else d.add(f"b.cast({x}, {dtype})")


def as_float(d, x):
    return x if x.is_float else as_type(d, x, DType.F32)


def scalar(d, dtype):
    if d.chance(0.2):
        passed = [d.choice([0.0, 0.5, 1.0, 2.0, 3.25]) for _ in range(CALLS)]
        return as_type(d, d.add("b.real_input()", passed), dtype)
    numbers = [0, 1, 2, 3, -1, 7] + ([0.37, -0.0, -2.5] if dtype.category == "float" else [])
    return d.add(f"b.constant({dtype}, {d.choice(numbers)})")


def of_shape(d, dtype, shape, besides=None):
    """A value in use, if one has the shape, or else a new input."""
    fitting = [t for t in d.tensors if t.shape == tuple(shape) and t is not besides]
    if fitting and d.chance(0.75):
        return as_type(d, d.choice(fitting), dtype)
    return d.input(dtype, shape, broadcasts=d.chance(0.5))


def partner(d, x):
    """A value of the same type that broadcasts with `x`."""
    kind = d.weighted({"like": 5, "scalar": 2, "smaller": 3, "row": 2, "moved": 1, "iota": 0.7})
    if kind == "scalar" or x.rank == 0:
        return scalar(d, x.dtype)
    if kind == "like":
        return of_shape(d, x.dtype, x.shape, besides=x)
    if kind == "smaller":
        shape = [extent if d.chance(0.6) else ONE for extent in x.shape]
        return d.input(x.dtype, shape[d.choice([0, d.dim(x)]) :])
    if kind == "row":
        return d.add(f"b.reduce({d.weighted(COMBINERS)}, {x}, {d.dims(x)}, True)")
    if kind == "moved":
        return d.choice([flip, roll, permute])(d, x)
    return as_type(d, positions(d, x), x.dtype)


def positions(d, x):
    a, b = (f"axis({d.dim(x)})" for _ in range(2))
    formula = d.choice([a, a, f"{a} - {b}", f"{a} * 3 + {b}", f"{a} % 3", f"({a} - 5) // 2"])
    return d.add(f"b.index(b.shape({x}), {formula})")


def indices(d, shape, x, dim, wraps):
    """Positions along an axis of `x`: passed in, and now and then out of range, or computed."""
    if d.chance(0.25):
        raw = of_shape(d, DType.I64, shape)
        return d.add(f"b.remainder({raw}, b.index([], {x.size(dim)}))")
    ranges = [range(-n if wraps else 0, n) for n in x.shape[dim]]
    if d.chance(0.05):
        ranges[-1] = range(ranges[-1].start - d.choice([0, 1, 10**6]), ranges[-1].stop + 1)
    return d.input(d.choice([DType.I64, DType.I64, DType.I32]), shape, values=ranges)


def with_extent(x, dim, extent):
    return [*x.shape[:dim], extent, *x.shape[dim + 1 :]]


def other_extent(d, x, dim):
    """One that could replace the extent of `dim` within the budget."""
    return d.extent(d.budget // elements(with_extent(x, dim, ONE)))


# Elementwise


def _suits(candidate, x):
    domains = {"float": ["float", "number"], "bool": ["bits"]}
    fitting = domains.get(x.dtype.category, ["number", "integer", "bits"])
    fitting = fitting + ["any"] + (["int32"] if x.dtype == DType.I32 else [])
    return candidate.domain in fitting and candidate.yields != "given" and candidate != Op.Where


@op(22)
def elementwise(d, x):
    chosen = d.weighted({o: _COMMON.get(o, 1 if o.arity > 1 else 0.4) for o in Op if _suits(o, x)})
    operands = d.shuffled([x] + [partner(d, x) for _ in range(chosen.arity - 1)])
    if chosen in (Op.Div, Op.Rem):
        operands[1] = divisor(d, operands[1])
    return d.add(f"b.map({chosen}, {listed(operands)})")


def divisor(d, x):
    return x if x.is_float else d.add(f"b.map(Op.BitOr, [{x}, b.constant({x.dtype}, 1)])")


@op(0.7)
def python_division(d, x):
    return d.add(f"b.{d.choice(['floor_divide', 'remainder'])}({x}, {divisor(d, partner(d, x))})")


@op(3)
def where(d, x):
    left = positions(d, x) if d.chance(0.5) else x
    right = positions(d, x) if d.chance(0.3) else partner(d, left)
    comparison = d.choice([Op.Lt, Op.Le, Op.Eq, Op.Ne])
    mask = d.add(f"b.map({comparison}, [{left}, {as_type(d, right, left.dtype)}])")
    return d.add(f"b.map(Op.Where, {listed([mask, *d.shuffled([x, partner(d, x)])])})")


@op(6)
def cast(d, x):
    return d.add(f"b.{'bitcast' if d.chance(0.15) else 'cast'}({x}, {d.dtype()})")


# Views and joins


@op(7)
def permute(d, x):
    return d.add(f"b.permute({x}, {d.shuffled(range(x.rank))})")


@op(8)
def slice_(d, x):
    dim = d.dim(x)
    result = d.add(f"b.slice({x}, {dim}, {_bounds(d, x, dim)})")
    if not any(result.shape[dim]):
        raise Rejected
    return result


def _bounds(d, x, dim):
    start, stop = (d.position(x, dim) if d.chance(0.55) else None for _ in range(2))
    step = d.choice([2, 2, 3, -1, -2, d.integer(1, 3)]) if d.chance(0.3) else 1
    return f"{start}, {stop}, {step}"


@op(1.5)
def select(d, x):
    dim = d.dim(x)
    return d.add(f"b.select({x}, {dim}, {d.position(x, dim)})")


@op(1.5)
def flip(d, x):
    return d.add(f"b.flip({x}, {d.dims(x)})")


@op(9)
def reshape(d, x):
    sizes, dim = [x.size(i) for i in range(x.rank)], d.dim(x)
    kind = d.weighted({"merge": 3, "split": 5, "shuffle": 1.5, "flatten": 1, "as before": 2})
    if kind == "merge":
        dim = d.choice(range(x.rank - 1))
        sizes[dim : dim + 2] = [d.choice(["-1", f"{sizes[dim]} * {sizes[dim + 1]}"])]
    elif kind == "split":
        factor = d.choice(_factors(d, x.shape[dim]))
        sizes[dim : dim + 1] = d.shuffled([factor, d.choice(["-1", f"{sizes[dim]} // {factor}"])])
    elif kind == "as before":
        alike = [t for t in d.tensors if t.shape != x.shape]
        model = d.choice([t for t in alike if elements(t.shape) == elements(x.shape)])
        sizes = [model.size(i) for i in range(model.rank)]
    else:
        sizes = d.shuffled(sizes) if kind == "shuffle" else ["-1"]
    return d.add(f"b.reshape({x}, {listed(sizes)})")


def _factors(d, extent):
    candidates = {(k,) * CALLS: k for k in (2, 3, 4, 5, 8, 16, 32)}
    candidates |= {e: t.size(dim) for t in d.tensors for dim, e in enumerate(t.shape)}
    return [
        size
        for factor, size in candidates.items()
        if factor != extent and all(k and n % k == 0 for n, k in zip(extent, factor, strict=True))
    ]


@op(3)
def expand(d, x):
    dim = d.choice(range(x.rank + 1))
    x = d.add(f"b.unsqueeze({x}, {dim})")
    sizes = [d.integer(2, 5) if i == dim else -1 for i in range(x.rank)]
    return d.add(f"b.expand({x}, {listed(sizes)})") if d.chance(0.7) else x


@op(0.5)
def diagonal(d, x):
    index = ["axis(0)", *(f"axis({i})" for i in range(d.choice(range(1, x.rank))))]
    index += ["0"] * (x.rank - len(index))
    if min(map(min, x.shape)) == 0:
        raise Rejected
    shape = [f"Size.min({x.size(0)}, {x.size(1)})", *map(x.size, range(2, x.rank))]
    return d.add(f"b.view({x}, {listed(shape)}, {listed(index)})")


@op(1.5)
def windows(d, x):
    size, step, dilation = d.integer(1, 4), d.integer(1, 3), d.choice([1, 1, 2])
    x = d.add(f"b.windows({x}, {d.dim(x)}, {size}, {step}, {dilation})")
    return d.add(f"b.reduce({d.weighted(COMBINERS)}, {x}, [-1])") if d.chance(0.6) else x


@op(6)
def pad(d, x):
    low, high = d.choice([(0, 1), (0, 3), (0, 3), (0, 20), (-3, 4)])
    widths = f"{d.dim(x)}, {d.integer(low, high)}, {d.integer(low, high)}"
    if d.chance(0.75):
        return d.add(f"b.pad({x}, {widths}, {scalar(d, x.dtype)})")
    mode = d.choice(["reflect", "replicate", "circular"])
    return d.add(f"b.pad_from_self({x}, {widths}, {mode!r})")


@op(6)
def concat(d, x):
    dim, pieces = d.dim(x), [x]
    rest = with_extent(x, dim, ONE)
    for _ in range(d.weighted({1: 8, 2: 3, 3: 1, 14: 0.4})):
        if d.chance(0.6):
            fitting = [
                t for t in d.tensors if t.rank == x.rank and with_extent(t, dim, ONE) == rest
            ]
            pieces.append(as_type(d, d.choice(fitting), x.dtype))
        else:
            extent = other_extent(d, x, dim) if len(pieces) == 1 else d.extent(4)
            pieces.append(d.input(x.dtype, with_extent(x, dim, extent)))
    return d.add(f"b.concat({listed(d.shuffled(pieces))}, {dim})")


@op(2)
def roll(d, x):
    dim = d.dim(x)
    cut = d.position(x, dim)
    head, tail = (d.add(f"b.slice({x}, {dim}, {run})") for run in (f"None, {cut}", cut))
    if d.chance(0.5):
        tail = d.add(f"b.map(Op.Neg, [{tail}])")
    return d.add(f"b.concat([{tail}, {head}], {dim})")


@op(0.7)
def stack(d, x):
    dim = d.choice([*range(x.rank), x.rank, x.rank])
    pieces = [d.add(f"b.unsqueeze({t}, {dim})") for t in (x, of_shape(d, x.dtype, x.shape, x))]
    return d.add(f"b.concat({listed(pieces)}, {dim})")


# Reductions and scans


@op(9)
def reduce(d, x):
    return d.add(f"b.reduce({d.weighted(COMBINERS)}, {x}, {d.dims(x)}, {d.chance(0.4)})")


@op(3)
def normalise(d, x):
    x = as_float(d, x)
    if d.chance(0.6):
        return d.add(f"b.{d.choice(['softmax', 'log_softmax'])}({x}, {d.dim(x)})")
    moment = d.add(f"b.var_mean({x}, {d.dims(x)}, 0, True)[{d.choice([0, 1])}]")
    return d.add(f"b.map(Op.Sub, [{x}, {moment}])")


@op(1)
def position_of_extreme(d, x):
    return d.add(f"b.{d.choice(['argmax', 'argmin'])}({x}, {d.dim(x)}, {d.chance(0.5)})")


@op(2)
def scan(d, x):
    x = d.add(f"b.scan({d.weighted(COMBINERS)}, {x}, {d.dim(x)})")
    # These share the scan's kernel, and leave some of its elements unused.
    return d.choice([where, slice_scatter, overwrite])(d, x) if d.chance(0.5) else x


# Indexing


@op(4)
def gather(d, x):
    dim, wraps = d.dim(x), d.chance(0.3)
    name = d.choice(["index_select", "index_select", "gather", "take_along_axis"])
    shape = with_extent(x, dim, other_extent(d, x, dim))
    if name == "index_select":
        shape = d.choice([[shape[dim]], [shape[dim]], [d.extent(3), shape[dim]], []])
    return d.add(f"b.{name}({x}, {dim}, {indices(d, shape, x, dim, wraps)}, {wraps})")


@op(2.5)
def scatter(d, x):
    dim, wraps = d.dim(x), d.chance(0.3)
    combiner = d.weighted({None: 5, **COMBINERS})
    # Where plain updates collide any may win, so there are few of them.
    extent = other_extent(d, x, dim) if combiner else d.extent(min(x.shape[dim]) // 2)
    shape = with_extent(x, dim, extent)
    updates = of_shape(d, x.dtype, shape)
    whole_slices = [e if i == dim else ONE for i, e in enumerate(shape)]
    places = indices(d, d.choice([shape, whole_slices]), x, dim, wraps)
    index = listed("indirect(0)" if i == dim else f"axis({i})" for i in range(x.rank))
    # The primitive trusts its caller, so this makes a call with other extents an error.
    updates = f"b.expand({updates}, {listed(-1 if i == dim else x.size(i) for i in range(x.rank))})"
    return d.add(f"b.scatter({x}, {updates}, {index}, [{places}], {combiner}, {wraps})")


@op(1)
def read_between_scatters(d, x):
    """The value in the middle is still needed after the second scatter."""
    middle = scatter(d, x)
    read = d.choice([flip, roll, elementwise])(d, middle)
    return d.add(f"b.map(Op.Max, [{scatter(d, middle)}, {as_type(d, read, x.dtype)}])")


@op(2.5)
def slice_scatter(d, x):
    dim = d.dim(x)
    bounds = _bounds(d, x, dim)
    old = d.add(f"b.slice({x}, {dim}, {bounds})")
    new = d.choice([partner, partner, elementwise])(d, old)
    return d.add(f"b.slice_scatter({x}, {new}, {dim}, {bounds})")


@op(0.5)
def overwrite(d, x):
    """A concat that leaves a run of the elements in their places."""
    dim = d.dim(x)
    start, stop = d.position(x, dim), d.position(x, dim)
    runs = [f"None, {start}", f"{start}, {stop}", stop]
    pieces = [d.add(f"b.slice({x}, {dim}, {run})") for run in runs]
    kept = d.choice(pieces)
    pieces = [p if p is kept else of_shape(d, x.dtype, p.shape, besides=p) for p in pieces]
    return d.add(f"b.concat({listed(pieces)}, {dim})")


# Memory


def strides_of(d, x):
    return f"dense_strides(b.shape({x}), {d.shuffled(range(x.rank))})"


@op(1)
def copy(d, x):
    return d.add(f"b.copy({x}, {strides_of(d, x) if d.chance(0.6) else []}, {d.chance(0.4)})")


@op(0.7)
def library_call(d, x):
    return d.add(f"b.call(0, [{x}], [], [(b.dtype({x}), b.shape({x}), {strides_of(d, x)})])[0]")
