"""Parses a model, but leaves the bytes of its initialisers where they are.

Protobuf would copy those bytes into the message, and again out of it, which takes longer than all
the rest of opening a large model. So this finds them in the wire format, and protobuf parses what
lies around them. That works because parsing a message in pieces merges the pieces.
"""

from collections.abc import Iterator
from typing import NamedTuple

from google.protobuf.message import DecodeError, Message
from onnx import GraphProto, ModelProto, TensorProto

_VARINT, _LENGTH_PREFIXED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}  # the wire types


class Initialiser(NamedTuple):
    tensor: TensorProto
    raw_data: memoryview | None  # in place of the tensor's field


def parse(contents: memoryview) -> tuple[ModelProto, list[Initialiser]]:
    """The model has no initialisers in its main graph. Raises a DecodeError."""
    model, initialisers = ModelProto(), []
    for graph in _merge_all_but(ModelProto.GRAPH_FIELD_NUMBER, contents, model):
        for encoded in _merge_all_but(GraphProto.INITIALIZER_FIELD_NUMBER, graph, model.graph):
            tensor = TensorProto()
            found = [*_merge_all_but(TensorProto.RAW_DATA_FIELD_NUMBER, encoded, tensor)]
            initialisers.append(Initialiser(tensor, found[-1] if found else None))
    return model, initialisers


def _merge_all_but(number: int, encoded: memoryview, message: Message) -> Iterator[memoryview]:
    """Gives the contents of each field with that number, and merges the others into `message`."""
    merged = end = 0
    while end < len(encoded):
        start = end
        tag, end = _varint(encoded, start)
        if tag >> 3 == 0:
            raise DecodeError("no field has the number 0")
        if tag & 7 in _FIXED_BYTES:
            end += _FIXED_BYTES[tag & 7]
        elif tag & 7 == _VARINT:
            end = _varint(encoded, end)[1]
        elif tag & 7 == _LENGTH_PREFIXED:
            length, first = _varint(encoded, end)
            end = first + length
            if tag >> 3 == number and end <= len(encoded):
                message.MergeFromString(encoded[merged:start].tobytes())
                merged = end
                yield encoded[first:end]
        else:
            raise DecodeError("ONNX has no field of this wire type")
    message.MergeFromString(encoded[merged:].tobytes())


def _varint(encoded: memoryview, at: int) -> tuple[int, int]:
    """The number that starts there, and where it ends."""
    number = 0
    for i, byte in enumerate(encoded[at : at + 10]):
        number |= (byte & 127) << 7 * i
        if byte < 128:
            return number, at + i + 1
    raise DecodeError("a number does not end")
