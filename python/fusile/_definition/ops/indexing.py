"""Ops that read or write at positions held in a tensor."""

import math
from collections.abc import Callable

from fusile._core import Op, Value, axis, indirect
from fusile._definition.datatype import is_integer
from fusile._definition.lowering import Lowering
from fusile._definition.recording import recorded
from fusile._definition.values import Operand, Tensor, Val


class Indexing(Lowering):
    def _positions(self, index: Val) -> Value:
        index = self._val(index)
        if not is_integer(index._dtype):
            raise self._error(f"an index must be an integer, not {index.dtype()}. Cast it.")
        return index._node

    @recorded
    def index_select(self, arg: Val, index: Val, dim: int) -> Tensor:
        """The slices of axis `dim` that a 1-d or 0-d `index` lists. Negatives wrap around."""
        arg, positions = self._val(arg), self._positions(index)
        if self._builder.rank(positions) > 1:
            raise self._error(f"the index has {index.ndim} axes. Reshape it to one.")
        dim, flat = self._dim(dim, arg.ndim), self._builder.reshape(positions, [-1])
        return self._tensor(self._builder.index_select(arg._node, dim, flat, wraps=True))

    @recorded
    def gather(self, arg: Val, index: Val, dim: int) -> Tensor:
        """As `torch.gather`: the result has the shape of `index`."""
        arg = self._val(arg)
        dim = self._dim(dim, arg.ndim)
        return self._tensor(self._builder.gather(arg._node, dim, self._positions(index)))

    @recorded
    def take_along_axis(self, arg: Val, index: Val, dim: int) -> Tensor:
        """As `gather`, but the other axes broadcast, and negatives count from the end."""
        arg, positions = self._val(arg), self._positions(index)
        dim = self._dim(dim, arg.ndim)
        return self._tensor(self._builder.take_along_axis(arg._node, dim, positions, wraps=True))

    @recorded
    def scatter(self, arg: Val, index: Val, src: Operand, dim: int) -> Tensor:
        """As `torch.scatter`: a copy of `arg` with `src` put at `index` along `dim`."""
        arg, positions, src = self._val(arg), self._positions(index), self._val(src)
        dim = self._dim(dim, arg.ndim)
        source = src._node if src.ndim else self._node(src, arg._dtype)
        return self._tensor(self._builder.scatter_along(arg._node, dim, positions, source))

    @recorded
    def index_put_accumulate(self, acc: Val, index: Val, value: Val) -> Tensor:
        """A copy of `acc` with `value[i]` added to row `index[i]`, for every `i`."""
        acc, positions, value = self._val(acc), self._positions(index), self._val(value)
        leading = value.ndim - acc.ndim + 1
        if not acc.ndim or not 0 <= leading <= self._builder.rank(positions) <= value.ndim:
            raise self._error(
                f"ranks {acc.ndim}, {index.ndim} and {value.ndim} do not fit. `value` must have "
                "the axes of `index`, followed by those of a row of `acc`."
            )
        while self._builder.rank(positions) < value.ndim:
            positions = self._builder.unsqueeze(positions, -1)
        updates = self._builder.expand(value._node, [*[-1] * leading, *acc._shape[1:]])
        place = [indirect(0), *(axis(dim) for dim in range(leading, value.ndim))]
        return self._tensor(
            self._builder.scatter(acc._node, updates, place, [positions], Op.Add, wraps=True)
        )

    @recorded
    def embedding_fwd(
        self,
        input: Val,
        weight: Val,
        padding_idx: Operand | None = None,
        max_norm: Operand | None = None,
        norm_type: Operand | None = None,
        scale_grad_by_freq: Operand | None = None,
        sparse: Operand | None = None,
    ) -> Tensor:
        """The rows of `weight` that `input` lists, scaled down to `max_norm` if that is given.

        `weight` is never written. The other options affect only gradients.
        """
        ops, weight = self._recording.ops, self._val(weight)
        if weight.ndim != 2:
            raise self._error(f"the weight has {weight.ndim} axes. It must have a row for each id.")
        ids = self._positions(input)
        rows = self._each_part(
            lambda table: self._tensor(self._builder.index_select(table._node, 0, ids)), weight
        )
        if max_norm is None:
            return rows
        power = self._single(2.0 if norm_type is None else norm_type)
        size = abs(rows)
        norm = ops.sum(size**power, -1, keepdim=True) ** ops.truediv(1.0, power)
        limits: dict[float, Callable[[], Val]] = {
            0.0: lambda: ops.sum(ops.sign(size), -1, keepdim=True),
            math.inf: lambda: ops.max(size, -1, keepdim=True),
            -math.inf: lambda: ops.min(size, -1, keepdim=True),
        }
        for special, its_norm in limits.items():
            if power._constant == special:
                norm = its_norm()
            elif power._constant is None:
                norm = ops.where(ops.eq(power, special), its_norm(), norm)
        scale = ops.where(norm > max_norm, max_norm / (norm + 1e-7), 1)  # PyTorch's own epsilon
        return self._each_part(lambda v: self._tensor(self._node(v, weight._dtype)), rows * scale)

    @recorded
    def triu(self, arg: Val, diagonal: Val | int = 0) -> Tensor:
        """Zeroes what lies below the given diagonal of the last two axes."""
        arg = self._val(arg)
        if arg.ndim < 2:
            raise self._error(f"needs two axes or more, but {arg._name} has {arg.ndim}.")
        height = self._builder.index(arg._shape[-2:], axis(1) - axis(0) - self._extent(diagonal))
        kept = self._recording.ops.where(self._tensor(height) >= 0, arg, False)
        return self._tensor(kept._node)
