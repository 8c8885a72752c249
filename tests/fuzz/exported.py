"""Exports a program for ranges of sizes that hold all its calls, and runs them from the file."""

import tempfile
from collections import Counter
from pathlib import Path

from fusile import _core
from tests.fuzz.data import Data


def _sizes_by_axis(passed):
    """What each call gives each axis of an argument."""
    if isinstance(passed[0], Data):
        return list(zip(*(data.shape for data in passed), strict=True))
    return [] if any(isinstance(number, float) for number in passed) else [passed]


def _port(number, passed):
    # Axes that agree in every call are one size.
    extents = [
        _core.Extent(str(sizes) if len(set(sizes)) > 1 else "", min(sizes), max(sizes), sizes[0])
        for sizes in _sizes_by_axis(passed)
    ]
    order = (passed[0].order or range(len(extents))) if isinstance(passed[0], Data) else []
    return _core.Port(f"in{number}", "input", extents, list(order))


class Exported:
    """Stands in for a `_core.Program`. The `calls` must all be ones that the program takes."""

    def __init__(self, builder, calls, output_count, target):
        ports = [_port(i, passed) for i, passed in enumerate(zip(*calls, strict=True))]
        names = [f"out{i}" for i in range(output_count)]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "program.fusile")
            exporter = _core.Exporter(path)
            exporter.add_target(target, builder, ports, [None] * len(ports), [], names, _ignore)
            exporter.finish()
            self._model = _core.Model(path, None, None)
            self.counts = Counter({"exported plans": _core.inspect_file(path).targets[0][1]})

    def __call__(self, arguments):
        return self._model.run(arguments, None)


def _ignore(stage, done, total):
    pass
