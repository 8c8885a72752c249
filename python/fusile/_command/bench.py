"""`fusile bench`."""

import argparse
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from fusile import _core, _progress
from fusile._command.text import in_seconds, positive, print_table, printable
from fusile._core import Error

_T = TypeVar("_T")
_SECONDS = 1.0  # for whole calls, and again for kernels, unless a number of repeats is given
_FEWEST_REPEATS, _MOST_REPEATS = 3, 10_000


def _assignment(text: str) -> tuple[str, int]:
    name, _, value = text.rpartition("=")
    if not name or not value.removeprefix("-").isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=INTEGER")
    return name, int(value)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="a .fusile file that you trust")
    parser.add_argument(
        "--sizes",
        nargs="+",
        default=[],
        type=_assignment,
        metavar="NAME=SIZE",
        help="sizes, as `fusile inspect` names them; by default those that were traced",
    )
    parser.add_argument("--device", help="cpu, cuda or such as cuda:1")
    parser.add_argument("--threads", type=positive, help="on the CPU; by default all cores")
    parser.add_argument("--repeats", type=positive, help="by default as many as take a second")


def run(options: argparse.Namespace) -> None:
    """Time a call of a file, and each of its kernels, on made-up inputs."""
    model = _core.Model(options.file, options.device, options.threads)
    sizes = _sizes(model, dict(options.sizes))
    inputs = [_made_up(port, sizes) for port in model.inputs]
    state = model.new_state() if model.state else None
    lines = _progress.on_a_terminal()

    def repeated(what: str, measure: Callable[[], _T]) -> Iterator[_T]:
        deadline = time.monotonic() + _SECONDS
        for done in range(options.repeats or _MOST_REPEATS):
            if not options.repeats and done >= _FEWEST_REPEATS and time.monotonic() > deadline:
                return
            lines.show(f"Fusile is timing {what}: run {done + 1}")
            if state is not None:  # Otherwise a step counter in the state would run out of range.
                state.reset()
            yield measure()

    def whole_call() -> float:
        start = time.perf_counter()
        model.run(inputs, state)
        return time.perf_counter() - start

    whole_call()
    calls = list(repeated("calls", whole_call))
    steps = list(repeated("kernels", lambda: model.time(inputs, state)))
    setting = ", ".join([model.target, *(f"{name}={size}" for name, size in sizes.items())])
    print(printable(setting))
    print(f"a call takes {in_seconds(statistics.median(calls))}, the median of {len(calls)}\n")
    _print_kernels(steps)


def _print_kernels(runs: list[list[tuple[str, float]]]) -> None:
    seconds: dict[str, float] = defaultdict(float)
    for step in zip(*runs, strict=True):
        seconds[step[0][0]] += statistics.median(spent for _, spent in step)
    counts, total = Counter(name for name, _ in runs[0]), sum(seconds.values())
    rows = [
        (name, counts[name], in_seconds(spent), f"{spent / total if total else 0:.0%}")
        for name, spent in sorted(seconds.items(), key=lambda item: -item[1])
    ]
    print_table([("kernel", "calls", "time", "share"), *rows])


def _sizes(model: _core.Model, given: dict[str, int]) -> dict[str, int]:
    extents = {e.name: e for port in model.inputs for e in port.extents if e.name}
    for name, size in given.items():
        if name not in extents:
            raise Error(f"the model has no size {name!r}. Its sizes are {list(extents)}.")
        if not extents[name].least <= size <= extents[name].most:
            bounds = f"{extents[name].least} and {extents[name].most}"
            raise Error(f"{name} is {size}, but must lie between {bounds}.")
    return {name: given.get(name, extent.example) for name, extent in extents.items()}


def _made_up(port: _core.Port, sizes: dict[str, int]) -> Any:
    """Integers are 1, which is a valid index and masks nothing. Floats are random."""
    import numpy as np

    from fusile._numpy import numpy_type

    shape = [sizes[extent.name] if extent.name else extent.least for extent in port.extents]
    if port.kind != "tensor":
        return shape[0] if port.kind == "integer" else 1.0
    in_memory, dtype = [shape[dim] for dim in port.order], numpy_type(port.dtype)
    try:
        if "float" in port.dtype:
            values = np.random.default_rng(0).standard_normal(in_memory, np.float32)
        else:
            values = np.ones(in_memory, dtype)
    except ValueError:
        raise Error(f"input {port.name} is too large at the shape {shape}.") from None
    return np.asarray(values, dtype).transpose([port.order.index(d) for d in range(len(shape))])
