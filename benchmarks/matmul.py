"""Matrix products, beside the libraries and beside what the hardware allows."""

import functools
import math
import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from unittest import mock

import numpy as np
import torch
from torch import _int_mm

from benchmarks import contenders, onnx_runtime
from benchmarks.devices import is_simulated, runs_cpu_kernels
from benchmarks.jobs import Job, measure_each
from benchmarks.peak import peak
from benchmarks.report import Row
from benchmarks.tensors import check
from benchmarks.timing import Contender, race
from benchmarks.workloads import WORKLOADS
from fusile import FusionCache, FusionDefinition


@dataclass(frozen=True)
class Case:
    """In `layout`, a t marks an operand that is stored transposed. A linear layer's is nt."""

    layout: str
    m: int
    n: int
    k: int
    batch: tuple[int, ...] = ()
    dtype: torch.dtype = torch.float32  # on the CPU

    def __str__(self) -> str:
        name = "" if self.dtype == torch.float32 else str(self.dtype).replace("torch.", " ")
        return "x".join(map(str, (*self.batch, self.m, self.n, self.k))) + f" {self.layout}{name}"

    @property
    def fmas(self) -> int:
        return math.prod((*self.batch, self.m, self.n, self.k))

    def operands(self, dtype: torch.dtype, device: str) -> list[torch.Tensor]:
        def matrix(order: str, rows: int, columns: int) -> torch.Tensor:
            if order == "t":
                return matrix("n", columns, rows).mT
            values = torch.randn(*self.batch, rows, columns, device=device)
            return (values if dtype.is_floating_point else 20 * values).to(dtype)

        return [matrix(self.layout[0], self.m, self.k), matrix(self.layout[1], self.k, self.n)]


CPU_CASES = [
    *(Case("nn", side, side, side) for side in (512, 1024, 2048)),
    *(Case(layout, 1024, 1024, 1024) for layout in ("nt", "tn", "tt")),
    *(
        Case(layout, 1024, 1024, 1024, dtype=dtype)
        for dtype in (torch.bfloat16, torch.int8)
        for layout in ("nn", "nt")
    ),
    # A transformer's feed-forward layer and its two gradients, attention, and decoding.
    Case("nt", 128, 3072, 768),
    Case("nn", 128, 768, 3072),
    Case("tn", 3072, 768, 128),
    Case("nt", 128, 128, 64, batch=(48,)),
    Case("nn", 128, 64, 128, batch=(48,)),
    *(Case(layout, rows, 8192, 8192) for rows in (8, 1) for layout in ("nt", "nn")),
]
GPU_CASES = [
    *(Case(layout, 2048, 2048, 8192) for layout in ("nn", "nt", "tn", "tt")),
    *(Case("nt", side, side, side) for side in (4096, 8192)),
]
LINEAR_GELU_ROWS = 16384
# The simulator takes the same cases with every extent divided by this.
SIMULATOR_SHRINK = 64


def product(operands: list[torch.Tensor]) -> Contender:
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.matmul(*map(fd.from_pytorch, operands)))
    return Contender(fd.execute, [operands])


def measure_on_cpu(case: Case, repeats: int) -> Row:
    torch.manual_seed(0)
    operands = case.operands(case.dtype, "cpu")
    if case.dtype.is_floating_point:
        field = {"fusile": product(operands), "torch": Contender(torch.matmul, operands)}
    else:
        ours = contenders.fusile_compiled(lambda a, b: _int_mm(a, b), operands, matmul="fusile")
        field = {"fusile": ours, "torch": Contender(_int_mm, operands)}
    expected = operands[0].float() @ operands[1].float()
    check(f"{case}: fusile", field["fusile"](), expected.to(field["torch"]().dtype))
    if peer := onnx_runtime.product(*operands):
        field["onnxruntime"] = peer
    field["peak"] = peak(case.dtype, case.fmas)
    if case.m < 16:
        field["copy"] = contenders.plain_copy(operands[1].nbytes, "cpu")
    seconds = race(field, "cpu", repeats)
    if case.dtype == torch.float32:
        # OpenBLAS's threads spin for long after a call, which would slow whoever ran next.
        numpy = Contender(np.matmul, [x.numpy() for x in operands])
        seconds |= race({"numpy": numpy}, "cpu", repeats)
    time = seconds.pop("fusile")
    row: Row = {"instruction": field["peak"](), "fusile s": time}
    row["GFLOP/s"] = round(2e-9 * case.fmas / time)
    return row | {f"vs {name}": other / time for name, other in seconds.items()}


# Fusile, cuBLAS, and how many FMAs each makes.
Match = tuple[Contender, Contender, int]


def product_match(case: Case, device: str) -> Match:
    operands = case.operands(torch.bfloat16, device)
    return product(operands), Contender(torch.matmul, operands), case.fmas


def linear_gelu_match(rows: int, device: str) -> Match:
    function, arguments = WORKLOADS["linear_gelu"](rows, device)
    ours = contenders.fusile_definition("linear_gelu", arguments)
    return ours, Contender(function, arguments), rows * arguments[1].numel()


def measure_on_gpu(make: Callable[[str], Match], tiling: str, options: Namespace) -> Row:
    torch.manual_seed(0)
    FusionCache.reset()  # or the last tiling's plans would serve
    with mock.patch.dict(os.environ, FUSILE_HOPPER_TILING=tiling):
        ours, cublas, fmas = make(options.device)
        check("fusile", ours(), cublas())
        field = {"fusile": ours, "cublas": cublas}
        seconds = race(field, options.device, options.repeats, graphs=True)
    return {
        "fusile s": seconds["fusile"],
        "TFLOP/s": round(2e-12 * fmas / seconds["fusile"]),
        "vs cublas": seconds["cublas"] / seconds["fusile"],
    }


def gpu_jobs(options: Namespace) -> Iterator[Job]:
    shrink = SIMULATOR_SHRINK if is_simulated(options.device) else 1
    cases = [Case(c.layout, c.m // shrink, c.n // shrink, c.k // shrink) for c in GPU_CASES]
    matches = {str(case): functools.partial(product_match, case) for case in cases}
    matches["linear_gelu"] = functools.partial(linear_gelu_match, LINEAR_GELU_ROWS // shrink)
    for tiling in options.tilings:
        for name, make in matches.items():
            label = {"tiling": tiling or "chosen", "product": name}
            yield Job(label, functools.partial(measure_on_gpu, make, tiling, options))


def cpu_jobs(options: Namespace) -> Iterator[Job]:
    for case in CPU_CASES:
        yield Job({"product": str(case)}, functools.partial(measure_on_cpu, case, options.repeats))


def run(options: Namespace) -> Iterator[Row]:
    """Each ratio is the other's time over Fusile's."""
    jobs = cpu_jobs(options) if runs_cpu_kernels(options.device) else gpu_jobs(options)
    return measure_each(list(jobs), options.seconds)
