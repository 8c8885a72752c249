"""Whole models through torch.compile, with nothing changed but the backend.

Run as a module, this file is the new process that makes one first call.
"""

import json
import statistics
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import fusile
from benchmarks import contenders, networks
from benchmarks.networks import DECODERS, NETWORKS, SIZES, Size
from benchmarks.report import Row, progress
from benchmarks.startup import in_new_process
from benchmarks.timing import Contender, race

BACKENDS = ("fusile", "inductor")
DECODED_TOKENS = 16
# As a share of the norm of the results. Contenders add in different orders, and a ReLU or a max
# pool then sends a few gradients another way.
TOLERANCE = 1e-2

# A job takes the model, the function that runs it, and its size. Calls of it give what to compare.
Job = Callable[[], list[torch.Tensor]]


def inference(model: Any, forward: Callable[..., Any], size: Size) -> Job:
    inputs, _ = networks.batch_for(model.eval(), size)
    return torch.no_grad()(lambda: [forward(inputs).logits])


def training(model: Any, forward: Callable[..., Any], size: Size) -> Job:
    """Forward, loss, backward and an update of the weights, which is eager for every backend."""
    inputs, labels = networks.batch_for(model.train(), size)
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-4)

    @torch.enable_grad()
    def step() -> list[torch.Tensor]:
        optimiser.zero_grad()
        forward(inputs, labels=labels).loss.backward()
        optimiser.step()
        return [parameter.grad for parameter in model.parameters()]

    return step


def decoding(model: Any, forward: Callable[..., Any], size: Size) -> Job:
    """One sequence, a token at a time, with a static key-value cache."""
    tokens = networks.batch_for(model.eval(), size)[0][0, :DECODED_TOKENS].reshape(-1, 1, 1)
    cache = networks.cache_for(model, size.length)

    @torch.no_grad()
    def decode() -> list[torch.Tensor]:
        cache.reset()
        return [forward(token, cache=cache, use_cache=True).logits for token in tokens]

    return decode


MODES = {mode.__name__: mode for mode in (inference, training, decoding)}


def job(name: str, mode: str, backend: str | None, size: str, device: str) -> Job:
    model = networks.build(name, SIZES[size], device)
    forward = torch.compile(model, backend=backend, fullgraph=True) if backend else model
    return MODES[mode](model, forward, SIZES[size])


def check(name: str, results: list[torch.Tensor], expected: list[torch.Tensor]) -> None:
    got, want = (torch.cat([t.flatten() for t in each]).double() for each in (results, expected))
    error = float((got - want).norm() / want.norm())
    if not error <= TOLERANCE:
        raise SystemExit(f"{name} is wrong by {error:.3g} of its norm")


def cases(options: Namespace) -> list[tuple[str, str]]:
    pairs = [(name, mode) for mode in options.modes for name in options.models or NETWORKS]
    return [(name, mode) for name, mode in pairs if mode != "decoding" or name in DECODERS]


def run(options: Namespace) -> list[Row]:
    if options.device == "cpu":
        contenders.require_vectorised_inductor()
    rows: list[Row] = []
    for done, (name, mode) in enumerate(todo := cases(options)):
        progress(done, len(todo), f"{name}: {mode}")
        torch.compiler.reset()
        jobs = {
            backend or "eager": job(name, mode, backend, options.size, options.device)
            for backend in (None, *BACKENDS)
        }
        expected = jobs["eager"]()
        for backend in BACKENDS:
            check(f"{name}: {mode}: {backend}", jobs[backend](), expected)
        field = {backend: Contender(call, []) for backend, call in jobs.items()}
        seconds = race(field, options.device, options.repeats)
        share = DECODED_TOKENS if mode == "decoding" else 1
        times = {f"{backend} s": spent / share for backend, spent in seconds.items()}
        gain = min(seconds["eager"], seconds["inductor"]) / seconds["fusile"]
        rows.append({"model": name, "mode": mode, **times, "over the best peer": gain})
    for mode in dict.fromkeys(row["mode"] for row in rows):
        gains = [row["over the best peer"] for row in rows if row["mode"] == mode]
        mean = statistics.geometric_mean(gains)
        rows.append({"model": "geometric mean", "mode": mode, "over the best peer": mean})
    return rows


def first_call(name: str, mode: str, backend: str, size: str, device: str) -> Row:
    from torch._dynamo.utils import compilation_time_metrics

    expected = job(name, mode, None, size, device)()
    call = job(name, mode, backend, size, device)
    start = time.perf_counter()
    results = call()
    if device == "cuda":
        torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    check(f"{name}: {mode}: {backend}", results, expected)
    # Fusile builds its kernels at the first run, which is after PyTorch's clock has stopped.
    tracing = sum(compilation_time_metrics["_compile.compile_inner"])
    return {"seconds": seconds, "tracing": tracing, "compiles": fusile.stats()["compiles"]}


def run_startup(options: Namespace) -> list[Row]:
    rows = []
    for done, (name, mode) in enumerate(todo := cases(options)):
        results = []
        for backend in BACKENDS:
            progress(done, len(todo), f"{name}: {mode}: {backend}")
            with tempfile.TemporaryDirectory() as caches:
                arguments = [name, mode, backend, options.size, options.device]
                results.append(in_new_process(__name__, arguments, Path(caches)))
        ours, theirs = results
        rows.append(
            {
                "model": name,
                "mode": mode,
                "fusile s": ours["seconds"],
                "of which tracing s": ours["tracing"],
                "kernels built": ours["compiles"],
                "inductor s": theirs["seconds"],
                "inductor / fusile": theirs["seconds"] / ours["seconds"],
            }
        )
    return rows


if __name__ == "__main__":
    print(json.dumps(first_call(*json.loads(sys.argv[1]))))
