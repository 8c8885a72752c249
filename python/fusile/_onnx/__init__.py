"""The ONNX front end: `reading` opens a file, `lowering` walks it, and `ops` is the table."""

try:
    import onnx  # noqa: F401
except ModuleNotFoundError as error:
    message = "Fusile reads ONNX files with the onnx package. Run `pip install fusile[onnx]`."
    raise ModuleNotFoundError(message, name="onnx") from error
