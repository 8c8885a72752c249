"""Sorting and top-k: the C++ standard library on the CPU, and PyTorch on a GPU."""

from typing import Any

from fusile import _core
from fusile._core import Cond, DType, Size
from fusile._definition.datatype import widened
from fusile._definition.ops.library import Library
from fusile._definition.recording import Callee, recorded
from fusile._definition.values import Extent, Tensor, Val


def _rank_in_pytorch(keys: Any, dim: int, count: int, descending: int) -> Any:
    """As `_core.rank`. Uses a stable sort, not `topk`, so ties resolve alike on all devices."""
    order = keys.argsort(dim=dim, descending=bool(descending), stable=True)
    return order.narrow(dim, 0, count).contiguous()


class Sorting(Library):
    def _ranking(self, arg: Val, dim: int, count: Size | None, descending: bool) -> Tensor:
        """The positions of the first `count` elements in sorted order; by default of them all."""
        if arg._dtype.bytes == 1 and arg._dtype.category == "float":  # PyTorch cannot sort float8
            arg = self._tensor(self._node(arg, widened(arg._dtype)))
        shape = arg._shape
        if count is not None:
            for cond in (Cond.at_most(0, count), Cond.at_most(count, shape[dim])):
                message = "k is {}, but must lie between 0 and the axis's extent, {}."
                self._builder.require(cond, message, [count, shape[dim]])
            shape[dim] = count
        callee = Callee(_core.rank, _rank_in_pytorch)
        sizes: list[Size | int] = [dim, shape[dim], int(descending)]
        return self._call(callee, [arg], sizes, [(DType.I64, shape)])[0]

    @recorded
    def argsort(self, arg: Val, dim: int, descending: bool = False, stable: bool = False) -> Tensor:
        """The positions that sort axis `dim`, with NaN as the largest. It is always stable."""
        arg = self._val(arg)
        return self._ranking(arg, self._dim(dim, arg.ndim), None, descending)

    @recorded
    def topk(
        self, arg: Val, k: Extent, dim: int = -1, largest: bool = True, sorted: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The `k` largest or smallest along `dim`, and their positions. They are always sorted."""
        arg = self._val(arg)
        dim = self._dim(dim, arg.ndim)
        positions = self._ranking(arg, dim, self._extent(k), largest)
        return self._tensor(self._builder.gather(arg._node, dim, positions._node)), positions
