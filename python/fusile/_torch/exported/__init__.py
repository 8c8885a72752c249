"""A `torch.export.ExportedProgram` as one graph, with no Python around it.

`signature` reads the program's inputs and outputs, and `guards` the conditions of its trace.
`tracing` traces it again as `torch.compile` would, on symbols of our own, so that the program
itself is left alone. `whole` lowers the result, using `sizes` and `numbers` for what the host
function would compute.
"""

import functools

import torch

from fusile._export.lowered import Source
from fusile._torch.exported import tracing, whole


def prepare(program: torch.export.ExportedProgram) -> Source:
    return functools.partial(whole.lower, tracing.trace(program))
