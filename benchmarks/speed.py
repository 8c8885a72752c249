"""Fusile at dynamic shapes against its peers at static ones, allocation included."""

import ctypes
import statistics
from argparse import Namespace

import torch

import fusile
from benchmarks import contenders
from benchmarks.definitions import PROGRAMS
from benchmarks.report import Row, progress
from benchmarks.tensors import as_tensors, check
from benchmarks.timing import Contender, race
from benchmarks.workloads import WORKLOADS

PEERS = ("eager", "inductor", "xla", "copy")


def measure(workload: str, options: Namespace) -> Row:
    n = options.n or max(1, int(contenders.default_rows(workload) * options.scale))
    torch.compiler.reset()
    torch.manual_seed(0)
    function, arguments = WORKLOADS[workload](n, options.device)
    expected = as_tensors(function(*arguments))

    if options.api == "definition":
        field = {"fusile": contenders.fusile_definition(workload, arguments)}
    else:
        field = {"fusile": contenders.fusile_compiled(function, arguments)}
    if "eager" in options.peers:
        field["eager"] = Contender(function, arguments)
    if "inductor" in options.peers:
        field["inductor"] = contenders.inductor(function, arguments)
    if "xla" in options.peers and (xla := contenders.xla(workload, arguments)):
        field["xla"] = xla

    launches = fusile.stats()["launches"]
    for name, contender in field.items():
        check(f"{workload}: {name}", contender(), expected)
    row: Row = {"workload": workload, "n": n, "kernels": fusile.stats()["launches"] - launches}

    if "copy" in options.peers:
        traffic = sum(tensor.nbytes for tensor in [*arguments, *expected])
        field["copy"] = contenders.plain_copy(traffic, options.device)
    del expected
    return row | compare(race(field, options.device, options.repeats))


def compare(seconds: dict[str, float]) -> Row:
    """Each ratio is the other's time over Fusile's. "best" is the faster of eager and Inductor."""
    others = {name: time for name, time in seconds.items() if name != "fusile"}
    if rivals := [others[name] for name in ("eager", "inductor") if name in others]:
        others = {"best": min(rivals), **others}
    times = {f"{name} s": time for name, time in seconds.items()}
    return times | {f"vs {name}": time / seconds["fusile"] for name, time in others.items()}


def with_mean(rows: list[Row]) -> list[Row]:
    """Adds the geometric mean of each ratio that every row has."""
    keys = [key for key in rows[0] if "vs " in key and all(key in row for row in rows)]
    means = {key: statistics.geometric_mean(row[key] for row in rows) for key in keys}
    return [*rows, {"workload": "geometric mean", **means}] if len(rows) > 1 else rows


def run(options: Namespace) -> list[Row]:
    available = [w for w in WORKLOADS if options.api == "compile" or w in PROGRAMS]
    names = options.workloads or available
    if missing := [name for name in names if name not in available]:
        raise SystemExit(f"{missing[0]} has no FusionDefinition form; these do: {available}")
    if "inductor" in options.peers and options.device == "cpu":
        contenders.require_vectorised_inductor()
    rows = []
    for done, name in enumerate(names):
        progress(done, len(names), name)
        rows.append(measure(name, options))
    return with_mean(rows)


def keep_freed_memory() -> None:
    """From now on glibc never returns memory to the system, so nobody pays for page faults."""
    m_trim_threshold, m_mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(m_mmap_max, 0)
    libc.mallopt(m_trim_threshold, -1)


def run_allocation(options: Namespace) -> list[Row]:
    """The gain as users see it, the gain when everyone reuses memory, and their quotient."""
    options.peers = [peer for peer in options.peers if peer in ("eager", "inductor")]
    if not options.peers:
        raise SystemExit("The allocation benchmark needs eager or inductor among --peers.")
    fresh = run(options)
    keep_freed_memory()
    reused = run(options)
    return [
        {
            "workload": before["workload"],
            "fusile s": before.get("fusile s"),
            "fusile, memory reused s": after.get("fusile s"),
            "vs best": before["vs best"],
            "vs best, memory reused": after["vs best"],
            "gain from allocation": before["vs best"] / after["vs best"],
        }
        for before, after in zip(fresh, reused, strict=True)
    ]
