"""Decides where each node of an ATen graph runs: in a region, or in the Python between regions."""

import operator
from collections.abc import Callable, Mapping, Set
from typing import Any, Protocol

import torch
from torch import fx

from fusile import _core
from fusile._torch import complex_parts, nodes
from fusile._torch.autotuning import Tuned
from fusile._torch.freezing import Frozen
from fusile._torch.host import Host
from fusile._torch.lowering import Unsupported
from fusile._torch.options import Options
from fusile._torch.region import Region
from fusile._torch.translation import Graph
from fusile._torch.verify import verified

aten = torch.ops.aten


class Watcher(Protocol):
    """Wraps each piece of work, so that `explain` sees it run."""

    def region(
        self, region: Region, program: _core.Program, call: Callable[..., Any]
    ) -> Callable[..., Any]: ...

    def op(self, node: fx.Node, reason: str) -> Callable[..., Any]: ...


def compile_graph(
    module: fx.GraphModule,
    options: Options,
    watcher: Watcher | None,
    *,
    inference: bool = False,
    transformed: Set[fx.Node] = frozenset(),
    frozen: Mapping[fx.Node, Frozen] | None = None,
) -> Callable[[list[Any]], Any]:
    """The `transformed` nodes get batched or dual tensors, so they must run in PyTorch."""
    if not transformed:
        complex_parts.rewrite(module)
    graph = Graph.of(module.graph, options, inference, transformed, frozen or {})
    splitter = _Splitter(Host(module), graph, watcher)
    for node in module.graph.nodes:
        splitter.place(node)
    return splitter.host.finish()


class _Splitter:
    def __init__(self, host: Host, graph: Graph, watcher: Watcher | None) -> None:
        self.host = host
        self._graph = graph
        self._watcher = watcher
        self._region: Region | None = None
        self._assertions: list[fx.Node] = []  # which may wait until the region has run

    def place(self, node: fx.Node) -> None:
        if node.op in ("placeholder", "get_attr"):
            self.host.run(node)
        elif node.op == "output":
            self._close_region()
            self.host.run(node)
        elif node in self._graph.views or nodes.is_arithmetic(node):
            pass  # made on demand
        elif node.target is aten._assert_tensor_metadata.default:
            pass  # checked while tracing, and guarded since
        elif nodes.is_async_assertion(node):
            if self._region and self._region.feeds(node):
                self._assertions.append(node)
            else:  # The region may go on to update what it asserts.
                self.host.run(node)
        elif node in self._graph.transformed:
            self._run_in_python(node, "its gradient is batched or has a forward-mode tangent")
        elif node.target is operator.getitem and self._region and self._region.feeds(node):
            self._region.add(node)
        elif reason := nodes.why_outside_plan(node) or self._try_region(node):
            self._run_in_python(node, reason)

    def _try_region(self, node: fx.Node) -> str | None:
        device = nodes.results(node)[0].device
        if self._region and self._region.device != device:
            self._close_region()
        self._region = self._region or Region(self._graph, self.host, device)
        try:
            self._region.add(node)
        except Unsupported as refusal:
            return str(refusal)
        return None

    def _run_in_python(self, node: fx.Node, reason: str) -> None:
        if nodes.is_bookkeeping(node):
            if self._region and self._region.feeds(node):
                self._close_region()
            self.host.run(node)
            return
        self._graph.options.allow_fallback(nodes.op_name(node), reason)
        self._close_region()
        self.host.call(_core.count_fallbacks, 1)
        self.host.run(node, self._watcher.op(node, reason) if self._watcher else None)

    def _close_region(self) -> None:
        region, self._region = self._region, None
        if region and region.members:
            program = region.finish()
            options = self._graph.options
            call: Callable[..., Any] = (
                Tuned(program, region.device) if options.autotunes else program
            )
            if self._watcher:
                call = self._watcher.region(region, program, call)
            if options.verifies:
                call, inputs = verified(region, program, call)
                region.call(call, [self.host.value(node) for node in inputs])
            else:
                region.call(call)
        while self._assertions:
            self.host.run(self._assertions.pop(0))
