"""Runs a function through the backend, and notes each step as it runs."""

import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload

from fusile import _core
from fusile._torch import aot, nodes
from fusile._torch.explain.report import Explanation
from fusile._torch.explain.steps import Step
from fusile._torch.options import Options
from fusile._torch.region import Region

# Dynamo keeps traces between calls, and backward passes may run on other threads, so the steps go
# to one place that every trace knows.
_turn = threading.Lock()
_recordings: list[Explanation] = []


def record(function: Callable[..., Any], arguments: Sequence[Any], **settings: Any) -> Explanation:
    function = getattr(function, "_orig_mod", function)  # a module that is compiled already
    with _turn:
        _recordings.append(explanation := Explanation())
        try:
            torch.compile(function, backend=_backend, **settings)(*arguments)
        finally:
            _recordings.pop()
    return explanation


def _backend(
    module: fx.GraphModule, inputs: Sequence[Any], options: Mapping[str, object] | None = None
) -> Callable[..., Any]:
    return aot.compile_module(module, inputs, Options.parse(options), _Watcher(module))


class _Watcher:
    def __init__(self, module: fx.GraphModule) -> None:
        self._module = module

    def region(self, region: Region, program: _core.Program) -> Callable[..., Any]:
        by_number = list(region.graph.numbers)
        names = self._input_names(by_number[0].graph)

        def describe(step: _core.Step) -> Step:
            made = [by_number[origin] for origin in step.origins]
            if step.callee is not None:
                return _fallback(made[0], region.fallbacks[made[0]], names, step.seconds)
            made = [n for n in made if isinstance(n.target, OpOverload)]
            figures = step.seconds, step.bytes, step.source
            return Step(step.name, step.schedule, step.boundary, made, names, *figures)

        def run(arguments: list[Any], *device: str) -> list[Any]:
            # The first run compiles and warms the caches. The second is timed, on copies of what
            # the first updates.
            spares = list(arguments)
            for number in region.updated_arguments:
                spares[number] = _copy(arguments[number])
            outputs = program(arguments, *device)
            with torch.random.fork_rng([region.device] if region.device.type == "cuda" else []):
                report = program.report(spares, *device, measure=True)
            _note([describe(step) for step in report.steps], report.guards)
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
            _note([_fallback(node, reason, self._input_names(node.graph), seconds)], [])
            return result

        return run

    def _input_names(self, graph: fx.Graph) -> dict[fx.Node, str]:
        """The user's names. What a backward graph takes from its forward one has none."""
        names = [_users_name(node) for node in self._module.graph.find_nodes(op="placeholder")]
        positions = {
            node: getattr(node.meta.get("desc"), "idx", -1)
            for node in graph.find_nodes(op="placeholder")
        }
        return {
            node: names[position]
            for node, position in positions.items()
            if position in range(len(names))
        }


def _note(steps: list[Step], guards: list[str]) -> None:
    for explanation in _recordings:  # none, if a backward pass runs after `explain` has returned
        explanation.steps += steps
        explanation.guards += [guard for guard in guards if guard not in explanation.guards]


def _fallback(
    node: fx.Node, reason: str, names: Mapping[fx.Node, str], seconds: float | None
) -> Step:
    return Step(nodes.op_name(node), "PyTorch", reason, [node], names, seconds)


def _users_name(placeholder: fx.Node) -> str:
    """Dynamo writes `self.weight` as `L['self']._parameters['weight']`."""
    source = getattr(placeholder, "_dynamo_source", None)
    name = re.sub(r"^[LG]\['(\w+)'\]", r"\1", source.name if source else placeholder.name)
    return re.sub(r"\._(?:modules|parameters|buffers)\['(\w+)'\]", r".\1", name)


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor.detach())
