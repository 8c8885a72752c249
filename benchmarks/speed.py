"""Fusile at dynamic shapes against its peers at static ones, allocation included."""

import ctypes
import functools
import itertools
import statistics
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence

import torch

import fusile
from benchmarks import contenders
from benchmarks.definitions import PROGRAMS
from benchmarks.jobs import Job, measure_each
from benchmarks.report import Row
from benchmarks.tensors import as_tensors, check
from benchmarks.timing import Contender, race
from benchmarks.workloads import WORKLOADS

PEERS = ("eager", "inductor", "xla", "copy")


def line_up(
    workload: str, scale: float, peers: Sequence[str], options: Namespace
) -> tuple[Row, dict[str, Contender]]:
    """The start of a row, and the contenders, each compiled and checked."""
    n = max(1, int((options.n or contenders.default_rows(workload)) * scale))
    torch.compiler.reset()
    torch.manual_seed(0)
    function, arguments = WORKLOADS[workload](n, options.device)
    expected = as_tensors(function(*arguments))

    if options.api == "definition":
        field = {"fusile": contenders.fusile_definition(workload, arguments)}
    else:
        field = {"fusile": contenders.fusile_compiled(function, arguments, matmul=options.matmul)}
    if "eager" in peers:
        field["eager"] = Contender(function, arguments)
    if "inductor" in peers:
        field["inductor"] = contenders.inductor(function, arguments)
    if "xla" in peers and (xla := contenders.xla(workload, arguments)):
        field["xla"] = xla

    launches = fusile.stats()["launches"]
    for name, contender in field.items():
        check(f"{workload}: {name}", contender(), expected)
    row: Row = {"workload": workload, "n": n, "kernels": fusile.stats()["launches"] - launches}

    for name, settings in {"fixed": {"dynamic": False}, "tuned": {"tunes": True}}.items():
        if name in peers:
            field[name] = contenders.fusile_compiled(
                function, arguments, matmul=options.matmul, **settings
            )
            check(f"{workload}: {name}", field[name](), expected)
    if "copy" in peers:
        traffic = sum(tensor.nbytes for tensor in [*arguments, *expected])
        field["copy"] = contenders.plain_copy(traffic, options.device)
    return row, field


def measure(workload: str, scale: float, options: Namespace) -> Row:
    row, field = line_up(workload, scale, options.peers, options)
    return row | compare(race(field, options.device, options.repeats, graphs=options.graphs))


def compare(seconds: dict[str, float]) -> Row:
    """Each ratio is the other's time over Fusile's. "best" is the faster of eager and Inductor."""
    others = {name: time for name, time in seconds.items() if name != "fusile"}
    if peers := [others[name] for name in ("eager", "inductor") if name in others]:
        others = {"best": min(peers), **others}
    times = {f"{name} s": time for name, time in seconds.items()}
    return times | {f"vs {name}": time / seconds["fusile"] for name, time in others.items()}


def mean_of(rows: list[Row], label: str = "workload") -> Row:
    """The geometric mean of each ratio that every row has."""
    keys = [key for key in rows[0] if "vs " in key and all(key in row for row in rows)]
    means = {key: statistics.geometric_mean(row[key] for row in rows) for key in keys}
    return {label: "geometric mean", **means}


def for_each(measure: Callable[[str, float, Namespace], Row], options: Namespace) -> Iterator[Row]:
    """A row for each of the chosen workloads, and their mean, at each scale in turn."""
    available = [w for w in WORKLOADS if options.api == "compile" or w in PROGRAMS]
    names = options.workloads or available
    if missing := [name for name in names if name not in available]:
        raise SystemExit(f"{missing[0]} has no FusionDefinition form; these do: {available}")
    jobs = [
        Job({"workload": name}, functools.partial(measure, name, scale, options))
        for scale, name in itertools.product(options.scale, names)
    ]
    at_scale = []
    for row in measure_each(jobs, options.seconds):
        yield row
        at_scale.append(row)
        if len(at_scale) == len(names):
            if len(names) > 1 and not any("error" in row for row in at_scale):
                yield mean_of(at_scale)
            at_scale = []


def run(options: Namespace) -> Iterator[Row]:
    if "inductor" in options.peers and options.device == "cpu":
        contenders.require_vectorised_inductor()
    return for_each(measure, options)


def on_threads(count: int, contender: Contender) -> Contender:
    # Not `torch.set_num_threads`, which also rebuilds another pool, at a cost that would be timed.
    set_threads = ctypes.CDLL("libgomp.so.1").omp_set_num_threads

    def call() -> object:
        set_threads(count)
        return contender()

    return Contender(call, [])


def run_threads(options: Namespace) -> Iterator[Row]:
    """All threads against one. Where memory is the limit, a copy gains as little as Fusile."""
    count = torch.get_num_threads()
    if count == 1 or options.device != "cpu":
        raise SystemExit("The threads benchmark runs on the CPU, with two threads or more.")

    def measure(workload: str, scale: float, options: Namespace) -> Row:
        row, field = line_up(workload, scale, ["copy"], options)
        pairs = {f"{name} {k}": on_threads(k, field[name]) for name in field for k in (1, count)}
        seconds = race(pairs, "cpu", options.repeats)
        torch.set_num_threads(count)
        one, every = seconds["fusile 1"], seconds[f"fusile {count}"]
        return row | {
            "1 thread s": one,
            f"{count} threads s": every,
            "vs 1 thread": one / every,
            "the same for a copy": seconds["copy 1"] / seconds[f"copy {count}"],
            "vs copy": seconds[f"copy {count}"] / every,
        }

    return for_each(measure, options)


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
    fresh = list(run(options))
    keep_freed_memory()
    reused = list(run(options))
    return [
        {
            "workload": before["workload"],
            "n": before.get("n"),
            "fusile s": before.get("fusile s"),
            "fusile, memory reused s": after.get("fusile s"),
            "vs best": before["vs best"],
            "vs best, memory reused": after["vs best"],
            "gain from allocation": before["vs best"] / after["vs best"],
        }
        for before, after in zip(fresh, reused, strict=True)
    ]
