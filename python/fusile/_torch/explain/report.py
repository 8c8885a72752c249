"""The result of `explain`, and its text."""

import os
from collections.abc import Iterable

from fusile._torch.explain import drawing, listing, summary, text
from fusile._torch.explain.steps import GraphBreak, Step, total_seconds


class Explanation:
    """What one call ran: its `steps` in order, the `guards` under which they are valid, and the
    `graph_breaks` between them."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.guards: list[str] = []
        self.graph_breaks: list[GraphBreak] = []
        self._routine_guards: set[str] = set()  # counted in the table, but not listed

    def _add(
        self,
        steps: Iterable[Step] = (),
        guards: Iterable[str] = (),
        routine: Iterable[str] = (),
        breaks: Iterable[GraphBreak] = (),
    ) -> None:
        self.steps += steps
        self.guards = list(dict.fromkeys([*self.guards, *guards]))
        self.graph_breaks = list(dict.fromkeys([*self.graph_breaks, *breaks]))
        self._routine_guards.update(routine)

    @property
    def kernels(self) -> list[Step]:
        return [step for step in self.steps if step.source is not None]

    @property
    def fallbacks(self) -> list[Step]:
        return [step for step in self.steps if step.source is None]

    def table(self) -> str:
        """The summary, the steps and the guards, without the kernels' source."""
        seconds = total_seconds(self.steps)
        parts = [
            [self._headline()],
            summary.kernels(self.kernels, seconds),
            summary.fallbacks(self.fallbacks, seconds),
            list(summary.graph_breaks(self.graph_breaks)),
            [*listing.lines(self.steps), *self._guard_lines()],
        ]
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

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
        return f"<Explanation: {self._headline()}>"

    def _headline(self) -> str:
        counts = [text.count(self.kernels, "kernel"), text.count(self.fallbacks, "fallback")]
        if self.graph_breaks:
            counts.append(text.count(self.graph_breaks, "graph break"))
        return ", ".join([*counts, text.duration(total_seconds(self.steps))])

    def _guard_lines(self) -> list[str]:
        shown = [guard for guard in self.guards if guard not in self._routine_guards]
        lines = text.packed(shown, text.WIDTH - 8)
        if self._routine_guards:
            more = "and " if lines else ""
            lines.append(f"{more}{len(self._routine_guards)} on the layouts of weights and results")
        return list(text.field("guards", lines))
