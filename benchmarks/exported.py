"""Exported networks: their speed against `torch.compile`, and their start against ONNX Runtime."""

import contextlib
import functools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch.export import Dim

import fusile
from benchmarks import published
from benchmarks.inference import PAUSE_SECONDS, TOLERANCE
from benchmarks.jobs import Job, measure_each
from benchmarks.report import Row
from benchmarks.timing import Contender, race

MOST_TEXTS, LONGEST_TEXT = 64, 512
STARTED = ("minilm_query", "bert_base", "resnet50")

# Each is a whole process: it reads a request, loads a file and gets its first result.
_LOADS = {
    "fusile": "import fusile; result = fusile.load(path)(request)[0]",
    "onnxruntime": "import onnxruntime; session = onnxruntime.InferenceSession(path); "
    "result = session.run(None, {session.get_inputs()[0].name: request})[0]",
}
_PROCESS = """
import json, sys, time, numpy
path, request = sys.argv[1], numpy.load(sys.argv[2])
{load}
end = time.monotonic()
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([end, int(peak) * 1024, float(numpy.linalg.norm(result))]))
"""


@contextlib.contextmanager
def folder_for(options: Namespace) -> Iterator[Path]:
    """The one that `--files` names, whose files are used again, or else a temporary one."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(options.files or temporary)
        folder.mkdir(parents=True, exist_ok=True)
        yield folder


def exported(
    path: Path, trace: Callable[[], torch.export.ExportedProgram], options: Namespace
) -> Path:
    if not path.exists():
        fusile.export(trace(), path, cpu=options.cpu)
    return path


def traced(model: torch.nn.Module, request: torch.Tensor) -> torch.export.ExportedProgram:
    """With a dynamic batch, and for text a dynamic length."""
    sizes = {0: Dim("batch", min=1, max=MOST_TEXTS)}
    if not request.is_floating_point():
        sizes[1] = Dim("length", min=1, max=max(LONGEST_TEXT, request.shape[1]))
    return torch.export.export(model, (torch.cat([request[:1]] * 2),), dynamic_shapes=(sizes,))


def other_requests(request: torch.Tensor) -> list[torch.Tensor]:
    if request.is_floating_point():
        return [torch.randn(batch, *request.shape[1:]) for batch in (1, 3)]
    return [torch.randint(1000, shape) for shape in [(1, 1), (1, 37), (3, 1), (5, 64)]]


def check(name: str, ours: fusile.Model, model: torch.nn.Module, request: torch.Tensor) -> None:
    expected = model(request)
    if not (error := float((ours(request)[0] - expected).norm() / expected.norm())) <= TOLERANCE:
        raise SystemExit(f"{name}: at {list(request.shape)} it is wrong by {error:.3g} of its norm")


def measure(name: str, folder: Path, options: Namespace) -> Row:
    model, request = published.build(name)
    path = exported(folder / f"{name}.fusile", lambda: traced(model, request), options)
    ours = fusile.load(path, threads=torch.get_num_threads())
    for each in [request, *other_requests(request)]:
        check(name, ours, model, each)
    torch.compiler.reset()
    settings = {"options": {"freezing": True}, "dynamic": False, "fullgraph": True}
    compiled = torch.compile(model, backend="fusile", **settings)
    compiled(request)
    field = {"compiled": Contender(compiled, [request]), "exported": Contender(ours, [request])}
    seconds = race(field, "cpu", options.repeats, pause=PAUSE_SECONDS)
    row: Row = {f"{way} s": spent for way, spent in seconds.items()}
    gain = seconds["compiled"] / seconds["exported"]
    return row | {"vs compiled": gain, "file MB": round(path.stat().st_size / 1e6)}


def first_result(runtime: str, path: Path, request: Path, norm: float) -> tuple[float, int]:
    """The seconds from before a process starts, and the most memory that it has had resident."""
    command = [sys.executable, "-c", _PROCESS.format(load=_LOADS[runtime]), path, request]
    start = time.monotonic()
    end, peak, found = json.loads(subprocess.check_output(command))
    if not abs(found - norm) <= TOLERANCE * norm:
        raise SystemExit(f"{path.name}: {runtime} gives a result of norm {found}, not {norm}")
    return end - start, peak


def measure_start(name: str, folder: Path, options: Namespace) -> Row:
    model, request = published.build(name)
    np.save(saved := folder / f"{name}.npy", request.numpy())
    trace = functools.cache(lambda: traced(model, request))
    paths = {
        "fusile": exported(folder / f"{name}.fusile", trace, options),
        "onnxruntime": folder / f"{name}.onnx",
    }
    if not paths["onnxruntime"].exists():
        with contextlib.redirect_stdout(sys.stderr):
            torch.onnx.export(trace(), f=paths["onnxruntime"], verbose=False)
    norm = float(model(request).norm())
    return start_race(paths, saved, norm, options.repeats)


def start_race(paths: dict[str, Path], request: Path, norm: float, repeats: int) -> Row:
    """The first round only brings the files into the page cache."""
    rounds = [
        {runtime: first_result(runtime, path, request, norm) for runtime, path in paths.items()}
        for _ in range(1 + repeats)
    ]
    row: Row = {}
    for runtime in paths:
        seconds, peaks = zip(*(each[runtime] for each in rounds[1:]), strict=True)
        row[f"{runtime} s"] = statistics.median(seconds)
        row[f"{runtime} MB"] = round(statistics.median(peaks) / 1e6)
    return row


def _for_each(names: list[str], measure: Callable[..., Row], options: Namespace) -> Iterator[Row]:
    with folder_for(options) as folder:
        jobs = [Job({"network": n}, functools.partial(measure, n, folder, options)) for n in names]
        yield from measure_each(jobs, None)


def run(options: Namespace) -> Iterator[Row]:
    return _for_each(options.networks or list(published.NETWORKS), measure, options)


def run_startup(options: Namespace) -> Iterator[Row]:
    return _for_each(options.networks or list(STARTED), measure_start, options)
