"""What `explain` learns of each kernel, each op that runs in PyTorch, and each graph break."""

import collections
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from torch import fx

from fusile._torch import nodes


@dataclass(frozen=True)
class Candidate:
    """A way to run a step, which max-autotune has timed."""

    name: str
    seconds: float  # negative if the results disagreed with the default's
    is_chosen: bool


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
    candidates: list[Candidate] = field(default_factory=list, repr=False)

    @property
    def ops(self) -> list[str]:
        """Each op once, in order, with a count where it repeats."""
        counts = collections.Counter(map(short_name, self.nodes))
        return [name if count == 1 else f"{name} x{count}" for name, count in counts.items()]

    @property
    def lines(self) -> list[str]:
        """The lines of the user's source that its ops came from."""
        return list(dict.fromkeys(filter(None, map(nodes.source_line, self.nodes))))


@dataclass(frozen=True)
class GraphBreak:
    """A place where Dynamo stopped tracing, so that Python runs between two graphs."""

    line: str
    reason: str


def short_name(node: fx.Node) -> str:
    return nodes.op_name(node).removeprefix("aten.").removeprefix("prims.")


def total_seconds(steps: Iterable[Step]) -> float:
    return sum(step.seconds or 0 for step in steps)
