"""ONNX files from both of PyTorch's exporters, in Fusile and in ONNX Runtime."""

import contextlib
import functools
import statistics
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import exported, onnx_runtime, published
from benchmarks.inference import PAUSE_SECONDS, TOLERANCE
from benchmarks.jobs import Job, measure_each
from benchmarks.peak import peak
from benchmarks.report import Row
from benchmarks.speed import mean_of
from benchmarks.timing import Contender, race

EXPORTERS = ("dynamo", "torchscript")
# A new process, which has imported the runtime, opens a session and runs it once.
_OPENING = """
import importlib, sys, time, numpy
runtime, request = importlib.import_module(sys.argv[1]), numpy.load(sys.argv[3])
start = time.perf_counter()
session = runtime.InferenceSession(sys.argv[2])
session.run(None, {session.get_inputs()[0].name: request})
print(time.perf_counter() - start)
"""
_OPENINGS = 3


def _difference(graph: Any, x: Any, times: Any, dim: Any, before: Any, after: Any) -> Any:
    """The older exporter lacks `diff`, which transformers applies once, along a last axis."""
    whole = graph.op("Concat", before, x, axis_i=-1)
    one, end, last, zero = (
        graph.op("Constant", value_t=torch.tensor([n])) for n in (1, 2**62, -1, 0)
    )
    return graph.op(
        "Sub", graph.op("Slice", whole, one, end, last), graph.op("Slice", whole, zero, last, last)
    )


def _running_count(graph: Any, x: Any, dim: Any, dtype: Any) -> Any:
    """That exporter leaves out the cast of a mask, which is all that transformers sums so."""
    return graph.op("CumSum", graph.op("Cast", x, to_i=7), dim)  # 7 is int64


def write(model: torch.nn.Module, request: torch.Tensor, exporter: str, path: Path) -> None:
    """With a dynamic batch, and for text a dynamic length."""
    with contextlib.redirect_stdout(sys.stderr):
        if exporter == "dynamo":
            torch.onnx.export(exported.traced(model, request), f=path, verbose=False)
            return
        torch.onnx.register_custom_op_symbolic("aten::diff", _difference, 11)
        torch.onnx.register_custom_op_symbolic("aten::cumsum", _running_count, 11)
        axes = {0: "batch"} if request.is_floating_point() else {0: "batch", 1: "length"}
        example = torch.cat([request[:1]] * 2)
        names = {"input_names": ["x"], "dynamic_axes": {"x": axes}}
        torch.onnx.export(model, (example,), path, dynamo=False, **names)


@functools.cache
def multiply_adds(name: str) -> int:
    """In the network's products and convolutions, as they are written."""
    model, request = published.build(name)
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH), torch.no_grad():
        model(request)
    return int(counter.get_total_flops()) // 2


def opening_seconds(path: Path, request: Path) -> dict[str, float]:
    """The first round only fills the caches."""
    runtimes = {"onnxruntime": "onnxruntime", "fusile": "fusile.onnx"}
    rounds = [
        [
            float(subprocess.check_output([sys.executable, "-c", _OPENING, module, path, request]))
            for module in runtimes.values()
        ]
        for _ in range(1 + _OPENINGS)
    ]
    return dict(zip(runtimes, map(statistics.median, zip(*rounds[1:], strict=True)), strict=True))


def measure(name: str, exporter: str, folder: Path, options: Namespace) -> Row:
    import fusile.onnx

    path, saved = folder / f"{name}-{exporter}.onnx", folder / f"{name}.npy"
    if not path.exists() or not saved.exists():
        model, request = published.build(name)
        write(model, request, exporter, path)
        np.save(saved, request.numpy())
    request = torch.from_numpy(np.load(saved))
    theirs = onnx_runtime.session(path)
    ours = fusile.onnx.InferenceSession(path, theirs.get_session_options())
    key = theirs.get_inputs()[0].name
    for each in [request, *exported.other_requests(request)]:
        found, expected = (s.run(None, {key: each.numpy()})[0] for s in (ours, theirs))
        if not (error := np.linalg.norm(found - expected) / np.linalg.norm(expected)) <= TOLERANCE:
            raise SystemExit(f"{path.name}: at {list(each.shape)} they differ by {error:.3g}")

    feed = [None, {key: request.numpy()}]
    field = {"onnxruntime": Contender(theirs.run, feed), "fusile": Contender(ours.run, feed)}
    field["peak"] = peak(torch.float32, multiply_adds(name))
    seconds = race(field, "cpu", options.repeats, pause=PAUSE_SECONDS)
    row: Row = {f"{runtime} s": spent for runtime, spent in seconds.items()}
    row["vs onnxruntime"] = seconds["onnxruntime"] / seconds["fusile"]
    row["peak vs onnxruntime"] = seconds["onnxruntime"] / seconds["peak"]
    if options.opening:
        row |= {f"{r} opening s": spent for r, spent in opening_seconds(path, saved).items()}
    return row


def run(options: Namespace) -> Iterator[Row]:
    measured = []
    with exported.folder_for(options) as folder:
        jobs = [
            Job({"network": n, "exporter": e}, functools.partial(measure, n, e, folder, options))
            for n in options.networks or published.NETWORKS
            for e in options.exporters
        ]
        for row in measure_each(jobs, None):
            measured += [] if "error" in row else [row]
            yield row
    if measured:
        yield mean_of(measured, "network")
