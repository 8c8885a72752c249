"""Ordinary small programs, at dynamic and at fixed shapes, against eager and Inductor."""

import functools
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import fusile
from benchmarks import contenders
from benchmarks.everyday_programs import PROGRAMS
from benchmarks.jobs import Job, measure_each
from benchmarks.report import Row
from benchmarks.speed import mean_of
from benchmarks.tensors import check
from benchmarks.timing import Contender, race

PEERS = ("eager", "inductor")
RANDOM = ("dropout", "randn")


def with_gradients(function: Callable[..., Any], *arguments: torch.Tensor) -> Any:
    with torch.enable_grad():
        result = function(*arguments)
        inputs = [x for x in arguments if x.requires_grad]
        return result.detach(), torch.autograd.grad(result, inputs, result.detach())


def outcome(contender: Contender) -> list[torch.Tensor]:
    """The results of a call on copies of its arguments, or else those arguments."""
    arguments = tree_map_only(
        torch.Tensor, lambda x: x.clone().requires_grad_(x.requires_grad), contender.arguments
    )
    results = contender.function(*arguments)
    return tree_leaves(arguments if results is None else results)


def measure(name: str, options: Namespace) -> Row:
    torch.compiler.reset()
    torch.manual_seed(0)
    program, arguments = PROGRAMS[name]()

    def function(*arguments: Any) -> Any:
        return program(*arguments)

    field = {
        "dynamic": contenders.fusile_compiled(function, arguments),
        "fixed": contenders.fusile_compiled(function, arguments, dynamic=False),
        "eager": Contender(function, arguments),
    }
    if "inductor" in options.peers:
        field["inductor"] = contenders.inductor(function, arguments)
    if any(x.requires_grad for x in tree_leaves(arguments)):
        field = {k: Contender(with_gradients, [c.function, *arguments]) for k, c in field.items()}
    expected = outcome(field["eager"])
    for label, contender in field.items():
        results = outcome(contender)
        if name not in RANDOM:
            check(f"{name}: {label}", results, expected)
    before = fusile.stats()["launches"]
    field["dynamic"]()
    row: Row = {"kernels": fusile.stats()["launches"] - before}
    times = race(field, "cpu", options.repeats)
    row |= {f"{label} s": seconds for label, seconds in times.items()}
    return row | {
        f"{ours} vs {peer}": times[peer] / times[ours]
        for peer in PEERS
        for ours in ("dynamic", "fixed")
        if peer in times
    }


def run(options: Namespace) -> Iterator[Row]:
    """Each ratio is the peer's time over Fusile's."""
    if "inductor" in options.peers:
        contenders.require_vectorised_inductor()
    jobs = [
        Job({"program": name}, functools.partial(measure, name, options))
        for name in options.programs or PROGRAMS
    ]
    measured = []
    for row in measure_each(jobs, options.seconds):
        measured += [] if "error" in row else [row]
        yield row
    if len(measured) > 1:
        yield mean_of(measured, "program")
