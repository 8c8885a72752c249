"""Python's arithmetic on numbers, as 0-d tensors of a graph."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from fusile._core import Builder, Op
from fusile._torch import nodes
from fusile._torch.lowering import Unsupported
from fusile._torch.tensor import Tensor, lift, where

_MAPS: dict[str, Op] = {
    **{op.spelling: op for op in (Op.Add, Op.Sub, Op.Mul, Op.Pow, Op.Neg, Op.Abs, Op.Min, Op.Max)},
    **{op.spelling: op for op in (Op.Eq, Op.Ne, Op.Lt, Op.Le, Op.Floor, Op.Ceil, Op.Trunc)},
    **{op.spelling: op for op in (Op.Sqrt, Op.Log2, Op.Sin, Op.Cos, Op.Tan, Op.Tanh, Op.Atan)},
    "truediv": Op.Div,
    "and": Op.BitAnd,
    "or": Op.BitOr,
}
_OTHERS: dict[str, Callable[..., Tensor]] = {
    "float": lambda x: x,
    "int": lambda x: x,
    "not": lambda x: x.eq(0),
    "gt": operator.gt,
    "ge": operator.ge,
    "ite": where,
    "floordiv": lambda a, b: a.apply(Builder.floor_divide, b.value),
    "mod": lambda a, b: a.apply(Builder.remainder, b.value),
}


def dtype_of(number: Any) -> torch.dtype:
    if isinstance(number, bool | torch.SymBool):
        return torch.bool
    return torch.int64 if isinstance(number, int | torch.SymInt) else torch.float64


def compute(b: Builder, node: fx.Node, value_of: Callable[[fx.Node], Any]) -> Tensor:
    """Computes the expression as it was written, since SymPy may have reordered its formula."""
    name = nodes.op_name(node).strip("_").removeprefix("sym_")
    given: list[Any] = list(node.args)
    if node.kwargs or (name not in _MAPS and name not in _OTHERS):
        raise Unsupported(f"Fusile cannot compute {name} of a Python number")
    dtype = dtype_of(nodes.example(node))
    types = {dtype, *(dtype_of(fx.map_arg(x, nodes.example)) for x in given)}
    common = next(t for t in (torch.float64, torch.int64, torch.bool) if t in types)
    first, *rest = (lift(b, fx.map_arg(x, value_of), common) for x in given)
    return (first.map(_MAPS[name], *rest) if name in _MAPS else _OTHERS[name](first, *rest)).to(
        dtype
    )
