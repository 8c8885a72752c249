"""The result of `explain`, and its text."""

import os
import textwrap
from collections.abc import Iterator

from fusile._torch.explain import drawing
from fusile._torch.explain.steps import Step

_WIDTH = 100


class Explanation:
    """What one call ran: its `steps` in order, and the `guards` under which they are valid."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.guards: list[str] = []

    @property
    def kernels(self) -> list[Step]:
        return [step for step in self.steps if step.source is not None]

    @property
    def fallbacks(self) -> list[Step]:
        return [step for step in self.steps if step.source is None]

    def table(self) -> str:
        """The steps and the guards, without the kernels' source."""
        return "\n".join([self._summary(), "", *self._rows(), *_field("guards", self.guards, "")])

    def dot(self) -> str:
        """The graph of ops, grouped by kernel, in Graphviz's language."""
        return drawing.dot(self.steps)

    def draw(self, path: str | os.PathLike[str]) -> None:
        """Has Graphviz draw `dot()` in the format that the file's suffix names, such as `.svg`."""
        drawing.render(self.dot(), path)

    def __str__(self) -> str:
        numbers: dict[str | None, list[str]] = {}
        for number, step in enumerate(self.steps, 1):
            numbers.setdefault(step.source, []).append(str(number))
        sources = [f"// Step {', '.join(n)}\n{source}" for source, n in numbers.items() if source]
        return "\n\n".join([self.table(), *sources])

    def __repr__(self) -> str:
        return f"<Explanation: {self._summary()}>"

    def _summary(self) -> str:
        total = _duration(sum(step.seconds or 0 for step in self.steps))
        return f"{_count(self.kernels, 'kernel')}, {_count(self.fallbacks, 'fallback')}, {total}"

    def _rows(self) -> Iterator[str]:
        rows = [("step", "name", "schedule", "bytes", "time")]
        rows += [
            (str(number), step.name, step.schedule, _size(step.bytes), _duration(step.seconds))
            for number, step in enumerate(self.steps, 1)
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        header, *lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        yield header
        indent = " " * (widths[0] + 2)
        for line, step in zip(lines, self.steps, strict=True):
            yield line
            ops = textwrap.wrap(", ".join(step.ops), _WIDTH - 2 * len(indent))
            yield from _field("ops", ops if step.source else [], indent)
            yield from _field("lines", step.lines, indent)
            yield from _field("reason", step.reason.splitlines(), indent)


def _field(title: str, lines: list[str], indent: str) -> Iterator[str]:
    for number, line in enumerate(lines):
        yield f"{indent}{'' if number else title:8}{line}"


def _count(steps: list[Step], noun: str) -> str:
    return f"{len(steps)} {noun}{'' if len(steps) == 1 else 's'}"


def _size(count: int | None) -> str:
    if count is None:
        return ""
    scale, unit = (1e6, "MB") if count >= 1e6 else (1e3, "kB") if count >= 1e3 else (1, "B")
    return f"{count / scale:.4g} {unit}"


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} µs"
