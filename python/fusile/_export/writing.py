"""Lowers a source for each kind of device, and compiles it for each target into one file."""

import functools
import os
import sys

from fusile import _progress
from fusile._core import Error, Exporter
from fusile._definition.definition import FusionDefinition
from fusile._export import definitions, targets
from fusile._export.lowered import Source


def write(
    source: object, path: str | os.PathLike[str], cpu: targets.Names, cuda: targets.Names
) -> None:
    chosen, lines = targets.choose(cpu, cuda), _progress.on_a_terminal()

    def report(target: str, stage: str, done: int, total: int) -> None:
        share = f"{done} of {total}" if total else f"{done} so far"
        lines.show(f"Fusile is exporting for {target}: {stage}, {share}")

    if isinstance(source, str | os.PathLike) and os.path.realpath(source) == os.path.realpath(path):
        raise Error(f"the output would replace {source}. Name another file.")

    exporter = Exporter(os.fsdecode(path))  # first, so that a bad path wastes no work
    try:
        lines.show("Fusile is reading the program")
        lower = _prepare(source)
        for device, names in chosen.items():
            made = lower(device)
            for name in names:
                graph = made.builder, made.ports, made.initial, made.weights, made.output_names
                exporter.add_target(name, *graph, functools.partial(report, name))
        exporter.finish()
    except BaseException:
        exporter.discard()
        raise


def _prepare(source: object) -> Source:
    if isinstance(source, FusionDefinition):
        return definitions.prepare(source)
    if isinstance(source, str | os.PathLike):
        from fusile._onnx import exporting

        return exporting.prepare(source)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(source, torch.export.ExportedProgram):
        from fusile._torch import exported

        return exported.prepare(source)
    is_module = torch is not None and isinstance(source, torch.nn.Module)
    raise TypeError(
        f"fusile.export takes a torch.export.ExportedProgram, a FusionDefinition or an ONNX "
        f"file's path, not a {type(source).__name__}."
        + (" Pass `torch.export.export(module, inputs)`." if is_module else "")
    )
