"""Each way of running a workload."""

import importlib.util
import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch

from benchmarks.definitions import PROGRAMS
from benchmarks.timing import Contender
from benchmarks.workloads import WORKLOADS
from fusile import DataType


def default_rows(workload: str) -> int:
    return int(inspect.signature(WORKLOADS[workload]).parameters["n"].default)


def own_copy(function: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo keeps its traces on the code object, where one backend's would slow another's."""
    code = function.__code__.replace()
    return types.FunctionType(code, function.__globals__, closure=function.__closure__)


def fusile_compiled(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    *,
    dynamic: bool = True,
    matmul: str = "auto",
    tunes: bool = False,
) -> Contender:
    options = {"matmul": matmul, "max_autotune": tunes}
    settings = {"dynamic": dynamic, "fullgraph": True, "options": options}
    return Contender(torch.compile(own_copy(function), backend="fusile", **settings), arguments)


def fusile_definition(workload: str, arguments: Sequence[torch.Tensor]) -> Contender:
    halves = workload == "linear_gelu" and arguments[0].dtype == torch.float16
    program = PROGRAMS[workload](dtype=DataType.Half) if halves else PROGRAMS[workload]()
    return Contender(program.define().execute, [arguments])


def inductor(function: Callable[..., Any], arguments: Sequence[Any]) -> Contender:
    return Contender(torch.compile(own_copy(function), dynamic=False, fullgraph=True), arguments)


def require_vectorised_inductor() -> None:
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    if not pick_vec_isa():
        raise SystemExit(
            "Inductor found no vector instructions that it can use, so it would run scalar code "
            "and look far slower than it is. Check that its C++ compiler works and finds "
            "Python's headers, or leave it out of --peers."
        )


def xla(workload: str, arguments: Sequence[torch.Tensor]) -> Contender | None:
    """None unless JAX is installed, the workload has a JAX form and the tensors are the CPU's."""
    if importlib.util.find_spec("jax") is None or not arguments[0].is_cpu:
        return None
    from benchmarks import xla

    return xla.contender(workload, arguments) if workload in xla.FUNCTIONS else None


def plain_copy(traffic: int, device: str) -> Contender:
    """Reads and writes `traffic` bytes in all, between buffers that exist already."""
    source = torch.rand(max(1, traffic // 8), device=device)
    return Contender(torch.Tensor.copy_, [torch.zeros_like(source), source])
