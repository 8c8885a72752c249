"""The host's time for each kernel, in a long chain of kernels too small to keep a GPU busy."""

import statistics
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence

import torch

import fusile
from benchmarks import contenders
from benchmarks.report import Row
from benchmarks.tensors import check

CALLS = 8  # in a sample: few enough that the GPU's queue never fills


def chain(x: torch.Tensor) -> torch.Tensor:
    for step in range(48):
        x = (x - x.mean(step % 2, keepdim=True)).sin()
    return x


def host_seconds(function: Callable[..., object], inputs: Sequence[torch.Tensor]) -> float:
    """For one call. The GPU is waited for before the clock starts, and not before it stops."""
    if inputs[0].is_cuda:
        torch.cuda.synchronize()
    start = time.perf_counter()
    for x in inputs:
        function(x)
    return (time.perf_counter() - start) / len(inputs)


def run(options: Namespace) -> Iterator[Row]:
    changing = [torch.randn(17 + call, 40, device=options.device) for call in range(CALLS)]
    for mode in ("default", "reduce-overhead"):
        ours = torch.compile(
            contenders.own_copy(chain), backend="fusile", mode=mode, dynamic=True, fullgraph=True
        )
        for sizes, inputs in [("the same", changing[:1] * CALLS), ("changing", changing)]:
            for x in inputs:
                check(mode, ours(x), chain(x))
            before = fusile.stats()["launches"]
            call = statistics.median(host_seconds(ours, inputs) for _ in range(options.repeats))
            kernels = (fusile.stats()["launches"] - before) // (CALLS * options.repeats)
            yield {
                "mode": mode,
                "sizes": sizes,
                "kernels": kernels,
                "call s": call,
                "each kernel s": call / kernels,
            }
