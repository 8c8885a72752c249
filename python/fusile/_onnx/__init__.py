"""The ONNX front end: `reading` opens a file, `lowering` walks it, and `ops` is the table."""

import importlib.util

if importlib.util.find_spec("onnx") is None:
    raise ModuleNotFoundError(
        "Fusile reads ONNX files with the onnx package. Run `pip install fusile[onnx]`.",
        name="onnx",
    )
