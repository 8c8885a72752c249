"""A report's summary: where the time went, and why the call was not a single plan."""

from collections.abc import Iterable, Iterator, Sequence

from fusile._torch.explain import text
from fusile._torch.explain.steps import GraphBreak, Step, total_seconds

_MOST_KERNELS = 8


def kernels(steps: Sequence[Step], seconds: float) -> list[str]:
    groups = _slowest_first(steps)
    rows = [(group[0].name, *_figures(group, seconds)) for group in groups[:_MOST_KERNELS]]
    if rest := groups[_MOST_KERNELS:]:
        others = [step for group in rest for step in group]
        rows.append((text.count(rest, "other"), *_figures(others, seconds)))
    return text.table([("kernel", "calls", "time", "share"), *rows]) if rows else []


def fallbacks(steps: Sequence[Step], seconds: float) -> list[str]:
    rows = [
        (group[0].name, *_figures(group, seconds), "; ".join({s.reason: None for s in group}))
        for group in _slowest_first(steps)
    ]
    return text.table([("fallback", "calls", "time", "share", "reason"), *rows]) if rows else []


def graph_breaks(breaks: Iterable[GraphBreak]) -> Iterator[str]:
    for found in breaks:
        yield from text.field("break", [found.line, found.reason])


def _slowest_first(steps: Sequence[Step]) -> list[list[Step]]:
    by_name: dict[str, list[Step]] = {}
    for step in steps:
        by_name.setdefault(step.name, []).append(step)
    return sorted(by_name.values(), key=total_seconds, reverse=True)


def _figures(steps: Sequence[Step], seconds: float) -> tuple[str, str, str]:
    own = total_seconds(steps)
    return str(len(steps)), text.duration(own), f"{own / (seconds or 1):.0%}"
