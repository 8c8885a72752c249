"""Runs a function through the backend, and notes each step as it runs."""

import dataclasses
import re
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from fusile import _core
from fusile._torch import aot, internals, nodes
from fusile._torch.explain.names import Names
from fusile._torch.explain.report import Explanation
from fusile._torch.explain.steps import Candidate, GraphBreak, Step
from fusile._torch.internals import OpOverload
from fusile._torch.options import Options
from fusile._torch.region import Region

# Dynamo keeps traces between calls, and backward passes may run on other threads, so steps are
# recorded in global state.
_turn = threading.Lock()
_recordings: list[Explanation] = []


def record(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    **settings: Any,
) -> Explanation:
    compiled = torch.compile(internals.uncompiled(function), backend=_backend, **settings)
    with _turn:
        _recordings.append(explanation := Explanation())
        earlier = len(internals.graph_breaks())
        try:
            compiled(*arguments, **keywords)
            # A break before the first op ends no graph, so it is visible only while Dynamo traces.
            _note(breaks=[_graph_break(found) for found in internals.graph_breaks()[earlier:]])
        finally:
            _recordings.pop()
    return explanation


def take_mode(function: Callable[..., Any], keywords: dict[str, Any]) -> str | None:
    """Removes a `mode` that is meant for `torch.compile`."""
    mode = keywords.get("mode")
    if not isinstance(mode, str) or not mode.startswith(("max-autotune", "reduce-overhead")):
        return None
    code = getattr(getattr(function, "forward", function), "__code__", None)
    is_its_own = code and "mode" in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return None if is_its_own else str(keywords.pop("mode"))


def _backend(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    options: Mapping[str, object] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    compiled = aot.compile_module(module, inputs, Options.parse(options, mode), _Watcher(module))
    ending = internals.graph_break_after(module)

    def run(*given: Any) -> Any:
        _note(breaks=[_graph_break(ending)] if ending else [])
        return compiled(*given)

    return run


class _Watcher:
    def __init__(self, module: fx.GraphModule) -> None:
        self._module = module
        self._known_names: dict[fx.Graph, Names] = {}

    def region(
        self, region: Region, program: _core.Program, call: Callable[..., Any]
    ) -> Callable[..., Any]:
        by_number = list(region.graph.numbers)
        names, tensors = self._names(by_number[0].graph), region.tensor_arguments

        def describe(step: _core.Step) -> Step:
            made = [by_number[origin] for origin in step.origins]
            timed = [Candidate(c.name, c.seconds, c.is_chosen) for c in step.candidates]
            if step.callee is not None:
                found = _fallback(made[0], region.fallbacks[made[0]], names.inputs, step.seconds)
                return dataclasses.replace(found, candidates=timed)
            made = [n for n in made if isinstance(n.target, OpOverload)]
            figures = step.seconds, step.bytes, step.source, timed
            return Step(step.name, step.schedule, step.boundary, made, names.inputs, *figures)

        def run(arguments: list[Any], device: str | None, *weights: _core.Weights) -> list[Any]:
            # The first run compiles and warms the caches. The second is timed, on copies of the
            # arguments that the first updates.
            spares = list(arguments)
            for number in region.updated_arguments:
                spares[number] = _copy(arguments[number])
            outputs: list[Any] = call(arguments, device, *weights)
            with torch.random.fork_rng([region.device] if region.device.type == "cuda" else []):
                report = program.report(spares, device, *weights, measure=True)
            guards = {guard: names.in_guard(guard, tensors) for guard in report.guards}
            _note(
                steps=[describe(step) for step in report.steps],
                guards=guards.values(),
                routine=[named for raw, named in guards.items() if names.is_routine(raw, tensors)],
            )
            return outputs

        return run

    def op(self, node: fx.Node, reason: str) -> Callable[..., Any]:
        target: Any = node.target
        gpus = {tensor.device for tensor in nodes.results(node) if tensor.is_cuda}

        def now() -> float:
            for gpu in gpus:
                torch.cuda.synchronize(gpu)
            return time.perf_counter()

        def run(*args: Any, **kwargs: Any) -> Any:
            start = now()
            result = target(*args, **kwargs)
            seconds = now() - start
            _note(steps=[_fallback(node, reason, self._names(node.graph).inputs, seconds)])
            return result

        return run

    def _names(self, graph: fx.Graph) -> Names:
        if graph not in self._known_names:
            self._known_names[graph] = Names(self._module, graph)
        return self._known_names[graph]


def _note(**found: Any) -> None:
    for explanation in _recordings:  # none, if a backward pass runs after `explain` has returned
        explanation._add(**found)


def _graph_break(found: Any) -> GraphBreak:
    """Dynamo's reason is a headline, and then pages of advice."""
    headline, _, details = found.reason.strip().partition("\n")
    explained = re.search(r"Explanation: (.*)", details)
    line = nodes.last_user_line("".join(traceback.format_list(found.user_stack)))
    return GraphBreak(
        line or "in PyTorch", f"{headline}: {explained[1]}" if explained else headline
    )


def _fallback(
    node: fx.Node, reason: str, names: Mapping[fx.Node, str], seconds: float | None
) -> Step:
    return Step(nodes.op_name(node), "PyTorch", reason, [node], names, seconds)


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor.detach())
