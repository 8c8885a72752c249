"""What `explain` learns of each kernel and each op that runs in PyTorch."""

import collections
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import fx

from fusile._torch import nodes

_FRAME = re.compile(r'File "(.*)", line (\d+), in .*\n(?: {4}(.*))?')
_TORCH = Path(torch.__file__).parent


@dataclass(frozen=True)
class Step:
    name: str
    schedule: str  # "PyTorch" for a fallback
    reason: str  # why it is a step of its own
    nodes: list[fx.Node] = field(repr=False)
    input_names: Mapping[fx.Node, str] = field(repr=False)  # of its graph's inputs
    seconds: float | None = None
    bytes: int | None = None
    source: str | None = field(default=None, repr=False)

    @property
    def ops(self) -> list[str]:
        """Each op once, in order, with a count where it repeats."""
        counts = collections.Counter(map(short_name, self.nodes))
        return [name if count == 1 else f"{name} x{count}" for name, count in counts.items()]

    @property
    def lines(self) -> list[str]:
        """The lines of the user's source that its ops came from."""
        return list(dict.fromkeys(filter(None, map(_user_line, self.nodes))))


def short_name(node: fx.Node) -> str:
    return nodes.op_name(node).removeprefix("aten.").removeprefix("prims.")


def _user_line(node: fx.Node) -> str | None:
    frames = _FRAME.findall(node.stack_trace or "")
    outside = [frame for frame in frames if not Path(frame[0]).is_relative_to(_TORCH)]
    if not outside:
        return None
    path, line, code = outside[-1]
    return f"{Path(path).name}:{line}  {code}".rstrip()
