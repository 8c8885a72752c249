"""Reductions, scans and orderings."""

import functools
import math
from collections.abc import Callable

from fusile._core import FEW_PLACES, Builder, Cond, DType, Op, Value
from fusile._core import axis as position
from fusile._onnx.context import Context, Numbers
from fusile._onnx.ops.registry import op
from fusile._onnx.ops.shapes import count, flatten
from fusile._onnx.tensor import Tensor

# A longer row is sorted by the C++ library, unless only its first few elements are wanted.
_SHORT_ROW = 128
Reduction = Callable[[Tensor, list[int]], Tensor]  # keeps the reduced axes


def _sum(x: Tensor, dims: list[int]) -> Tensor:
    return x.reduce(Op.Add, dims, keepdim=True)


def _real(x: Tensor) -> Tensor:
    return x if x.is_float else x.to(DType.F64)


def _mean(x: Tensor, dims: list[int]) -> Tensor:
    return _real(x).apply(Builder.mean, dims, True) if dims else x


def _log_sum_exp(x: Tensor, dims: list[int]) -> Tensor:
    x = _real(x)
    largest = x.reduce(Op.Max, dims, keepdim=True)
    shift = (abs(largest) < math.inf).where(largest, 0)
    return _sum((x - shift).map(Op.Exp), dims).map(Op.Log) + shift


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda x, dims: _sum(abs(x), dims),
    "ReduceL2": lambda x, dims: _sum(_real(x) * _real(x), dims).map(Op.Sqrt),
    "ReduceLogSum": lambda x, dims: _sum(_real(x), dims).map(Op.Log),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": lambda x, dims: x.reduce(Op.Max, dims, keepdim=True),
    "ReduceMean": _mean,
    "ReduceMin": lambda x, dims: x.reduce(Op.Min, dims, keepdim=True),
    "ReduceProd": lambda x, dims: x.reduce(Op.Mul, dims, keepdim=True),
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda x, dims: _sum(x * x, dims),
}


def _reduce(
    reduction: Reduction,
    c: Context,
    x: Tensor,
    axes: Numbers | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    dims = [] if axes is None else c.integers(axes)
    dims = dims if dims or noop_with_empty_axes else list(range(x.rank))
    result = reduction(x.wide(), dims).to(x.dtype)
    return result if keepdims else result.apply(Builder.squeeze, dims)


for _name, _reduction in _REDUCTIONS.items():
    op(_name)(functools.partial(_reduce, _reduction))


def _extreme(
    method: Callable[..., Value],
    c: Context,
    x: Tensor,
    *,
    axis: int = 0,
    keepdims: int = 1,
    select_last_index: int = 0,
) -> Tensor:
    if not select_last_index:
        return x.apply(method, axis, bool(keepdims))
    from_end = x.apply(Builder.flip, [axis]).apply(method, axis, bool(keepdims))
    return c.index([], x.shape[axis] - 1) - from_end


op("ArgMax")(functools.partial(_extreme, Builder.argmax))
op("ArgMin")(functools.partial(_extreme, Builder.argmin))


def _softmax(x: Tensor, dim: int) -> Tensor:
    return x.apply(Builder.softmax, dim)


def _log_softmax(x: Tensor, dim: int) -> Tensor:
    """ONNX needs full precision in the logarithm of a probability near 1. PyTorch does not."""
    shifted = x.wide() - x.wide().reduce(Op.Max, [dim], keepdim=True)
    is_largest = shifted.eq(0)
    ties = _sum(is_largest.to(shifted.dtype), [dim]) - 1
    others = _sum(is_largest.where(0, shifted.map(Op.Exp)), [dim])
    return (shifted - (others + ties).map(Op.Log1p)).to(x.dtype)


def _hardmax(x: Tensor, dim: int) -> Tensor:
    return x.c.index(x.shape, position(dim)).eq(x.apply(Builder.argmax, dim, True)).to(x.dtype)


def _by_rows(
    function: Callable[[Tensor, int], Tensor], c: Context, x: Tensor, *, axis: int | None = None
) -> Tensor:
    """Before opset 13, a row runs from that axis to the last."""
    dim = x.axis((-1 if c.opset >= 13 else 1) if axis is None else axis)
    if c.opset >= 13 or count(x.shape[dim + 1 :]) == 1:
        return function(x, dim)
    return function(flatten(c, x, axis=dim), 1).reshape(x.shape)


op("Softmax")(functools.partial(_by_rows, _softmax))
op("LogSoftmax")(functools.partial(_by_rows, _log_softmax))
op("Hardmax")(functools.partial(_by_rows, _hardmax))


def _scan(
    combiner: Op, c: Context, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0
) -> Tensor:
    (dim,) = c.integers(axis)
    x = x.apply(Builder.flip, [dim]) if reverse else x
    if exclusive:
        x = x.apply(Builder.pad, dim, 1, -1, x.like(0 if combiner is Op.Add else 1))
    x = Tensor(c, c.b.scan(combiner, x.value, dim))
    return x.apply(Builder.flip, [dim]) if reverse else x


op("CumSum")(functools.partial(_scan, Op.Add))
op("CumProd")(functools.partial(_scan, Op.Mul))


@op("TopK")
def top_k(
    c: Context, x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    (wanted,), dim = c.sizes(k), x.axis(axis)
    is_few = (wanted.constant or math.inf) <= FEW_PLACES and x.dtype.bytes <= 4
    is_short = wanted.constant is not None and (x.shape[dim].constant or math.inf) <= _SHORT_ROW
    if is_few or is_short or c.is_for_export:
        order = x.apply(Builder.argsort, dim, c.guards.pin(wanted), bool(largest))
    else:
        for cond in Cond.at_most(0, wanted), Cond.at_most(wanted, x.shape[dim]):
            c.b.require(cond, "there are no {} elements among {}.", [wanted, x.shape[dim]])
        result = DType.I64, [*x.shape[:dim], wanted, *x.shape[dim + 1 :]], ()
        order = Tensor(c, c.b.call(0, [x.value], [dim, wanted, largest], [result])[0])
    return x.apply(Builder.gather, dim, order), order
