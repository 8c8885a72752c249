"""Every op of `fd.ops` beside the PyTorch code that gives its values and nvFuser's result type.

The parameters of a case name its inputs, out of INPUTS.
"""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from fusile import DataType

WIDE = (torch.float32, torch.float64)
HALVES = (torch.float16, torch.bfloat16)
FLOAT8S = (torch.float8_e4m3fn, torch.float8_e5m2)
FLOATS = WIDE + HALVES
SIGNED = (torch.int8, torch.int16, torch.int32, torch.int64)
INTEGERS = (*SIGNED, torch.uint8)
BITS = (*INTEGERS, torch.bool)
NUMBERS = FLOATS + INTEGERS
ALL = (*NUMBERS, torch.bool)
STORED = ALL + FLOAT8S

COLUMNS = 19  # two AVX2 vectors and a tail


def spread(low, high, *shape):
    """Floats between the bounds; as integers, they are scaled up to have several values."""

    def make(dtype, rows):
        extents = [rows if extent is None else extent for extent in shape or (None, COLUMNS)]
        values = torch.rand(extents, dtype=torch.float64) * (high - low) + low
        if dtype == torch.bool:
            return values > (low + high) / 2 if low < 0 else values > 0
        return values.to(dtype) if dtype.is_floating_point else (2 * values).ceil().long().to(dtype)

    return make


def special(dtype, rows):
    values = spread(-3, 3)(dtype, rows)
    if dtype in FLOATS:
        values[:, :8] = torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0, 0.5, 1.5, -2.5])
    return values


def positions(high, *shape):
    def make(_, rows):
        return torch.randint(high, [rows if extent is None else extent for extent in shape])

    return make


INPUTS = {
    "x": spread(-3, 3),
    "y": spread(-3, 3),
    "z": special,
    "positive": spread(0.25, 3),
    "unit": spread(-0.9, 0.9),
    "row": spread(-3, 3, COLUMNS),
    "cube": spread(-1, 1, None, 3, COLUMNS),
    "weight": spread(-1, 1, 7, COLUMNS),
    "bias": spread(-1, 1, 7),
    "mask": lambda _, rows: torch.rand(rows, COLUMNS) > 0.5,
    "picks": positions(COLUMNS, None, 4),
    "places": lambda _, rows: torch.rand(rows, COLUMNS).argsort(1)[:, :4].contiguous(),
    "ids": positions(7, None),
    "columns": positions(COLUMNS, 6),
}


@dataclass(frozen=True)
class Case:
    name: str
    dtypes: tuple
    record: Callable  # takes `fd.ops` and then the inputs
    reference: Callable
    takes_empty: bool = True  # PyTorch refuses some empty inputs

    @property
    def inputs(self):
        return list(inspect.signature(self.reference).parameters)


def wide(x):
    """nvFuser computes on narrow floats in float32, and returns that."""
    return x.float() if x.dtype.is_floating_point and x.itemsize < 4 else x


def real(x):
    """What `exp` and its like make of an operand."""
    return x if x.dtype == torch.float64 else x.float()


def simple(name, dtypes, inputs, function=None, convert=wide):
    """An op that takes just its inputs, and is `torch.<name>` unless `function` says otherwise."""

    def reference(*tensors):
        return (function or getattr(torch, name))(*map(convert, tensors))

    kind = inspect.Parameter.POSITIONAL_ONLY
    reference.__signature__ = inspect.Signature(
        [inspect.Parameter(i, kind) for i in inputs.split()]
    )
    return Case(name, dtypes, lambda ops, *tensors: getattr(ops, name)(*tensors), reference)


def table(names, dtypes, inputs, convert=wide):
    return [simple(name, dtypes, inputs, convert=convert) for name in names.split()]


def same(x):
    return x


def shift_in_zeros(x, count):
    kept = (-1 << (8 * x.itemsize - 1) >> (count.long() - 1)).bitwise_not().to(x.dtype)
    return (x >> count) & kept


def erfcinv(x):
    return torch.erfinv(1 - x.double()).to(x.dtype)


def integer_power(x, exponent):
    return torch.where((exponent < 0) & (x.abs() != 1), 0, x ** exponent.abs())


# fmt: off
FUNCTIONS = [
    *table("atan asinh cos cosh erf erfc exp exp2 expm1 sigmoid sin sinh tan tanh",
           STORED, "unit", real),
    *table("log log10 log1p log2 lgamma reciprocal rsqrt sqrt", STORED, "positive", real),
    *table("acos asin atanh erfinv", FLOATS, "unit", real),
    *table("acosh", ALL, "positive", real),
    simple("erfcinv", FLOATS, "positive", erfcinv, real),
    simple("atan2", ALL, "x y", convert=real),
    simple("nextafter", WIDE, "x y"),
    simple("pow", FLOATS, "positive x"),
    simple("pow", SIGNED, "x unit", integer_power),
    Case("pow 2", NUMBERS, lambda o, x: o.pow(x, 2), lambda x: wide(x) ** 2),
    Case("pow 3", NUMBERS, lambda o, x: o.pow(x, 3), lambda x: wide(x) ** 3),
    simple("silu", FLOATS, "x", F.silu, same),
]

ARITHMETIC = [
    *table("add mul", STORED, "x y"),
    *table("minimum maximum", STORED, "z y"),
    *table("sub", NUMBERS, "x row"),
    *table("neg", NUMBERS + FLOAT8S, "z"),
    *table("abs ceil floor round trunc relu", NUMBERS, "z", same),
    *table("frac", FLOATS, "z", same),
    *table("sign", NUMBERS, "x", same),
    *table("fmod remainder", NUMBERS, "x positive"),
    *table("gcd", INTEGERS, "x y"),
    simple("mod", NUMBERS, "x positive", torch.fmod),
    simple("div", FLOATS, "x positive"),
    simple("div", INTEGERS, "x positive", lambda a, b: a.div(b, rounding_mode="trunc")),
    simple("floordiv", NUMBERS, "x positive", torch.floor_divide),
    simple("truediv", ALL, "x positive", torch.div, real),
    simple("lerp", FLOATS, "x y unit"),
    *(simple(name, STORED, "x", same, same) for name in ("set", "real", "segment_set")),
    Case("addcmul", NUMBERS, lambda o, x, y, z: o.addcmul(x, y, z, 2),
         lambda x, y, z: wide(x) + wide(y) * wide(z) * 2),
    Case("add_alpha", NUMBERS, lambda o, x, y: o.add_alpha(x, y, 3),
         lambda x, y: wide(x) + wide(y) * 3),
    Case("sub_alpha", NUMBERS, lambda o, x, y: o.sub_alpha(x, y, 3),
         lambda x, y: wide(x) - wide(y) * 3),
    Case("clamp", NUMBERS, lambda o, z: (o.clamp(z, 1, 2), o.clamp(z, None, 1)),
         lambda z: (z.clamp(1, 2), z.clamp(None, 1))),
    Case("threshold", NUMBERS, lambda o, z: o.threshold(z, 1, 7), lambda z: F.threshold(z, 1, 7)),
    Case("cast", STORED,
         lambda o, positive: [o.cast(positive, DataType[t]) for t in ("Half", "Int32", "Bool")],
         lambda positive: [wide(positive).to(t) for t in (torch.half, torch.int32, torch.bool)]),
]

LOGIC = [
    *table("eq ne lt le gt ge logical_and logical_or", STORED, "z y"),
    *table("isfinite isinf isnan isneginf isposinf isreal signbit logical_not", STORED, "z"),
    *table("bitwise_not", BITS, "x"),
    *table("bitwise_and bitwise_or bitwise_xor", BITS, "x y"),
    *table("bitwise_left_shift bitwise_right_shift", INTEGERS, "x positive"),
    simple("logical_right_shift", SIGNED, "x positive", shift_in_zeros),
    simple("where", ALL, "mask x row", convert=same),
    Case("lt 300", INTEGERS, lambda o, x: o.lt(x, 300), lambda x: x.long() < 300),
]

SHAPES = [
    Case("reshape", STORED, lambda o, cube: o.reshape(cube, new_shape=[-1, cube.size(2)]),
         lambda cube: cube.flatten(0, 1)),
    Case("permute", STORED, lambda o, cube: o.permute(cube, dims=[2, 0, -2]),
         lambda cube: cube.permute(2, 0, 1)),
    Case("stride_order", STORED, lambda o, x: o.stride_order(x, stride_order=[0, 1]), lambda x: x),
    Case("broadcast", STORED, lambda o, x: o.broadcast(x, is_broadcast_dim=[False, True, False]),
         lambda x: x[:, None]),
    Case("broadcast_in_dim", STORED,
         lambda o, row, x: o.broadcast_in_dim(row, shape=o.shape(x), broadcast_dims=[1]),
         lambda row, x: row.expand_as(x)),
    Case("expand", STORED, lambda o, row: o.expand(row, shape=[2, -1]),
         lambda row: row.expand(2, -1)),
    Case("squeeze", STORED, lambda o, x: o.squeeze(o.broadcast(x, [True, False, False]), dims=[0]),
         lambda x: x),
    Case("squeeze expanded", STORED, lambda o, row: o.squeeze(o.expand(row, [4, -1]), [0], True),
         lambda row: row),
    Case("slice", STORED,
         lambda o, x: o.slice(x, start_indices=[0, 2], end_indices=[999, o.size(x, dim=1) / 2]),
         lambda x: x[:, 2 : COLUMNS // 2]),
    Case("slice strided", STORED, lambda o, x: o.slice(x, [1, -9], [99, -1], strides=[2, 3]),
         lambda x: x[1::2, -9:-1:3]),
    Case("slice backward", ALL, lambda o, row: o.slice(row, [-1], [-99], [-1]),
         lambda row: row.flip(0)),
    Case("slice broadcast", NUMBERS, lambda o, x, y: o.slice(x, [0, 3], [x.size(0), 4]) * y,
         lambda x, y: wide(x[:, 3:4]) * wide(y)),
    Case("select", STORED, lambda o, x: o.select(x, index=-2, dim=1), lambda x: x[:, -2]),
    Case("pad", ALL, lambda o, x: o.pad(x, pad_widths=[2, -3, 0, 1], value=1),
         lambda x: F.pad(x, [2, -3, 0, 1], value=1), takes_empty=False),
    Case("pad zeros", ALL, lambda o, x: o.pad(x, [0, o.at(o.tensor_sizes(x), index=1)]),
         lambda x: torch.cat([x, torch.zeros_like(x)], 1)),
    Case("cat", STORED, lambda o, x, y: (o.cat([x, y, x], dim=-1), o.cat([x, y])),
         lambda x, y: (torch.cat([x, y, x], -1), torch.cat([x, y]))),
    Case("triu", ALL, lambda o, x: o.triu(x, diagonal=2), lambda x: x.triu(2)),
    Case("full", STORED, lambda o, x: o.full(x.shape(), fill_value=3, dtype=x.dtype()),
         lambda x: torch.full(x.shape, 3).to(x.dtype)),
    Case("iota", NUMBERS, lambda o, x: o.iota(length=x.size(0), start=3, step=2, dtype=x.dtype()),
         lambda x: (3 + 2 * torch.arange(len(x))).to(x.dtype)),
    Case("iota of floats", FLOATS, lambda o, x: o.iota(x.size(0), 0.5, -0.25, x.dtype()),
         lambda x: (0.5 - 0.25 * torch.arange(len(x))).to(x.dtype)),
]

INDEXING = [
    Case("index_select", ALL, lambda o, x, columns: o.index_select(x, index=columns, dim=1),
         lambda x, columns: x.index_select(1, columns)),
    Case("gather", ALL, lambda o, x, picks: o.gather(arg1=x, index=picks, dim=1),
         lambda x, picks: x.gather(1, picks)),
    Case("take_along_axis", ALL,
         lambda o, row, picks: o.take_along_axis(o.broadcast(row, [True, False]), picks, dim=-1),
         lambda row, picks: row[picks]),
    Case("scatter", ALL, lambda o, x, places, y: o.scatter(x, index=places, src=y, dim=1),
         lambda x, places, y: x.scatter(1, places, y)),
    Case("scatter a number", ALL, lambda o, x, picks: o.scatter(x, picks, 1, 1),
         lambda x, picks: x.scatter(1, picks, 1)),
    Case("index_put_accumulate", NUMBERS,
         lambda o, weight, ids, x: o.index_put_accumulate(acc=weight, index=ids, value=x),
         lambda weight, ids, x: wide(weight).index_add(0, ids, wide(x)).to(x.dtype)),
    Case("embedding_fwd", FLOATS,
         lambda o, ids, weight: (o.embedding_fwd(ids, weight, None, None, None, None, None),
                                 o.embedding_fwd(input=ids, weight=weight, max_norm=2.5)),
         lambda ids, weight: (weight[ids], weight.renorm(2, 0, 2.5)[ids])),
    Case("argsort", ALL,
         lambda o, z: (o.argsort(z, dim=1, stable=True), o.argsort(z, 0, descending=True)),
         lambda z: (z.argsort(dim=1, stable=True), z.argsort(dim=0, descending=True, stable=True))),
    Case("topk", NUMBERS,
         lambda o, z: (*o.topk(z, k=4, sorted=True), *o.topk(z, 3, dim=1, largest=False)),
         lambda z: (*(t[:, :4] for t in z.sort(descending=True, stable=True)),
                    *(t[:, :3] for t in z.sort(stable=True)))),
]


def scanned(function, x):
    result = function(x.double() if x.dtype.is_floating_point else x.long(), 1)
    return (result[0] if isinstance(result, tuple) else result).to(x.dtype)


REDUCTIONS = [
    Case("sum", ALL, lambda o, x: (o.sum(x, dim=1), o.sum(x, dims=[0], keepdim=True), o.sum(x)),
         lambda x: (x.sum(1), x.sum(0, keepdim=True), x.sum())),
    Case("sum as", STORED, lambda o, x: o.sum(x, [-1], False, DataType.Double),
         lambda x: x.double().sum(1)),
    Case("prod", ALL, lambda o, cube: o.prod(cube, axis=1), lambda cube: cube.prod(1)),
    Case("max", ALL, lambda o, z: o.max(z, 1), lambda z: z.amax(1)),
    Case("min", ALL, lambda o, z: o.min(z, axes=[0]), lambda z: z.amin(0), takes_empty=False),
    Case("var", FLOATS, lambda o, x: o.var(x, dims=[1], correction=0, keepdim=True),
         lambda x: wide(x).var(1, correction=0, keepdim=True), takes_empty=False),
    Case("var_mean", FLOATS, lambda o, x: o.var_mean(x, [1]),
         lambda x: torch.var_mean(wide(x), 1), takes_empty=False),
    Case("welford", FLOATS, lambda o, x: o.welford(x, dims=[1]),
         lambda x: (wide(x).mean(1), (wide(x) - wide(x).mean(1, keepdim=True)).square().sum(1),
                    torch.full([len(x)], COLUMNS))),
    Case("batch_norm", WIDE,
         lambda o, x, row: o.batch_norm(x, row, row, None, None, 0.1, 1e-5, training=True),
         lambda x, row: torch.native_batch_norm(x, row, row, None, None, True, 0.1, 1e-5),
         takes_empty=False),
    Case("cumsum", NUMBERS, lambda o, x: o.cumsum(x, dim=1), lambda x: scanned(torch.cumsum, x)),
    Case("cumprod", NUMBERS, lambda o, unit: o.cumprod(unit, 1),
         lambda unit: scanned(torch.cumprod, unit)),
    Case("cummin", NUMBERS, lambda o, x: o.cummin(x, -1), lambda x: scanned(torch.cummin, x)),
    Case("cummax", NUMBERS, lambda o, x: o.cummax(x, 1, init=1),
         lambda x: scanned(torch.cummax, x).clamp(min=1)),
]

PRODUCTS = [
    Case("matmul", FLOATS, lambda o, cube, weight: o.matmul(cube, o.permute(weight, [1, 0])),
         lambda cube, weight: cube @ weight.T),
    Case("matmul by a vector", FLOATS, lambda o, x, row: (o.matmul(arg1=x, arg2=row), row @ row),
         lambda x, row: (x @ row, row @ row)),
    Case("linear", FLOATS, lambda o, x, weight, bias: o.linear(x, weight, bias=bias),
         lambda x, weight, bias: F.linear(x, weight, bias)),
]
# fmt: on

GROUPS = {
    "functions": FUNCTIONS,
    "arithmetic": ARITHMETIC + LOGIC,
    "shapes": SHAPES,
    "indexing": INDEXING,
    "reductions": REDUCTIONS,
    "products": PRODUCTS,
}
