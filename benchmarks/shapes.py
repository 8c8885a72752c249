"""What dynamic shapes cost: each definition with every extent -1 against the same with none."""

import functools
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch

from benchmarks.definitions import PROGRAMS, Program
from benchmarks.report import Row, progress
from benchmarks.tensors import check, to_torch
from benchmarks.timing import Contender, race
from fusile import FusionCache

ROPES = ("rope", "rope_padded", "rope_padded_literal")
OTHERS = ("split_qkv", "softmax", "cast_transpose")
# More head sizes than Fusile will compile in as constants before it leaves the extent symbolic.
OTHER_HEADS = (40, 48, 56, 64, 72, 80, 96, 112, 128, 192)


# Sizes that fill vectors in the same way as those measured, and so must share their kernels.
NEARBY_HEADS = {160: 224, 256: 384}


@dataclass(frozen=True)
class Case:
    name: str
    variant: str
    make: Callable[..., Program]
    earlier_heads: Sequence[int] = ()


def cases() -> Iterator[Case]:
    for name in ROPES:
        small, large = PROGRAMS[name], functools.partial(PROGRAMS[name], batch=16, head=256)
        yield Case(name, "head 32", small)
        yield Case(name, "head 256, batch 16", large)
        if "literal" not in name:  # literal ends fit only one head size
            # Below 128, the CPU has a kernel for each head size of these proportions.
            medium = functools.partial(PROGRAMS[name], head=160)
            yield Case(name, "head 160, left symbolic", medium, OTHER_HEADS)
            yield Case(name, "head 256, batch 16, left symbolic", large, OTHER_HEADS)
    for name in OTHERS:
        yield Case(name, "", PROGRAMS[name])


def measure(case: Case, options: Namespace) -> Row:
    def tensors(program: Program) -> list[torch.Tensor]:
        return [to_torch(array, options.device) for array in program.arrays()]

    FusionCache.reset()  # or this case would inherit the last one's plans
    make = functools.partial(case.make, options.n) if options.n else case.make
    program = make()
    dynamic, fixed = program.define(), program.define(fixed=True)
    for head in case.earlier_heads:
        dynamic.execute(tensors(case.make(64, head=head)))

    inputs = tensors(program)
    if case.earlier_heads:
        dynamic.execute(inputs)
        nearby = make(head=NEARBY_HEADS[program.inputs[0].shape[-1]]).inputs
        others = [x.new_empty(other.shape) for x, other in zip(inputs, nearby, strict=True)]
        if not dynamic.fec.is_compiled(others):
            raise SystemExit(f"{case.name} still compiles for each head size, so none is symbolic.")
    field = {
        "fixed": Contender(fixed.execute, [inputs]),
        "dynamic": Contender(dynamic.execute, [inputs]),
    }
    expected = program.reference(*program.arrays())
    for name, contender in field.items():
        check(f"{case.name}: {name}", contender(), expected)
    del expected

    seconds = race(field, options.device, options.repeats)
    return {
        "workload": case.name,
        "case": case.variant,
        "fixed s": seconds["fixed"],
        "dynamic s": seconds["dynamic"],
        "dynamic / fixed": seconds["dynamic"] / seconds["fixed"],
    }


def run(options: Namespace) -> list[Row]:
    chosen = [case for case in cases() if case.name in (options.workloads or [case.name])]
    rows = []
    for done, case in enumerate(chosen):
        progress(done, len(chosen), f"{case.name} {case.variant}")
        rows.append(measure(case, options))
    return rows
