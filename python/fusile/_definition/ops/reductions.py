"""Reductions, scans and the statistics built from them."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from fusile._core import DType, Op, Size, Value
from fusile._definition.datatype import DataType, Standing, floating, is_float, widened
from fusile._definition.lowering import Lowering
from fusile._definition.recording import recorded
from fusile._definition.values import Operand, Tensor, Val

# One axis, several, or None for all. A DataType in this position is the `dtype` of a reduction over
# all axes.
_Axes: TypeAlias = int | Sequence[int] | DataType | None


class Reductions(Lowering):
    def _axes(self, arg: Val, dims: _Axes) -> list[int]:
        if dims is None or isinstance(dims, DataType):
            return list(range(arg.ndim))
        dims = self._dims([dims] if isinstance(dims, int) else dims, max(arg.ndim, 1))
        if arg.ndim and not dims:
            raise self._error("the list of axes is empty. Leave it out to reduce all of them.")
        return sorted(dims) if arg.ndim else []

    def _reduced(self, node: Value) -> Tensor:
        """Wraps a reduction's result. It promotes like a tensor with axes, even if it is 0-d."""
        tensor = self._tensor(node)
        tensor._standing = Standing.TENSOR
        return tensor

    def _reduce(self, op: Op, arg: Val, dims: _Axes, keepdim: bool, dtype: DataType) -> Tensor:
        arg = self._val(arg)
        dtype = dims if isinstance(dims, DataType) else dtype
        accumulates = op in (Op.Add, Op.Mul)
        if dtype is DataType.Null:
            grows = accumulates and not is_float(arg._dtype) and arg._dtype.bytes < 8
            kind = DType.I64 if grows else arg._dtype
        elif accumulates:
            kind = self._type(dtype)
        else:
            raise self._error("the result has the operand's type. Leave out dtype, and cast.")
        node = self._builder.reduce(op, self._node(arg, kind), self._axes(arg, dims), bool(keepdim))
        return self._reduced(node)

    @recorded
    def sum(
        self, arg: Val, dims: _Axes = None, keepdim: bool = False, dtype: DataType = DataType.Null
    ) -> Tensor:
        """The sum over `dims`, or over all axes, in `dtype`. Without one, integers give an Int."""
        return self._reduce(Op.Add, arg, dims, keepdim, dtype)

    @recorded
    def prod(
        self, arg: Val, dims: _Axes = None, keepdim: bool = False, dtype: DataType = DataType.Null
    ) -> Tensor:
        """The product over `dims`, or over all axes, with the types of `sum`."""
        return self._reduce(Op.Mul, arg, dims, keepdim, dtype)

    @recorded
    def max(
        self, arg: Val, dims: _Axes = None, keepdim: bool = False, dtype: DataType = DataType.Null
    ) -> Tensor:
        """The largest element over `dims`, or over all axes; NaN if there is one."""
        return self._reduce(Op.Max, arg, dims, keepdim, dtype)

    @recorded
    def min(
        self, arg: Val, dims: _Axes = None, keepdim: bool = False, dtype: DataType = DataType.Null
    ) -> Tensor:
        """The smallest element over `dims`, or over all axes; NaN if there is one."""
        return self._reduce(Op.Min, arg, dims, keepdim, dtype)

    @recorded
    def var_mean(
        self, arg: Val, dims: _Axes, correction: float = 1, keepdim: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The variance, with the divisor `max(count - correction, 0)`, and the mean."""
        arg = self._val(arg)
        if not isinstance(correction, int | float) or correction < 0:
            raise self._error(f"the correction must be a number from 0 up, not {correction}.")
        wide, axes = self._node(arg, floating(arg._dtype)), self._axes(arg, dims)
        variance, mean = self._builder.var_mean(wide, axes, float(correction), bool(keepdim))
        return self._reduced(variance), self._reduced(mean)

    @recorded
    def var(self, arg: Val, dims: _Axes, correction: float = 1, keepdim: bool = False) -> Tensor:
        """The variance of `var_mean`."""
        return self.var_mean(arg, dims, correction, keepdim)[0]

    @recorded
    def welford(self, arg: Val, dims: _Axes) -> tuple[Tensor, Tensor, Tensor]:
        """The mean, the sum of squared deviations from it, and the count."""
        arg = self._val(arg)
        axes = self._axes(arg, dims)
        mean = self.var_mean(arg, axes, keepdim=True)[1]
        squares = self.sum((arg - mean) ** 2, axes)
        counts = self._builder.index(squares._shape, self._count(arg, axes))
        return (
            self._reduced(self._builder.squeeze(mean._node, axes)),
            squares,
            self._reduced(counts),
        )

    def _count(self, arg: Val, axes: Sequence[int]) -> Size:
        return math.prod((arg._shape[dim] for dim in axes), start=Size(1))

    @recorded
    def batch_norm(
        self,
        arg: Val,
        weight: Val | None,
        bias: Val | None,
        running_mean: Val | None,
        running_var: Val | None,
        momentum: Operand,
        eps: Operand,
        training: bool,
        channels_last: bool = False,
    ) -> tuple[Val, Val, Val]:
        """The normalised tensor, and the mean and inverse standard deviation of each channel.

        Channels are axis 1, or the last. In training, the running statistics are updated in place.
        """
        builder, arg = self._builder, self._val(arg)
        channel = self._dim(-1 if channels_last else 1, arg.ndim)
        if (running_mean is None) != (running_var is None):
            raise self._error("give both running_mean and running_var, or neither.")
        running = [self._val(v) for v in (running_mean, running_var) if v is not None]
        given = [] if training else running
        kind = floating(self._common(arg, *given, *(v for v in (weight, bias) if v is not None)))

        def by_channel(values: Val) -> Value:
            return self._stretch(self._node(values, kind), -1, arg._shape[channel])

        result, *statistics = builder.batch_norm(
            self._node(arg, kind),
            channel,
            (by_channel(given[0]), by_channel(given[1])) if given else None,
            None if weight is None else by_channel(weight),
            None if bias is None else by_channel(bias),
            self._node(self._single(eps)),
        )
        own = floating((given[1] if given else arg)._dtype)
        mean, variance, invstd = (self._tensor(builder.cast(node, own)) for node in statistics)
        if given:
            return self._like(result, arg), self._recording.ops.set(given[0]), invstd
        if running:
            count = self._sized(self._count(arg, [d for d in range(arg.ndim) if d != channel]))
            self._blend_into(running[0], mean, momentum)
            self._blend_into(running[1], variance * count / (count - 1), momentum)
        return self._like(result, arg), mean, invstd

    def _blend_into(self, running: Val, current: Val, momentum: Operand) -> None:
        """Updates a running statistic. If it is an input cast to Float, updates that input."""
        source = running._cast_from if isinstance(running, Tensor) else None
        self._update(source or running, running * (1 - momentum) + current * momentum)

    def _scan(self, op: Op, arg: Val, dim: int, init: Operand | None) -> Tensor:
        arg = self._val(arg)
        wide, dim = widened(arg._dtype), self._dim(dim, max(arg.ndim, 1))
        node = self._node(arg, wide)
        if arg.ndim:
            node = self._builder.scan(op, node, dim)
        if init is not None:
            node = self._builder.map(op, [self._node(self._single(init), wide), node])
        return self._tensor(self._builder.cast(node, arg._dtype))

    @recorded
    def cumsum(self, arg: Val, dim: int, init: Operand | None = None) -> Tensor:
        """The running sum along `dim`, starting from `init`, in the operand's type."""
        return self._scan(Op.Add, arg, dim, init)

    @recorded
    def cumprod(self, arg: Val, dim: int, init: Operand | None = None) -> Tensor:
        """The running product along `dim`, starting from `init`, in the operand's type."""
        return self._scan(Op.Mul, arg, dim, init)

    @recorded
    def cummin(self, arg: Val, dim: int, init: Operand | None = None) -> Tensor:
        """The running minimum along `dim`, starting from `init`. It gives no indices."""
        return self._scan(Op.Min, arg, dim, init)

    @recorded
    def cummax(self, arg: Val, dim: int, init: Operand | None = None) -> Tensor:
        """The running maximum along `dim`, starting from `init`. It gives no indices."""
        return self._scan(Op.Max, arg, dim, init)
