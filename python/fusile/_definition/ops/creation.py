"""Ops that make a tensor from numbers alone."""

from collections.abc import Callable

from fusile._core import DType, Op, Size, Value
from fusile._definition.datatype import DataType, category, is_float, widened
from fusile._definition.lowering import Lowering
from fusile._definition.recording import recorded
from fusile._definition.values import Extent, Extents, Operand, Tensor, Val


class Creation(Lowering):
    @recorded
    def full(self, shape: Extents, fill_value: Operand, dtype: DataType) -> Tensor:
        """A tensor whose every element is `fill_value`."""
        fill = self._node(self._single(fill_value), self._type(dtype))
        return self._tensor(self._builder.full(self._extents(shape), fill))

    @recorded
    def iota(
        self,
        length: Extent,
        start: Operand | None = None,
        step: Operand | None = None,
        dtype: DataType = DataType.Int,
    ) -> Tensor:
        """`start + i * step` for `i` below `length`. By default it counts 0, 1, 2 and so on."""
        kind = self._type(dtype)
        start = self._single(0 if start is None else start)
        step = self._single(1 if step is None else step)
        if category(self._common(start, step)) > category(kind):
            raise self._error(
                f"a start of {start.dtype()} and a step of {step.dtype()} do not suit {dtype}. "
                "Cast them, or choose another dtype."
            )
        if step._constant == 0:
            raise self._error("the step is 0. Use `full` for a constant tensor.")
        if start._size is not None and step._size is not None:
            node = self._builder.iota(self._extent(length), start._size, step._size)
            return self._tensor(self._builder.cast(node, kind))
        steps = self._tensor(self._builder.iota(self._extent(length)))
        values = self._map(Op.Mul, widened(kind), steps, step) + start
        return self._tensor(self._node(values, kind))

    def _random(
        self,
        draw: Callable[[list[Size], DType, Value, Value], Value],
        shape: list[Size],
        dtype: DType,
        seed: Operand | None,
        offset: Operand | None,
    ) -> Tensor:
        if not is_float(dtype):
            raise self._error(f"random numbers are floats, not {dtype.spelling}. Cast afterwards.")
        if seed is None and offset is None:
            return self._tensor(draw(shape, dtype, *self._new_stream()))
        if seed is None or offset is None:
            raise self._error("give both rng_seed and rng_offset, or neither.")
        key, stream = (self._node(self._single(number), DType.I64) for number in (seed, offset))
        return self._tensor(draw(shape, dtype, key, stream))

    @recorded
    def uniform(
        self,
        minval: Operand,
        maxval: Operand,
        shape: Extents,
        *,
        rng_seed: Operand | None = None,
        rng_offset: Operand | None = None,
        dtype: DataType = DataType.Float,
    ) -> Tensor:
        """Random numbers from `minval` up to, but not including, `maxval`.

        They are new in each call, unless `rng_seed` and `rng_offset` fix them. After
        `torch.manual_seed(s)`, random op number `k` has the seed `s` and the offset `k`.
        """
        ops, kind = self._recording.ops, self._type(dtype)
        low, high = (ops.cast(self._single(bound), dtype) for bound in (minval, maxval))
        unit = self._random(self._builder.uniform, self._extents(shape), kind, rng_seed, rng_offset)
        values = ops.cast(low + unit * (high - low), dtype)
        # Rounding may have reached `high`.
        return self._tensor(ops.where(ops.eq(values, high), low, values)._node)

    @recorded
    def normal(
        self,
        mean: Operand,
        std: Operand,
        shape: Extents,
        *,
        rng_seed: Operand | None = None,
        rng_offset: Operand | None = None,
        dtype: DataType = DataType.Float,
    ) -> Tensor:
        """Normally distributed random numbers, seeded as those of `uniform` are."""
        kind, extents = self._type(dtype), self._extents(shape)
        unit = self._random(self._builder.normal, extents, widened(kind), rng_seed, rng_offset)
        return self._tensor(self._node(unit * self._single(std) + self._single(mean), kind))

    @recorded
    def rand_like(
        self, arg: Val, *, rng_seed: Operand | None = None, rng_offset: Operand | None = None
    ) -> Tensor:
        """`uniform` from 0 to 1, with the shape and type of `arg`."""
        arg = self._val(arg)
        return self._random(self._builder.uniform, arg._shape, arg._dtype, rng_seed, rng_offset)

    @recorded
    def randn_like(
        self, arg: Val, *, rng_seed: Operand | None = None, rng_offset: Operand | None = None
    ) -> Tensor:
        """`normal` with mean 0 and deviation 1, with the shape and type of `arg`."""
        arg = self._val(arg)
        return self._random(self._builder.normal, arg._shape, arg._dtype, rng_seed, rng_offset)
