"""Writes a script that repeats a region's call."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from fusile._torch.options import Options

_TEXT = '''"""Compiles the ops below with Fusile, and compares the result with PyTorch's."""

import operator
from math import inf, nan
from pathlib import Path

import torch
from torch import device

import fusile._torch.attention  # which defines some of the ops


{function}


inputs = torch.load(Path(__file__).with_name("inputs.pt"))
for position in {weights}:
    inputs[position] = torch.nn.Parameter(inputs[position], requires_grad=False)
compiled = torch.compile(forward, backend="fusile", dynamic={dynamic}, options={options})
with torch.no_grad():
    compiled(None, *inputs)
print("The results agree.")
'''


def write(
    function: str, inputs: Sequence[Any], weights: list[int], dynamic: bool, options: Options
) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="fusile-mismatch-"))
    plain = [x.detach() if isinstance(x, torch.Tensor) else x for x in inputs]
    torch.save(plain, folder / "inputs.pt")
    settings = {"verify": True, "freezing": options.freezing, "matmul": options.matmul}
    settings |= {"fallback": options.fallback, "max_autotune": options.autotunes}
    script = folder / "reproduce.py"
    text = _TEXT.format(function=function, weights=weights, dynamic=dynamic, options=settings)
    script.write_text(text, encoding="utf-8")
    return script
