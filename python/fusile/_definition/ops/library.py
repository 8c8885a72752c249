"""Steps of a plan that run in PyTorch."""

from collections.abc import Callable, Sequence
from typing import Any

from fusile._core import Cond, DType, Size
from fusile._definition import arrays
from fusile._definition.lowering import Lowering
from fusile._definition.recording import Callee
from fusile._definition.values import Operand, Scalar, Tensor, Val

ResultType = tuple[DType, Sequence[Size]]


class Library(Lowering):
    def _in_pytorch(
        self,
        function: Callable[..., Sequence[Any]],
        results: Sequence[ResultType],
        **arguments: Operand | None,
    ) -> list[Tensor]:
        """Calls `function(torch, **arguments)`, with numbers and PyTorch's tensors."""
        purpose = self._recording.context
        vals = {name: self._val(a) for name, a in arguments.items() if a is not None}
        fixed = {name: vals[name]._constant if name in vals else None for name in arguments}
        varying = {name: val for name, val in vals.items() if val._constant is None}

        def callee(*operands: Any) -> list[Any]:
            torch = arrays.import_torch(purpose)
            given = dict(fixed)
            for (name, val), operand in zip(varying.items(), operands, strict=True):
                tensor = arrays.to_torch(operand).detach()
                given[name] = tensor.item() if isinstance(val, Scalar) else tensor
            with torch.autocast(tensor.device.type, enabled=False):
                made = [result.contiguous() for result in function(torch, **given)]
            return made if arrays.is_torch(operands[0]) else [arrays.to_numpy(r) for r in made]

        return self._call(Callee(callee, callee), list(varying.values()), [], results)

    def _call(
        self,
        callee: Callee,
        operands: Sequence[Val],
        sizes: Sequence[Size | int],
        results: Sequence[ResultType],
    ) -> list[Tensor]:
        callees = self._recording.callees
        types = [(dtype, shape, ()) for dtype, shape in results]
        nodes = self._builder.call(len(callees), [val._node for val in operands], sizes, types)
        callees.append(callee)
        self._recording.library_calls.append(self._recording.context)
        return [self._tensor(node) for node in nodes]

    def _one_type(self, *operands: Val) -> DType:
        vals = [self._val(operand) for operand in operands]
        if len({val.dtype() for val in vals}) > 1 or vals[0]._dtype.category != "float":
            found = " and ".join(val.dtype().name for val in vals)
            raise self._error(f"the operands must have one float type, not {found}. Cast them.")
        return vals[0]._dtype

    def _require_equal(self, a: Size, b: Size, what: str) -> None:
        message = f"the {what} must be equal, but are {{}} and {{}}."
        self._builder.require(Cond.equal(a, b), message, [a, b])
