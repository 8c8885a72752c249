"""Whole networks with frozen weights, against ONNX Runtime, OpenVINO and Inductor."""

import contextlib
import copy
import functools
import statistics
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks import contenders, onnx_runtime, open_vino, published
from benchmarks.jobs import Job, measure_each
from benchmarks.report import Row
from benchmarks.timing import Contender, race

PEERS = ("onnxruntime", "openvino", "inductor")
# As shares of the norm of eager's result in float32. In bfloat16, of eager's own error.
TOLERANCE, NARROW_TOLERANCE = 1e-3, 2.0
# Long enough for the last contender's threads to stop spinning.
PAUSE_SECONDS = 0.05


def _from_onnx(
    model: torch.nn.Module, request: torch.Tensor, dtype: torch.dtype, peers: list[str]
) -> dict[str, Contender]:
    """ONNX Runtime has no kernels for bfloat16, so it always runs in float32."""
    if not {"onnxruntime", "openvino"} & set(peers):
        return {}
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        path = Path(folder, "network.onnx")
        torch.onnx.export(model, (request,), path, verbose=False)
        makers = {
            "onnxruntime": lambda: onnx_runtime.network(path, request),
            "openvino": lambda: open_vino.network(path, request, dtype),
        }
        made = {name: make() for name, make in makers.items() if name in peers}
    return {name: contender for name, contender in made.items() if contender}


def line_up(name: str, dtype: torch.dtype, peers: list[str]) -> dict[str, Contender]:
    """Each has been called, and has given the right result."""
    model, request = published.build(name)
    expected = model(request)
    field = _from_onnx(model, request, dtype, peers)
    model = model.to(dtype)
    request = request.to(dtype) if request.is_floating_point() else request
    settings = {"options": {"freezing": True}, "dynamic": False, "fullgraph": True}
    field["fusile"] = Contender(torch.compile(model, backend="fusile", **settings), [request])
    if "inductor" in peers:
        contenders.require_vectorised_inductor()
        theirs = copy.deepcopy(model)
        field["inductor"] = Contender(torch.compile(lambda x: theirs(x), **settings), [request])
        # Dynamo must know too, or it passes the weights as inputs.
        with torch._inductor.config.patch(freezing=True):
            field["inductor"]()

    def error(result: torch.Tensor) -> float:
        return float((result.float() - expected).norm() / expected.norm())

    allowed = TOLERANCE if dtype == torch.float32 else NARROW_TOLERANCE * error(model(request))
    for contender, call in field.items():
        if not (found := error(call())) <= allowed:
            raise SystemExit(f"{name}: {contender} is wrong by {found:.3g} of its norm")
    return field


def measure(name: str, options: Namespace) -> Row:
    torch.compiler.reset()
    field = line_up(name, getattr(torch, options.dtype), options.peers)
    seconds = race(field, "cpu", options.repeats, pause=PAUSE_SECONDS)
    row: Row = {f"{contender} s": time for contender, time in seconds.items()}
    ours = seconds.pop("fusile")
    return row | ({"vs best": min(seconds.values()) / ours} if seconds else {})


def run(options: Namespace) -> Iterator[Row]:
    names = options.networks or published.NETWORKS
    jobs = [Job({"network": name}, functools.partial(measure, name, options)) for name in names]
    gains = []
    for row in measure_each(jobs, None):
        gains += [row["vs best"]] if "vs best" in row else []
        yield row
    if gains:
        yield {"network": "geometric mean", "vs best": statistics.geometric_mean(gains)}
