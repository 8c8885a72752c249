"""Opens an ONNX file, and brings it into the form that `lowering` takes."""

import graphlib
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import onnx
import onnx.inliner
import onnx.version_converter
from google.protobuf.message import DecodeError

from fusile._core import DType, Error
from fusile._onnx import types
from fusile._onnx.parsing import Initialiser, parse
from fusile._onnx.stored import Stored, TensorReader, copied, mapped

OLDEST_OPSET = 11
# The most elements that an input can have and still count as a shape or a setting.
MOST_SETTINGS = 64
_CONTROL_FLOW = frozenset(["If", "Loop", "Scan", "SequenceMap"])  # the ops that hold graphs
PathOrBytes = str | os.PathLike[str] | bytes


class Declared(NamedTuple):
    """An input or an output, as the file describes it."""

    name: str
    code: int  # ONNX's code for the type
    shape: list[int | str | None] | None

    @property
    def dtype(self) -> DType:
        return types.dtype_of(self.code)

    @property
    def may_be_setting(self) -> bool:
        """Whether it looks like a shape, axes or scales, and not like data."""
        extents = self.shape or []
        fixed = [extent for extent in extents if isinstance(extent, int)]
        is_bounded = fixed == extents or self.dtype.category != "float"
        return len(extents) <= 1 and math.prod(fixed) <= MOST_SETTINGS and is_bounded


def domain_of(node: onnx.NodeProto | onnx.OperatorSetIdProto) -> str:
    return "" if node.domain == "ai.onnx" else node.domain


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        if node.op_type in _CONTROL_FLOW:
            for attribute in node.attribute:
                yield from all_nodes(attribute.g)


def _names_read(node: onnx.NodeProto) -> Sequence[str]:
    names: list[str] = node.input[:]
    if node.op_type in _CONTROL_FLOW:
        for attribute in node.attribute:
            names += [name for inner in all_nodes(attribute.g) for name in inner.input]
    return names


def in_order(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Sorts the nodes topologically. ONNX requires that order, but some tools do not follow it."""
    nodes = list(nodes)
    makers = {name: i for i, node in enumerate(nodes) for name in node.output[:] if name}
    needs = {
        i: [makers[name] for name in _names_read(node) if name in makers]
        for i, node in enumerate(nodes)
    }
    if all(earlier < i for i, all_earlier in needs.items() for earlier in all_earlier):
        return nodes
    try:
        return [nodes[i] for i in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError:
        return nodes  # Lowering will then report a missing input.


class Network:
    """A model's graph, with its initialisers as arrays."""

    def __init__(self, source: PathOrBytes) -> None:
        path = None if isinstance(source, bytes) else Path(source)
        self.title = "the model" if path is None else repr(str(path))
        model, initialisers = self._parse(source)
        self.tensors = TensorReader(path)
        # An initialiser that cannot be read is kept as an Error, and reported with the op that
        # needs it.
        self.initialisers: dict[str, Stored | Error] = {}
        self._take(copied(initialisers), model)
        self.proto = self._normalised(model)
        # The version converter may have added some.
        self._take([Initialiser(each, None) for each in self.proto.graph.initializer], self.proto)
        self.opsets = {domain_of(entry): entry.version for entry in self.proto.opset_import}
        graph = self.proto.graph
        inputs = [info for info in graph.input if info.name not in self.initialisers]
        self.faults = [fault for info in [*inputs, *graph.output] if (fault := _fault_in(info))]
        if graph.sparse_initializer:
            self.faults.append("sparse initialisers are not supported.")
        dims = [dim for info in [*inputs, *graph.output] for dim in info.type.tensor_type.shape.dim]
        names = [*(info.name for info in [*inputs, *graph.output]), *(d.dim_param for d in dims)]
        if not all(isinstance(name, str) for name in names):
            raise Error(f"{self.title} is damaged: the name of an input or an output is not UTF-8.")
        self.inputs = [_declared(info) for info in inputs]
        self.outputs = [_declared(info) for info in graph.output]

    def _parse(self, source: PathOrBytes) -> tuple[onnx.ModelProto, list[Initialiser]]:
        try:
            contents = memoryview(source) if isinstance(source, bytes) else mapped(Path(source))
        except OSError as error:
            raise Error(f"cannot read {self.title}: {error.strerror}.") from None
        try:
            model, initialisers = parse(contents)
        except DecodeError:
            raise Error(
                f"{self.title} is damaged, or is no ONNX file: it does not parse."
            ) from None
        if not model.graph.output or not model.opset_import:
            raise Error(f"{self.title} is damaged, or is no ONNX file: it has no outputs or opset.")
        return model, initialisers

    def _read(self, tensor: onnx.TensorProto, raw_data: memoryview | None) -> Stored | Error:
        if tensor.data_type not in types.FOUR_BITS:
            try:
                types.dtype_of(tensor.data_type)
            except Error as error:
                return error
        try:
            return self.tensors.read(tensor, raw_data)
        except Error as error:
            raise Error(f"{self.title} cannot be loaded: {error}") from None

    def _take(self, initialisers: list[Initialiser], model: onnx.ModelProto) -> None:
        """Reads the initialisers, and gives the model inputs in their place."""
        inputs = {info.name for info in model.graph.input}
        for tensor, raw_data in initialisers:
            if not isinstance(tensor.name, str):
                raise Error(f"{self.title} is damaged: an initialiser's name is not UTF-8.")
            self.initialisers[tensor.name] = self._read(tensor, raw_data)
            if tensor.name not in inputs:
                info = model.graph.input.add(name=tensor.name).type.tensor_type
                info.elem_type = tensor.data_type
                info.shape.SetInParent()
                for extent in tensor.dims:
                    info.shape.dim.add(dim_value=extent)
        model.graph.ClearField("initializer")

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
                _keep_old_rounding(model)
        except Exception as error:  # The onnx package raises many types of exception.
            raise Error(
                f"the onnx package cannot inline the functions of {self.title}, or convert it from "
                f"opset {version} to {OLDEST_OPSET} or later: {error}"
            ) from None
        return model


def _has_changed_ops(model: onnx.ModelProto, version: int) -> bool:
    """Whether any of the model's ops changed between `version` and the oldest supported opset."""
    names = {node.op_type for node in all_nodes(model.graph) if not domain_of(node)}
    return any(
        onnx.defs.get_schema(name, OLDEST_OPSET).since_version > version
        for name in names
        if onnx.defs.has(name, OLDEST_OPSET)
    )


def _keep_old_rounding(converted: onnx.ModelProto) -> None:
    """The version converter changes how Resize picks the nearest element. Restores the old rule."""
    for node in all_nodes(converted.graph):
        if node.op_type == "Resize":
            others = [each for each in node.attribute if each.name != "nearest_mode"]
            del node.attribute[:]
            node.attribute.extend([*others, onnx.helper.make_attribute("nearest_mode", "simple")])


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


def _name_of(dim: onnx.TensorShapeProto.Dimension) -> str | None:
    return None if dim.dim_param in ("", "?") else dim.dim_param


def _declared(info: onnx.ValueInfoProto) -> Declared:
    tensor = info.type.tensor_type
    shape = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else _name_of(dim)
        for dim in tensor.shape.dim
    ]
    return Declared(info.name, tensor.elem_type, shape if tensor.HasField("shape") else None)
