"""`fusile export`."""

import contextlib
import importlib
import logging
import zipfile
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import fusile
from fusile._command.text import in_bytes, printable
from fusile._core import Error

# Libraries that register ops and types which a saved program may use. Each is imported if its key
# appears in the program's archive.
_LIBRARIES = {b"torchao": "torchao.quantization", b"transformers.": "transformers.modeling_outputs"}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", type=Path, help="an .onnx file, or a .pt2 file that you trust")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="by default the source's name, as .fusile"
    )
    parser.add_argument(
        "--cpu",
        nargs="*",
        metavar="NAME",
        help="instruction sets, as `fusile info` lists them; with no name, no code for a CPU",
    )
    parser.add_argument("--cuda", nargs="+", metavar="NAME", help="architectures, such as sm_90")


def run(options: Namespace) -> None:
    """Compile an ONNX model, or a program from torch.export.save, into one file."""
    from fusile._export import targets

    targets.choose(options.cpu, options.cuda)  # before the slow import of PyTorch
    if not options.source.is_file():
        raise Error(f"there is no file {options.source}.")
    output = options.output or options.source.with_suffix(".fusile")
    if output.exists() and output.samefile(options.source):
        raise Error(f"the output would replace {options.source}. Name another with -o.")
    is_onnx = options.source.suffix.lower() == ".onnx"
    source = options.source if is_onnx else _read_program(options.source)
    fusile.export(source, output, cpu=options.cpu, cuda=options.cuda)
    print(f"{printable(str(output))}: {in_bytes(output.stat().st_size)}")


def _read_program(path: Path) -> Any:
    from fusile._definition.arrays import import_torch

    try:
        with zipfile.ZipFile(path) as archive:
            graphs = [name for name in archive.namelist() if name.endswith(".json")]
            text = b"".join(map(archive.read, graphs))
    except zipfile.BadZipFile:
        raise Error(f"{path} is not a program from torch.export.save.") from None
    torch = import_torch("Reading a .pt2 file")
    for word, library in _LIBRARIES.items():
        if word in text:
            with contextlib.suppress(ImportError):
                importlib.import_module(library)
    causes: list[object] = []

    def keep_cause(record: logging.LogRecord) -> bool:
        """PyTorch logs why it cannot read a file, with a traceback, and raises something else."""
        causes.extend(record.exc_info[1:2] if record.exc_info else [])
        return not record.exc_info

    logging.getLogger("torch.export").addFilter(keep_cause)
    try:
        with path.open("rb") as file:
            return torch.export.load(file)
    except Exception as error:  # PyTorch raises many types of exception.
        cause = causes[0] if causes else error
        raise Error(f"PyTorch cannot read {path}: {str(cause).strip()}") from None
    finally:
        logging.getLogger("torch.export").removeFilter(keep_cause)
