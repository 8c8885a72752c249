"""Gives an ONNX file the interface of a `_core.Model`, for `fusile.load`."""

import os
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from fusile._core import Error, Extent, State
from fusile._export.lowered import LARGEST_SIZE, USUAL_SIZE, fixed
from fusile._onnx.reading import Declared, Network
from fusile._onnx.runner import Runner


class Port(NamedTuple):
    name: str
    dtype: str
    extents: list[Extent]
    kind: str = "tensor"


def extents_of(declared: Declared) -> list[Extent]:
    return [
        fixed(dim)
        if isinstance(dim, int)
        else Extent(dim or f"{declared.name}.shape[{axis}]", 1, LARGEST_SIZE, USUAL_SIZE)
        for axis, dim in enumerate(declared.shape or ())
    ]


def _ports(declared: list[Declared]) -> list[Port]:
    return [Port(d.name, d.dtype.spelling if d.code else "", extents_of(d)) for d in declared]


class Loaded:
    state: Sequence[Port] = ()
    target = "cpu"

    def __init__(
        self, path: str | os.PathLike[str], device: str | None, threads: int | None
    ) -> None:
        if device is not None and str(device) != "cpu":
            raise Error(f"an ONNX file runs on the CPU. For {device}, export it with `cuda`.")
        if threads == 0:
            raise Error("0 threads were asked for. Ask for at least 1.")
        self._runner = Runner(Network(path), threads or 0)
        self.inputs = _ports(self._runner.network.inputs)
        self.outputs = _ports(self._runner.network.outputs)

    def new_state(self) -> State:
        raise Error("an ONNX model has no state.")

    def run(self, inputs: Sequence[Any], state: State | None) -> list[Any]:
        if len(inputs) != len(self.inputs):
            names = [port.name for port in self.inputs]
            raise Error(f"the model takes {len(names)} inputs, {names}, but got {len(inputs)}.")
        outputs = self._runner.run(inputs)
        torch = sys.modules.get("torch")
        if torch is not None and any(isinstance(x, torch.Tensor) for x in inputs):
            return [torch.from_numpy(output) for output in outputs]
        return outputs
