"""An ONNX file as a source for `fusile.export`."""

from fusile._core import Error, Extent
from fusile._export.lowered import Lowered, Source
from fusile._onnx.loaded import extents_of
from fusile._onnx.reading import Network, PathOrBytes
from fusile._onnx.variant import Variant, describe_needs


def prepare(source: PathOrBytes) -> Source:
    network = Network(source)
    variant = Variant(network, None, is_for_export=True)
    if not variant.is_finished:
        raise Error(
            f"{network.title} cannot be exported, since its graph depends on the call:"
            f"{describe_needs(variant.needs)}\nMake those fixed in the ONNX file."
        )
    context = variant.context
    context.guards.require_usual()
    made = Lowered(
        context.b,
        weights=[each.array for each in context.weights],
        output_names=[output.name for output in network.outputs],
    )
    # A dimension that comes first in some input is a batch, even if tensors are joined along it.
    batches = {declared.shape[0] for declared in network.inputs if declared.shape}
    may_be_empty = variant.may_be_empty() - batches
    for declared in network.inputs:
        extents = [
            Extent(e.name, 0, e.most, e.example) if e.name in may_be_empty else e
            for e in extents_of(declared)
        ]
        made.add_port(declared.name, "input", extents, list(range(len(extents))))
    return lambda device: made
