"""The table of lowerings, and what each is told about the node that it lowers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import fx

from fusile._core import Builder
from fusile._torch.internals import OpOverload, tree_leaves
from fusile._torch.options import Options
from fusile._torch.tensor import Operand, SizeLike, Tensor, Value, lift, widened

aten = torch.ops.aten
prims = torch.ops.prims

Lowering = Callable[..., Any]
_L = TypeVar("_L", bound=Lowering)

# Keyed by one overload of an op, by the packet of them all, or by the name of another library's op.
LOWERINGS: dict[Any, Lowering] = {}
_VIEWS: set[Any] = set()


class Unsupported(Exception):
    """Hands this use of an op to PyTorch. The message completes "because ..."."""


@dataclass(frozen=True)
class Site:
    b: Builder
    node: fx.Node
    shapes: list[list[SizeLike] | None]  # of the results; None where there is none
    device: torch.device
    options: Options
    inference: bool
    in_place: bool  # the result will overwrite the input that it is derived from
    seed: Callable[[], Tensor]  # for a random op

    @property
    def shape(self) -> list[SizeLike]:
        """The shape of the first result."""
        assert self.shapes[0] is not None
        return self.shapes[0]

    @property
    def dtype(self) -> torch.dtype:
        """The type of the first result."""
        value = self.node.meta["val"]
        first: torch.Tensor = value if isinstance(value, torch.Tensor) else tree_leaves(value)[0]
        return first.dtype

    def tensors(self, values: Iterable[Value]) -> list[Tensor]:
        return [Tensor(self.b, value) for value in values]

    def lift(self, operand: Operand) -> Tensor:
        """The operand in the result's type."""
        return lift(self.b, operand, self.dtype)

    def operand(self, operand: Operand) -> Tensor:
        """The operand as eager computes with it: rounded to the result's type, then widened."""
        return self.lift(operand).wide()

    def unrounded(self, operand: Operand) -> Tensor:
        return lift(self.b, operand, widened(self.dtype))


def lowers(*ops: Any) -> Callable[[_L], _L]:
    def register(lowering: _L) -> _L:
        LOWERINGS.update(dict.fromkeys(ops, lowering))
        return lowering

    return register


def lowers_view(*ops: Any) -> Callable[[_L], _L]:
    """For ops whose results alias their first operand. These lowerings must not refuse."""
    _VIEWS.update(ops)
    return lowers(*ops)


def find_lowering(op: OpOverload) -> Lowering | None:
    name = op.name()  # type: ignore[no-untyped-call]
    return LOWERINGS.get(op) or LOWERINGS.get(op.overloadpacket) or LOWERINGS.get(name)


def is_lowered_view(op: OpOverload) -> bool:
    return op in _VIEWS or op.overloadpacket in _VIEWS
