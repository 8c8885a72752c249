"""An ATen op as a callee: a plan calls it, between kernels, with views of its own buffers."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from fusile._torch import attention, nodes
from fusile._torch.lowering import Unsupported
from fusile._torch.tensor import Tensor


class Call:
    def __init__(self, node: fx.Node, device: torch.device) -> None:
        """Raises Unsupported if the op takes or gives something that a plan cannot pass on."""
        self._node = node
        self.tensors = [n for n in node.all_input_nodes if _holds(n, torch.Tensor)]
        self.sizes = [n for n in node.all_input_nodes if _holds(n, torch.SymInt | int)]
        if len(self.tensors) + len(self.sizes) < len(node.all_input_nodes):
            raise Unsupported("it takes a run-time value that is neither a tensor nor a size")
        if any(tensor.device != device for tensor in nodes.operands(node)):
            raise Unsupported("its tensors are on different devices")

        example = nodes.example(node)
        if isinstance(example, torch.Tensor):
            self._used = None
            self.results = [example]
        else:
            picks = [user for user in node.users if user.target is operator.getitem]
            if any(_holds(pick, list | tuple) for pick in picks):
                raise Unsupported("it returns nested lists")
            # PyTorch does not guarantee the shapes of unused results.
            self._used = sorted({_position(pick) for pick in picks if _holds(pick, torch.Tensor)})
            self.results = [example[position] for position in self._used]

    def function(self) -> Callable[..., Any]:
        """Takes `tensors` and then `sizes`, and gives `results`."""
        slots = {node: _Slot(i) for i, node in enumerate(self.tensors + self.sizes)}
        args, kwargs = fx.map_arg((self._node.args, self._node.kwargs), slots.__getitem__)
        op = self._node.target
        op = attention.by_library if op is torch.ops.fusile.attention.default else op
        return functools.partial(_call, op, args, dict(kwargs), self._used)

    def unpack(self, values: list[Tensor]) -> Any:
        if self._used is None:
            return values[0]
        by_position = dict(zip(self._used, values, strict=True))
        return [by_position.get(i) for i in range(len(nodes.example(self._node)))]


class _Slot(int):
    """In an op's arguments: the position of a value among those that the callee gets."""


def _call(op: Any, args: Any, kwargs: dict[str, Any], used: list[int] | None, *values: Any) -> Any:
    named = {name: _fill(value, values) for name, value in kwargs.items()}
    result = op(*_fill(args, values), **named)
    return result if used is None else [result[position] for position in used]


def _fill(template: Any, values: tuple[Any, ...]) -> Any:
    if type(template) is _Slot:
        return values[template]
    if isinstance(template, list | tuple):
        return [_fill(item, values) for item in template]
    return template


def _holds(node: fx.Node, kind: Any) -> bool:
    return isinstance(nodes.example(node), kind)


def _position(pick: fx.Node) -> int:
    position = pick.args[1]
    assert isinstance(position, int)
    return position
