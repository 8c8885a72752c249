"""Opens an ONNX file, and brings it into the form that `lowering` takes."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import onnx
import onnx.inliner
import onnx.version_converter
from google.protobuf.message import DecodeError

from fusile._core import DType, Error
from fusile._onnx import types
from fusile._onnx.stored import Stored, TensorReader, mapped

OLDEST_OPSET = 11
PathOrBytes = str | os.PathLike[str] | bytes


class Declared(NamedTuple):
    """An input or an output, as the file describes it."""

    name: str
    code: int  # ONNX's for the type
    shape: list[int | str | None] | None

    @property
    def dtype(self) -> DType:
        return types.dtype_of(self.code)


def domain_of(node: onnx.NodeProto | onnx.OperatorSetIdProto) -> str:
    return "" if node.domain == "ai.onnx" else node.domain


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                yield from all_nodes(attribute.g)


class Network:
    """A model's graph, with its initialisers as arrays."""

    def __init__(self, source: PathOrBytes) -> None:
        path = None if isinstance(source, bytes) else Path(source)
        self.title = "the model" if path is None else repr(str(path))
        model = self._parse(source)
        self.tensors = TensorReader(path)
        # What is wrong with one, where something is, is told with the op that needs it.
        self.initialisers: dict[str, Stored | Error] = {}
        for tensor in model.graph.initializer:
            self.initialisers[tensor.name] = self._read(tensor)
        self.proto = self._normalised(self._without_initialisers(model))
        self.opsets = {domain_of(entry): entry.version for entry in self.proto.opset_import}
        graph = self.proto.graph
        inputs = [info for info in graph.input if info.name not in self.initialisers]
        self.faults = [fault for info in [*inputs, *graph.output] if (fault := _fault_in(info))]
        if graph.sparse_initializer:
            self.faults.append("sparse initialisers are not supported.")
        self.inputs = [_declared(info) for info in inputs]
        self.outputs = [_declared(info) for info in graph.output]

    def _parse(self, source: PathOrBytes) -> onnx.ModelProto:
        try:
            contents = source if isinstance(source, bytes) else mapped(Path(source))
        except OSError as error:
            raise Error(f"cannot read {self.title}: {error.strerror}.") from None
        try:
            model = onnx.ModelProto.FromString(contents)
        except DecodeError:
            raise Error(
                f"{self.title} is damaged, or is no ONNX file: it does not parse."
            ) from None
        if not model.graph.output or not model.opset_import:
            raise Error(f"{self.title} is damaged, or is no ONNX file: it has no outputs or opset.")
        return model

    def _read(self, tensor: onnx.TensorProto) -> Stored | Error:
        if tensor.data_type not in types.FOUR_BITS:
            try:
                types.dtype_of(tensor.data_type)
            except Error as error:
                return error
        try:
            return self.tensors.read(tensor)
        except Error as error:
            raise Error(f"{self.title} cannot be loaded: {error}") from None

    def _without_initialisers(self, model: onnx.ModelProto) -> onnx.ModelProto:
        """They become inputs of a copy, which is quick to convert, and frees their memory."""
        inputs = {info.name for info in model.graph.input}
        for tensor in model.graph.initializer:
            if tensor.name not in inputs:
                info = model.graph.input.add(name=tensor.name).type.tensor_type
                info.elem_type = tensor.data_type
                info.shape.SetInParent()
                for extent in tensor.dims:
                    info.shape.dim.add(dim_value=extent)
        model.graph.ClearField("initializer")
        light = onnx.ModelProto()
        light.CopyFrom(model)
        return light

    def _normalised(self, model: onnx.ModelProto) -> onnx.ModelProto:
        version = next((e.version for e in model.opset_import if not domain_of(e)), OLDEST_OPSET)
        if version > onnx.defs.onnx_opset_version():
            raise Error(
                f"{self.title} has opset {version}, and the onnx package knows only those up to "
                f"{onnx.defs.onnx_opset_version()}. Upgrade that."
            )
        try:
            if model.functions:
                model = onnx.inliner.inline_local_functions(model)
            if version < OLDEST_OPSET and _has_changed_ops(model, version):
                model = onnx.version_converter.convert_version(model, OLDEST_OPSET)
        except Exception as error:  # They raise many kinds.
            raise Error(
                f"the onnx package cannot inline the functions of {self.title}, or convert it from "
                f"opset {version} to {OLDEST_OPSET} or later: {error}"
            ) from None
        return model


def _has_changed_ops(model: onnx.ModelProto, version: int) -> bool:
    """Whether any of its ops was defined anew between that opset and the oldest that is taken."""
    names = {node.op_type for node in all_nodes(model.graph) if not domain_of(node)}
    return any(
        onnx.defs.get_schema(name, OLDEST_OPSET).since_version > version
        for name in names
        if onnx.defs.has(name, OLDEST_OPSET)
    )


def _fault_in(info: onnx.ValueInfoProto) -> str | None:
    kind = info.type.WhichOneof("value")
    if kind not in ("tensor_type", None):
        return f"{info.name!r} is of the kind {kind.removesuffix('_type')}, and not a tensor."
    try:
        if info.type.tensor_type.elem_type:
            types.dtype_of(info.type.tensor_type.elem_type)
    except Error as error:
        return f"{info.name!r}: {error}"
    return None


def _declared(info: onnx.ValueInfoProto) -> Declared:
    tensor = info.type.tensor_type
    shape = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    ]
    return Declared(info.name, tensor.elem_type, shape if tensor.HasField("shape") else None)
