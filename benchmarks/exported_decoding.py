"""SmolLM2-135M from an exported file, against llama.cpp and the memory's bandwidth.

The step is that of the chat example. One file reads both prompts and single tokens.
"""

import copy
import functools
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import fusile
from benchmarks import llama, published
from benchmarks.decoding import CACHE, KINDS, PROMPT, TOKENS
from benchmarks.exported import exported, folder_for
from benchmarks.inference import PAUSE_SECONDS
from benchmarks.jobs import Job, measure_each
from benchmarks.report import Row
from benchmarks.timing import Contender, race
from examples.chat import export_smollm2 as example

LONG_PROMPT = 512
# The bytes that a token reads for each weight. Integers have a float32 scale for each 32.
BYTES = {"float32": 4, "bfloat16": 2, "int8": 1 + 4 / 32, "int4": 0.5 + 4 / 32}
STREAM_BYTES = 2**29  # far more than any cache holds

# Reads tokens that start at a position, and gives the last logits.
Reader = Callable[[list[int], int], Any]


def _traced(wide: Any, kind: str) -> torch.export.ExportedProgram:
    model = copy.deepcopy(wide)
    if kind.startswith("int"):
        example.quantise(model, int(kind.removeprefix("int")))
    else:
        model = model.to(getattr(torch, kind))
    return example.traced(example.Step(model, CACHE))


def _reader(path: Path) -> Reader:
    model = fusile.load(path, threads=torch.get_num_threads())
    return lambda tokens, position: model(np.array(tokens), position)[0]


def _decode(read: Reader, tokens: list[int]) -> Any:
    for position, token in enumerate(tokens, PROMPT):
        logits = read([token], position)
    return logits


def _streams() -> dict[str, Contender]:
    """Ways to read memory once. The fastest stands for its bandwidth."""
    with fusile.FusionDefinition() as fd:
        fd.add_output(fd.ops.sum(fd.define_tensor([-1, -1], contiguity=True), dims=[1]))
    rows = torch.ones(STREAM_BYTES // 4).view(-1, 4096)
    return {
        "sum": Contender(torch.sum, [rows]),
        "product": Contender(torch.mv, [rows, rows[0]]),
        "our sum": Contender(fd.execute, [[rows]]),
    }


def measure(kind: str, folder: Path, options: Namespace) -> Row:
    import transformers

    torch.manual_seed(0)
    wide = transformers.LlamaForCausalLM(published.smollm2(transformers, options.layers)).eval()
    text = torch.randint(1000, (LONG_PROMPT,)).tolist()
    tokens, (theirs, tolerance) = text[PROMPT : PROMPT + TOKENS], KINDS[kind]
    path = folder / f"smollm2_{options.layers}_{kind}.fusile"
    readers = {"fusile": _reader(exported(path, lambda: _traced(wide, kind), options))}
    if peer := llama.reader(wide, theirs, CACHE):
        readers["llama.cpp"] = peer

    prompts = {name: Contender(read, [text, 0]) for name, read in readers.items()}
    decoders = {name: Contender(_decode, [read, tokens]) for name, read in readers.items()}
    expected = wide(torch.tensor([text])).logits[0].numpy()
    for field, want in (prompts, expected[-1]), (decoders, expected[PROMPT + TOKENS - 1]):
        for name, call in field.items():
            if not (error := np.linalg.norm(call() - want) / np.linalg.norm(want)) <= tolerance:
                raise SystemExit(f"{kind}: {name} is wrong by {error:.3g} of its norm")
    streams = _streams()
    for stream in streams.values():
        stream()

    decoding = race(decoders | streams, "cpu", options.repeats, pause=PAUSE_SECONDS)
    reading = race(prompts, "cpu", options.repeats, pause=PAUSE_SECONDS)
    row: Row = {}
    for job, seconds, count in ("token", decoding, TOKENS), ("prompt", reading, 1):
        row |= {f"{job}, {name} s": seconds[name] / count for name in readers}
        if peer:
            row[f"{job}, ratio"] = seconds["llama.cpp"] / seconds["fusile"]
    weights = sum(m.weight.numel() for m in wide.modules() if isinstance(m, torch.nn.Linear))
    ours = weights * BYTES[kind] * TOKENS / decoding["fusile"]
    bandwidth = STREAM_BYTES / min(decoding[name] for name in streams)
    return row | {"bandwidth GB/s": f"{bandwidth / 1e9:.1f}", "of it": f"{ours / bandwidth:.0%}"}


def run(options: Namespace) -> Iterator[Row]:
    with folder_for(options) as folder:
        jobs = [
            Job({"weights": kind}, functools.partial(measure, kind, folder, options))
            for kind in options.weights
        ]
        yield from measure_each(jobs, None)
