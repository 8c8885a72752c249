"""The cost of a call: `x * 2 + 1` on a tensor too small for its arithmetic to matter."""

import statistics
import tempfile
import time
from argparse import Namespace
from pathlib import Path

import torch

import fusile
from benchmarks import contenders
from benchmarks.report import Row, progress
from benchmarks.tensors import check
from benchmarks.timing import Contender, race
from fusile import FusionDefinition


def function(x: torch.Tensor) -> torch.Tensor:
    return x * 2 + 1


def definition() -> FusionDefinition:
    with FusionDefinition() as fd:
        fd.add_output(fd.define_tensor([-1], contiguity=True) * 2 + 1)
    return fd


def from_file() -> fusile.Model:
    with tempfile.TemporaryDirectory() as folder:
        fusile.export(definition(), path := Path(folder, "tiny.fusile"))
        return fusile.load(path)


def at_new_sizes(device: str) -> float:
    """The median over calls that each have a length which the definition has not met."""
    fd = definition()
    samples = []
    for x in [torch.randn(length, device=device) for length in range(16, 1000)]:
        start = time.perf_counter()
        fd.execute([x])
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def run(options: Namespace) -> list[Row]:
    arguments = [torch.randn(16, device=options.device)]
    field = {
        "eager": Contender(function, arguments),
        "FusionDefinition": Contender(definition().execute, [arguments]),
        "torch.compile, Fusile": contenders.fusile_compiled(function, arguments),
        "torch.compile, Inductor": contenders.inductor(function, arguments),
    }
    if options.device == "cpu":
        field["exported file"] = Contender(model := from_file(), arguments)
        field["exported file, NumPy"] = Contender(model, [arguments[0].numpy()])
    for done, (name, contender) in enumerate(field.items()):
        progress(done, len(field), name)
        check(name, contender(), function(*arguments))
    # The host's time is what is wanted here, on any device.
    seconds = race(field, "cpu", options.repeats)
    seconds["FusionDefinition, new size"] = at_new_sizes(options.device)
    return [
        {"call": name, "time s": spent, "over eager's": spent / seconds["eager"]}
        for name, spent in seconds.items()
    ]
