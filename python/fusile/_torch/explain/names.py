"""Tensors under the names that the user knows them by."""

import re
from collections.abc import Mapping

from torch import fx

from fusile._torch import internals

_ARGUMENT = re.compile(r"\bin(\d+)(?=\.)")
_LAYOUT_GUARD = re.compile(r"in(\d+)\.(shape|strides)\[\d+\] (==|>=) \d+|\(in(\d+)\.misalignment.*")


class Names:
    def __init__(self, traced: fx.GraphModule, graph: fx.Graph) -> None:
        """`graph` is an ATen graph that was made from Dynamo's `traced`."""
        sources = [internals.source_name(n) for n in traced.graph.find_nodes(op="placeholder")]
        # Tensors that a backward graph takes from its forward graph have no position.
        own = {
            node: sources[position]
            for node in graph.find_nodes(op="placeholder")
            if (position := getattr(node.meta.get("desc"), "idx", -1)) in range(len(sources))
        }
        self.inputs = {node: _as_written(source) for node, source in own.items()}
        self._given = {node for node, source in own.items() if not _is_weight(source)}

    def in_guard(self, guard: str, arguments: Mapping[int, fx.Node]) -> str:
        """Puts the user's names into a guard. Other tensors are named after their ops."""

        def name(found: re.Match[str]) -> str:
            node = arguments.get(int(found[1]))
            return self.inputs.get(node, node.name) if node else found[0]

        return _ARGUMENT.sub(name, guard)

    def is_routine(self, guard: str, arguments: Mapping[int, fx.Node]) -> bool:
        """Whether the guard only fixes the layout of a tensor that the user does not pass in."""
        found = _LAYOUT_GUARD.fullmatch(guard)
        return found is not None and arguments.get(int(found[1] or found[4])) not in self._given


def _is_weight(source: str) -> bool:
    return bool(re.search(r"\._(parameters|buffers)\[", source))


def _as_written(source: str) -> str:
    """A weight gets its name in `state_dict`, and a keyword argument its keyword."""
    name = re.sub(r"^L\['(?:self|fn)'\](?=\._(?:modules|parameters|buffers)\[)", "", source)
    name = re.sub(r"^(?:L\['kwargs'\]|[LG])\['(\w+)'\]", r"\1", name)
    return re.sub(r"\._(?:modules|parameters|buffers)\['(\w+)'\]", r".\1", name).removeprefix(".")
