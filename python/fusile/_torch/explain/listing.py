"""The steps of a call in order, with the layers that repeat shown once."""

from collections.abc import Iterator, Sequence

from fusile._torch.explain import text
from fusile._torch.explain.steps import Candidate, Step, total_seconds

_MOST_LINES = 3  # of the user's source, for one step


def lines(steps: Sequence[Step]) -> Iterator[str]:
    runs = list(_runs(steps))
    rows = [("step", "name", "schedule", "bytes", "time")]
    for start, length, repeats in runs:
        for at in range(start, start + length):
            seconds = total_seconds(steps[at : start + length * repeats : length]) / repeats
            step = steps[at]
            figures = text.size(step.bytes), text.duration(seconds)
            rows.append((str(at + 1), step.name, step.schedule, *figures))
    header, *titles = text.table(rows)
    indent = " " * header.index("name")
    yield header
    for start, length, repeats in runs:
        for step in steps[start : start + length]:
            yield titles.pop(0)
            yield from _details(step, indent)
        if repeats > 1:
            shown = f"steps {start + 1} to {start + length}" if length > 1 else f"step {start + 1}"
            last = start + length * repeats
            yield f"{'...':{len(indent)}}{shown}, {repeats} times in all, up to step {last}"


def _details(step: Step, indent: str) -> Iterator[str]:
    if step.source:
        yield from text.field("ops", text.packed(step.ops, text.WIDTH - 2 * len(indent)), indent)
    shown, hidden = step.lines[:_MOST_LINES], step.lines[_MOST_LINES:]
    yield from text.field("lines", shown + [f"and {len(hidden)} more"] * bool(hidden), indent)
    yield from text.field("reason", step.reason.splitlines(), indent)
    yield from text.field("timed", list(map(_candidate, step.candidates)), indent)


def _candidate(candidate: Candidate) -> str:
    time = text.duration(candidate.seconds) if candidate.seconds >= 0 else "its results disagree"
    return f"{candidate.name}: {time}" + ", chosen" * candidate.is_chosen


def _runs(steps: Sequence[Step]) -> Iterator[tuple[int, int, int]]:
    """Yields each repeating run as its start, its number of steps and its repeat count."""
    numbers: dict[object, int] = {}
    kinds = [numbers.setdefault((s.name, s.source, s.bytes, *s.lines), len(numbers)) for s in steps]
    start = 0
    while start < len(kinds):
        best = 1, 1
        for length in range(1, (len(kinds) - start) // 2 + 1):
            if kinds[start + length] != kinds[start]:
                continue
            layer, repeats = kinds[start : start + length], 1
            while kinds[start + repeats * length :][:length] == layer:
                repeats += 1
            if length * (repeats - 1) > best[0] * (best[1] - 1):  # the number of steps hidden
                best = length, repeats
        yield start, *best
        start += best[0] * best[1]
