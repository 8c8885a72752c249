"""Questions about the nodes of an ATen graph."""

import functools
import operator
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusile._torch.internals import OpOverload, schema, tree_leaves
from fusile._torch.lowering import draw_seed, find_lowering, is_lowered_view
from fusile._torch.tensor import CORE_DTYPES, memory_order

aten = torch.ops.aten

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_SIZE_QUERIES = {aten.sym_size, aten.sym_stride, aten.sym_numel, aten.sym_storage_offset}
_CHECKS = {aten._assert_scalar, aten.sym_constrain_range, aten.sym_constrain_range_for_size}
_READ_STORAGE = {aten.as_strided, aten.as_strided_copy, aten.as_strided_scatter}
# Each of these ops copies the whole storage of its first operand, and its result has the same
# offset and strides in the copy. Traces do not show that.
_KEEP_STORAGE = {
    aten.copy,
    aten.slice_scatter,
    aten.select_scatter,
    aten.diagonal_scatter,
    aten.as_strided_scatter,
}
# Memory-efficient attention returns these on the CPU, except while a CUDA graph is captured, and
# its backward op needs them back unchanged. Traces always put them on the GPU.
_GENERATOR_STATE = {"philox_seed", "philox_offset"}
_FRAME = re.compile(r'File "(.*)", line (\d+), in .*\n(?: {4}(.*))?')
_TORCH = Path(torch.__file__).parent


def example(node: fx.Node) -> Any:
    """The fake tensor, symbolic number or list of them that the node stands for."""
    return node.meta.get("val")


def caller_before(place: fx.Node, like: fx.Node) -> Callable[..., fx.Node]:
    """Returns a function that inserts ops before `place`. Each new node gets its own example, and
    the rest of its `meta` from `like`."""

    def call(op: OpOverload, *args: Any, **kwargs: Any) -> fx.Node:
        model: Any = results(like)[0]
        with place.graph.inserting_before(place), model.fake_mode:
            node = place.graph.call_function(op, args, kwargs)
            node.meta = like.meta | {"val": op(*fx.map_arg(args, example), **kwargs)}
        return node

    return call


def first_operand(node: fx.Node) -> fx.Node:
    operand = node.args[0]
    assert isinstance(operand, fx.Node)
    return operand


def op_name(node: fx.Node) -> str:
    """An op that PyTorch wraps, to make it functional or repeatable, keeps its own name."""
    for op in (node.target, *node.args[:2]):
        if isinstance(op, OpOverload):
            return str(op.overloadpacket)
    return getattr(node.target, "__name__", str(node.target))


def source_line(node: fx.Node) -> str | None:
    """The innermost line outside PyTorch that the op came from: its place, and then its text."""
    return last_user_line(node.stack_trace or "")


@functools.lru_cache(maxsize=1024)
def last_user_line(stack_trace: str) -> str | None:
    for path, line, code in reversed(_FRAME.findall(stack_trace)):
        if not Path(path).is_relative_to(_TORCH) and not path.startswith("<eval_with_key>"):
            return f"{Path(path).name}:{line}  {code}".rstrip()
    return None


def named_arguments(node: fx.Node) -> dict[str, Any]:
    """The arguments of an ATen op by name, with defaults for those not given."""
    assert isinstance(node.target, OpOverload)
    defaults = {a.name: a.default_value for a in schema(node.target).arguments}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def results(node: fx.Node) -> list[torch.Tensor]:
    value = example(node)
    if isinstance(value, torch.Tensor):
        return [value]
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def operands(node: fx.Node) -> list[torch.Tensor]:
    return [tensor for operand in node.all_input_nodes for tensor in results(operand)]


def can_cross(tensor: torch.Tensor) -> bool:
    """Whether a Program can take or give such a tensor."""
    return (
        tensor.dtype in CORE_DTYPES
        and tensor.layout == torch.strided
        and tensor.device.type in ("cpu", "cuda")
        and not tensor.is_nested
        and not tensor.is_neg()
    )


def fills_storage(node: fx.Node) -> bool:
    """Whether the node's elements are all that its storage holds. Never assumed of an input."""
    while _is_dense_as_traced(node):
        while node.target is operator.getitem or _may_alias(node):
            node = first_operand(node)
        if _packet(node) not in _KEEP_STORAGE:
            return node.op == "call_function"
        node = first_operand(node)
    return False


def _is_dense_as_traced(node: fx.Node) -> bool:
    tensor = example(node)
    return memory_order(tensor) is not None and statically_known_true(
        tensor.untyped_storage().nbytes() == tensor.numel() * tensor.itemsize
    )


def _may_alias(node: fx.Node) -> bool:
    return isinstance(node.target, OpOverload) and (
        is_lowered_view(node.target) or node.target.is_view
    )


def _reads_unknown_storage(node: fx.Node) -> bool:
    return _packet(node) in _READ_STORAGE and not fills_storage(first_operand(node))


def _shows_its_storage(node: fx.Node) -> bool:
    """Whether a later op may read more of the node's storage than its elements."""
    pending = [node]
    while pending:
        source = pending.pop()
        users = [user for user in source.users if user.args and user.args[0] is source]
        if any(map(_reads_unknown_storage, users)):
            return True
        pending += [
            user
            for user in users
            if user.target is operator.getitem or _may_alias(user) or _packet(user) in _KEEP_STORAGE
        ]
    return False


def is_size_query(node: fx.Node) -> bool:
    """Whether the node is a size that an op reports, as attention does beside its tensors."""
    if node.target is operator.getitem:
        is_size = isinstance(example(node), torch.SymInt | int)
        return is_size and isinstance(first_operand(node).target, OpOverload)
    return _packet(node) in _SIZE_QUERIES


def is_arithmetic(node: fx.Node) -> bool:
    """Whether the node only computes a number from sizes and other numbers."""
    return isinstance(example(node), (*SYMBOLIC, int, float)) and (
        is_size_query(node) or not operands(node)
    )


def is_rounding(node: fx.Node) -> bool:
    """Whether the node makes an int of a float."""
    return isinstance(example(node), torch.SymInt) and any(
        isinstance(example(operand), torch.SymFloat) for operand in node.all_input_nodes
    )


def is_constant(node: fx.Node) -> bool:
    """Whether a symbolic number comes only from numbers that Dynamo's guards have fixed."""
    number = example(node)
    if not isinstance(number, SYMBOLIC):
        return isinstance(number, int | float)
    if not number.node.expr.is_number or number.node.hint is None:
        return False
    return bool(operands(node)) or all(map(is_constant, node.all_input_nodes))


def is_fusible_view(node: fx.Node) -> bool:
    """Such a view is not assigned to a region: each user recreates it from its base."""
    if node.target is operator.getitem:
        return is_fusible_view(first_operand(node))
    if not isinstance(node.target, OpOverload) or not is_lowered_view(node.target):
        return False
    base = example(first_operand(node))
    return (
        can_cross(base)
        and all(can_cross(view) and _has_bits_of(view, base) for view in results(node))
        and not node.meta.get("unbacked_bindings")
        and not _reads_unknown_storage(node)
    )


def _has_bits_of(view: torch.Tensor, base: torch.Tensor) -> bool:
    """A kernel treats a bool as true or false, although its byte in memory may hold any value."""
    is_bool = [tensor.dtype == torch.bool for tensor in (view, base)]
    return view.itemsize == base.itemsize and is_bool[0] == is_bool[1]


def _passes_generator_state(node: fx.Node) -> bool:
    assert isinstance(node.target, OpOverload)
    described: Any = schema(node.target)
    picks: list[Any] = [user.args[1] for user in node.users if user.target is operator.getitem]
    used = [described.returns[pick] for pick in picks] if len(described.returns) > 1 else []
    return any(value.name in _GENERATOR_STATE for value in (*described.arguments, *used))


def is_bookkeeping(node: fx.Node) -> bool:
    """Whether running the node in Python computes no tensor, and so is not a fallback."""
    return (
        node.target is operator.getitem
        or node.target in (aten._local_scalar_dense.default, draw_seed)
        or _packet(node) in _CHECKS
        or (isinstance(node.target, OpOverload) and node.target.is_view)
    )


def is_random(node: fx.Node) -> bool:
    """Attention is random only with dropout."""
    op = node.target
    if not isinstance(op, OpOverload) or torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    return bool(named_arguments(node).get("dropout_p", 1) != 0)


def is_async_assertion(node: fx.Node) -> bool:
    return _packet(node) is aten._assert_async


def is_input_update(node: fx.Node) -> bool:
    return node.target is aten.copy_.default and first_operand(node).op == "placeholder"


def why_outside_plan(node: fx.Node) -> str | None:
    """Why the node can be neither part of a kernel nor a library call within a plan."""
    op = node.target
    if not isinstance(op, OpOverload) or not (
        op.namespace in ("aten", "prims", "fusile") or find_lowering(op)
    ):
        return "it is not an ATen op"
    made = results(node)
    for tensor in made + operands(node):
        if not can_cross(tensor):
            return f"Fusile has no {tensor.layout} tensors of {tensor.dtype} on {tensor.device}"
    if node.meta.get("unbacked_bindings"):
        return "the size of its result depends on data"
    if schema(op).is_mutable and not is_input_update(node):
        return "it writes to an operand"
    if _reads_unknown_storage(node):
        return "it addresses storage beyond its operand's elements"
    if _packet(node) in _KEEP_STORAGE and not fills_storage(node) and _shows_its_storage(node):
        return "a later op addresses storage beyond its elements"
    if not made or op.is_view:
        return "it does not compute a tensor from the elements of others"
    if _passes_generator_state(node):
        return "the device of its random state is known only when it runs"
    if node.kwargs.get("pin_memory"):
        return "its result is in pinned memory"
    # Kernels take a 0-d CPU tensor as a number.
    takes_numbers = find_lowering(op) is not None
    others = [t for t in operands(node) if not (takes_numbers and t.is_cpu and t.dim() == 0)]
    if len({tensor.device for tensor in made + others}) > 1:
        return "its tensors are on different devices"
    return None


def _packet(node: fx.Node) -> object:
    return getattr(node.target, "overloadpacket", node.target)
