"""ONNX Runtime, with its weights packed ahead of time."""

import importlib.util
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.timing import Contender


def product(a: torch.Tensor, b: torch.Tensor) -> Contender | None:
    """None unless ONNX Runtime is installed and has a product of this type on the CPU."""
    if a.dtype == torch.bfloat16 or not all(map(importlib.util.find_spec, ["onnx", "onnxruntime"])):
        return None
    from onnx import helper, numpy_helper

    x, weight = np.ascontiguousarray(a.numpy()), np.ascontiguousarray(b.numpy())
    is_float = a.is_floating_point()
    types = [
        helper.np_dtype_to_tensor_dtype(t)
        for t in (x.dtype, np.dtype(x.dtype if is_float else np.int32))
    ]
    graph = helper.make_graph(
        [helper.make_node("MatMul" if is_float else "MatMulInteger", ["x", "weight"], ["y"])],
        "product",
        [helper.make_tensor_value_info("x", types[0], x.shape)],
        [helper.make_tensor_value_info("y", types[1], None)],
        [numpy_helper.from_array(weight, "weight")],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return Contender(session(model.SerializeToString()).run, [None, {"x": x}])


def network(path: Path, request: torch.Tensor) -> Contender | None:
    """None unless ONNX Runtime is installed."""
    if importlib.util.find_spec("onnxruntime") is None:
        return None
    opened = session(path)
    inputs = {opened.get_inputs()[0].name: request.numpy()}
    return Contender(lambda: torch.from_numpy(opened.run(None, inputs)[0]), [])


def session(model: bytes | Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads would otherwise spin on, and slow whoever runs next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options)
