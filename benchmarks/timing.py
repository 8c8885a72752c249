"""Times several ways of doing one job, taking turns so that drift in the machine hits all alike."""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

# A sample repeats its call for at least this long, so that the clock's own cost does not show.
SAMPLE_SECONDS = 0.005


@dataclass(frozen=True)
class Contender:
    function: Callable[..., Any]
    arguments: Sequence[Any]

    def __call__(self) -> Any:
        return self.function(*self.arguments)


# Makes so many calls and returns the seconds for each. Results are allocated and freed within.
Sampler = Callable[[int], float]


def wall_clock(contender: Contender) -> Sampler:
    function, arguments = contender.function, contender.arguments

    def sample(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            function(*arguments)
        return (time.perf_counter() - start) / calls

    return sample


def device_events(contender: Contender) -> Sampler:
    def sample(calls: int) -> float:
        start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(calls):
            contender()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1000 / calls

    return sample


TIMERS: dict[str, Callable[[Contender], Sampler]] = {"cpu": wall_clock, "cuda": device_events}


def race(contenders: Mapping[str, Contender], device: str, repeats: int) -> dict[str, float]:
    """The median seconds for one call of each. All of them must have been compiled already."""
    samplers = {name: TIMERS[device](contender) for name, contender in contenders.items()}
    calls = {name: math.ceil(SAMPLE_SECONDS / sample(2)) for name, sample in samplers.items()}
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    order = list(contenders)
    for _ in range(repeats):
        for name in order:
            samples[name].append(samplers[name](calls[name]))
        # Nobody always inherits the same neighbour's cache and heap.
        order.reverse()
    return {name: statistics.median(times) for name, times in samples.items()}
