"""What each kind of source becomes, before it is compiled into a file."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from fusile._core import Builder, Extent, Port

# The bound of a size that its source leaves unbounded.
LARGEST_SIZE = 2**31 - 1
# Where a source has no example of a size, the first plan is made for this one.
USUAL_SIZE = 64


@dataclass
class Lowered:
    builder: Builder
    ports: list[Port] = field(default_factory=list)  # one for each argument of the graph
    initial: list[Any] = field(default_factory=list)  # by port: a state's first value, or None
    weights: list[Any] = field(default_factory=list)
    output_names: list[str] = field(default_factory=list)

    def add_port(
        self,
        name: str,
        role: Literal["input", "state", "seed"],
        extents: list[Extent],
        order: list[int],
        initial: Any = None,
    ) -> None:
        self.ports.append(Port(name, role, extents, order))
        self.initial.append(initial)


# A source that is ready to be lowered for "cpu" or for "cuda".
Source = Callable[[str], Lowered]


def fixed(extent: int) -> Extent:
    return Extent("", extent, extent, extent)


def numbered(stem: str, count: int) -> list[str]:
    return [stem] if count == 1 else [f"{stem}_{i}" for i in range(count)]
