"""Traces an exported program into the ATen graph that `torch.compile` would hand to Fusile."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.fx import traceback
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusile._core import Error
from fusile._torch import attention, complex_parts, freezing, internals, nodes
from fusile._torch.decompositions import decompositions
from fusile._torch.exported import guards
from fusile._torch.exported.signature import Fixed, Held, Input, Signature

aten = torch.ops.aten


@dataclass(frozen=True)
class Traced:
    module: fx.GraphModule
    inputs: dict[fx.Node, Input]
    state: dict[fx.Node, Held]
    frozen: dict[fx.Node, freezing.Frozen]
    weights: list[torch.Tensor | None]  # by the positions in `frozen`
    names: dict[Any, str]  # of symbols
    env: Any  # the ShapeEnv that has the symbols' ranges
    guards: list[Any]
    squeezed: list[Any]  # extents whose axes `squeeze` has kept, and would drop at 1
    output_names: list[str]


class _Replay(fx.Interpreter):
    """Runs a graph on the CPU, whatever it was traced on, and with Fusile's attention."""

    def __init__(
        self, module: fx.GraphModule, substitutes: dict[fx.Node, Any], squeezed: dict[Any, None]
    ) -> None:
        super().__init__(module)
        self._substitutes = substitutes
        self._squeezed = squeezed
        self.extra_traceback = False
        self._substitute: Any = None

    def _inner(self, module: fx.GraphModule) -> "_Replay":
        return _Replay(module, self._substitutes, self._squeezed)

    def run_node(self, node: fx.Node) -> Any:
        self._substitute = self._substitutes.get(node)
        return super().run_node(node)

    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with_gradient_mode, with_autocast = internals.mode_wrappers()
        if target is with_gradient_mode:
            return self._inner(args[1]).run(*args[2:])
        if target is with_autocast:
            device, dtype, is_enabled, _, body = args[:5]
            if is_enabled and device != "cpu":
                raise Error(f"the program uses autocast on {device}. Cast the model instead.")
            with torch.autocast("cpu", dtype if is_enabled else None, is_enabled, False):
                return self._inner(body).run(*args[5:])
        if target is aten.slice.Tensor:
            args = _with_clamped_bounds(*args)
        args, kwargs = fx.node.map_aggregate((args, kwargs), _on_cpu)
        packet = getattr(target, "overloadpacket", None)
        if packet in (aten.squeeze, aten.squeeze_, aten.squeeze_copy):
            self._squeezed |= dict.fromkeys(_symbolic_extents(*args, **kwargs))
        if packet is aten.lstm:  # It would become oneDNN's op.
            with torch.backends.mkldnn.flags(False, None, None, None):
                return target(*args, **kwargs)
        return (self._substitute or target)(*args, **kwargs)


def _on_cpu(argument: Any) -> Any:
    return torch.device("cpu") if isinstance(argument, torch.device) else argument


def _symbolic_extents(x: torch.Tensor, dim: Any = None) -> list[Any]:
    dims = range(x.dim()) if dim is None else [dim] if isinstance(dim, int) else dim
    extents: list[Any] = [x.shape[each] for each in dims] if x.dim() else []
    return [extent.node.expr for extent in extents if isinstance(extent, torch.SymInt)]


def _with_clamped_bounds(x: torch.Tensor, dim: int = 0, *rest: Any) -> tuple[Any, ...]:
    """The first trace assumed that `x[:2]` has two elements, which is wrong for an extent of 1."""
    extent = x.shape[dim]

    def clamped(bound: Any) -> Any:
        if not isinstance(bound, int) or abs(bound) != 2 or statically_known_true(extent >= 2):
            return bound
        return torch.sym_min(extent, 2) if bound > 0 else torch.sym_max(extent - 2, 0)

    return x, dim, *map(clamped, rest[:2]), *rest[2:]


class _Flat(torch.nn.Module):
    """The program as a function of distinct real tensors and integers, to new tensors."""

    def __init__(self, program: torch.export.ExportedProgram, signature: Signature) -> None:
        super().__init__()
        parts = [m for m in program.graph_module.modules() if isinstance(m, fx.GraphModule)]
        substitutes = {n: attention.substitute(n) for part in parts for n in part.graph.nodes}
        self.squeezed: dict[Any, None] = {}
        self._replay = functools.partial(_Replay, program.graph_module, substitutes, self.squeezed)
        self._signature = signature
        self.output_names: list[str] = []
        self.sources: list[Input | Held] = []
        self._places: list[int | None] = []  # among `sources`, for each of the program's arguments
        numbers: dict[object, int] = {}
        for argument in signature.arguments:
            if isinstance(argument, Fixed):
                self._places.append(None)
                continue
            key = _identity(argument.tensor) if isinstance(argument, Held) else argument.name
            if key not in numbers:  # otherwise it is a tied weight
                numbers[key] = len(self.sources)
                self.sources.append(argument)
            self._places.append(numbers[key])

    def forward(self, *flat: Any) -> list[torch.Tensor]:
        arguments = []
        for argument, place in zip(self._signature.arguments, self._places, strict=True):
            value = argument.value if isinstance(argument, Fixed) else flat[place or 0]
            if isinstance(argument, Input) and isinstance(argument.fake, int):
                value = argument.fake  # The first trace specialised on this value.
            is_complex = isinstance(argument, Held) and argument.tensor.is_complex()
            arguments.append(torch.view_as_complex(value) if is_complex else value)
        results = self._replay().run(*arguments)
        pairs = list(zip(self._signature.mutation_targets(), results, strict=True))
        returned = [result for target, result in pairs if target is None]
        named = zip(self._signature.output_names(), returned, strict=True)
        outputs = {name: _new_tensor(name, x) for name, x in named if x is not None}
        self.output_names = list(outputs)
        updates = [(target, x.clone()) for target, x in pairs if target is not None]
        for target, value in updates:
            arguments[target].copy_(value)
        return list(outputs.values())


def _identity(tensor: torch.Tensor) -> object:
    if (parts := internals.wrapped_tensors(tensor)) is not None:
        return tuple(map(_identity, parts))
    if tensor.layout != torch.strided or tensor.is_meta or internals.is_fake(tensor):
        return id(tensor)
    return (
        tensor.data_ptr(),
        tensor.dtype,
        tensor.shape,
        tensor.stride(),
        tensor.is_conj(),
        tensor.is_neg(),
    )


def _new_tensor(name: str, result: Any) -> torch.Tensor:
    if isinstance(result, torch.Tensor):
        if result.is_complex():
            raise Error(f"output {name} is complex. Return `torch.view_as_real` of it.")
        return result.clone()
    for kinds, dtype in (
        ((bool, torch.SymBool), torch.bool),
        ((int, torch.SymInt), torch.int64),
        ((float, torch.SymFloat), torch.float64),
    ):
        if isinstance(result, kinds):
            return torch.scalar_tensor(result, dtype=dtype, device="cpu")
    raise Error(f"output {name} is a {type(result).__name__}. A file gives only arrays.")


def _on_host(held: Held) -> torch.Tensor:
    tensor = held.tensor
    if tensor.is_meta or internals.is_fake(tensor):
        raise Error(f"{held.name} has no values. Export a model whose weights are loaded.")
    tensor = tensor.detach() if tensor.is_cpu else tensor.detach().cpu()
    tensor = tensor.resolve_neg() if tensor.is_neg() else tensor
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _fake_of(tensor: torch.Tensor, mode: Any) -> Any:
    """A fake copy of `tensor`. A plain tensor's copy gets its own storage, as in the file."""
    if internals.wrapped_tensors(tensor) is not None or tensor.layout != torch.strided:
        return mode.from_tensor(tensor, static_shapes=True)
    with mode:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu")


def trace(program: torch.export.ExportedProgram) -> Traced:
    with internals.oblivious_of_sizes():
        return _trace(program)


def _trace(program: torch.export.ExportedProgram) -> Traced:
    signature = Signature(program)
    inherited = guards.inherit(program, signature)
    flat = _Flat(program, signature)
    held = {i: _on_host(x) for i, x in enumerate(flat.sources) if isinstance(x, Held)}
    fakes = [
        x.fake if isinstance(x, Input) else _fake_of(held[i], signature.mode)
        for i, x in enumerate(flat.sources)
    ]
    try:
        module = _aten_graph(flat, fakes)
    except Error:
        raise
    except RuntimeError as error:
        raise Error(f"PyTorch cannot decompose the program's ops: {error}") from error
    graph = module.graph
    if len(graph.output_node().all_input_nodes) != len(flat.output_names):
        raise Error("the program changes the shape or strides of an input or a buffer in place.")
    complex_parts.rewrite(module)

    frozen = freezing.frozen_inputs(graph, held)
    inputs, state, weights = {}, {}, list[torch.Tensor | None]()
    for node in graph.find_nodes(op="placeholder"):
        position, path = internals.source_of(node) or (-1, ())
        if position < 0:
            raise Error("the program calls an op with side effects, which only PyTorch can run.")
        source = flat.sources[position]
        tensor = functools.reduce(getattr, path, held.get(position))
        weights.append(tensor)
        if isinstance(source, Input):
            inputs[node] = source
        elif any(nodes.is_input_update(user) and user.args[0] is node for user in node.users):
            assert tensor is not None
            state[node] = Held(".".join([source.name, *path]), tensor)
    _check_apart(list(state.values()), [x for x in flat.sources if isinstance(x, Held)])
    for node in graph.find_nodes(op="get_attr"):
        constant = getattr(module, str(node.target), None)
        if isinstance(constant, torch.Tensor) and nodes.can_cross(constant):
            frozen[node] = freezing.Frozen(len(weights), fits_four_bits=False)
            weights.append(constant)

    conditions = guards.after_tracing(inherited, signature, graph)
    return Traced(
        module,
        inputs,
        state,
        frozen,
        weights,
        signature.names,
        signature.mode.shape_env,
        conditions,
        [extent for extent in flat.squeezed if not extent.is_number],
        flat.output_names,
    )


def _aten_graph(flat: _Flat, fakes: Sequence[Any]) -> fx.GraphModule:
    graphs = []

    def keep(module: fx.GraphModule, _: object) -> Any:
        graphs.append(module)
        return internals.boxed(lambda arguments: None)

    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        traceback.preserve_node_meta(),
        internals.floats_stay_scalars(),
    ):
        internals.aot_autograd(
            flat,
            fakes,
            fw_compiler=keep,
            decompositions=decompositions(),
            keep_inference_input_mutations=True,
        )
    return graphs[0]


def _check_apart(state: list[Held], held: list[Held]) -> None:
    """State must not share memory, since a file gives each state tensor its own."""
    spans = {x.name: _span(x.tensor) for x in held if internals.wrapped_tensors(x.tensor) is None}
    for name, other in itertools.product((x.name for x in state if x.name in spans), spans):
        a, b = spans[name], spans[other]
        if name != other and max(a.start, b.start) < min(a.stop, b.stop):
            raise Error(
                f"the program updates {name}, which shares memory with {other}. "
                "Give each its own memory, or take the view inside `forward`."
            )


def _span(tensor: torch.Tensor) -> range:
    if tensor.layout != torch.strided or tensor.numel() == 0:
        return range(0)
    last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    return range(tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.itemsize)
