"""Expands the ops that ONNX defines as functions of other ops."""

from collections.abc import Sequence

import onnx
from onnx import FunctionProto, NodeProto

Described = tuple[int, list[int | None]] | None  # an input's type and shape


def expand(node: NodeProto, inputs: Sequence[Described], opset: int) -> FunctionProto:
    """The op's body, with the node's attributes filled in and its absent inputs left out.

    The onnx package's inliner is not used, since it needs the types of a whole model.
    """
    schema = onnx.defs.get_schema(node.op_type, opset)
    body = FunctionProto()
    if schema.has_context_dependent_function:  # type: ignore[attr-defined]
        types = [
            (onnx.helper.make_tensor_type_proto(*x) if x else onnx.TypeProto()).SerializeToString()
            for x in inputs
        ]
        version = min(schema.context_dependent_function_opset_versions)  # type: ignore[attr-defined]
        body.ParseFromString(
            schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                version, node.SerializeToString(), types
            )
        )
    elif schema.has_function:  # type: ignore[attr-defined]
        version = min(schema.function_opset_versions)  # type: ignore[attr-defined]
        body.ParseFromString(schema.get_function_with_opset_version(version))  # type: ignore[attr-defined]
    if not body.node:
        raise ValueError(f"the onnx package does not define it for these inputs in opset {opset}")

    values = {name: each.default_value for name, each in schema.attributes.items()}
    values |= {each.name: each for each in node.attribute}
    absent = {name for i, name in enumerate(body.input) if i >= len(inputs) or not inputs[i]}
    for inner in body.node:
        _fill_in(inner, values, absent)
        inner.name = node.name
    return body


def opset_of(body: FunctionProto) -> int:
    return next(int(entry.version) for entry in body.opset_import if not entry.domain)


def _fill_in(node: NodeProto, values: dict[str, onnx.AttributeProto], absent: set[str]) -> None:
    node.input[:] = ["" if name in absent else name for name in node.input]
    for attribute in list(node.attribute):
        for inner in attribute.g.node:
            _fill_in(inner, values, absent)
        if attribute.ref_attr_name:
            name = attribute.name
            attribute.CopyFrom(values[attribute.ref_attr_name])
            attribute.name = name
            if not attribute.type:
                node.attribute.remove(attribute)
