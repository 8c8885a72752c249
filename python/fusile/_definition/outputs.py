"""Decides which outputs get new memory, and which are inputs that a call has updated."""

from fusile._core import dense_strides
from fusile._definition import pairs
from fusile._definition.recording import Recording
from fusile._definition.values import Tensor, is_complex


def add_to_graph(recording: Recording, allows_aliases: bool = True) -> dict[int, int]:
    """Adds the outputs that need new memory. Maps each other output's position to its input's.

    This runs once the definition is complete, since an update may be recorded after the output.
    """
    holders = {
        value: target
        for target, value in recording.updates.items()
        if value not in recording.slots and value.dtype() is target.dtype()
    }
    holders |= {target: target for target in recording.updates}

    numbers = {value: number for number, value in enumerate(recording.arguments)}
    aliases = {}
    for position, output in enumerate(recording.outputs):
        value, order = output.value, output.stride_order
        if allows_aliases and value in holders and order is None:
            aliases[position] = numbers[holders[value]]
            continue
        if order is None:
            order = value._order if isinstance(value, Tensor) else []
        latest = recording.updates.get(value, value)
        if is_complex(value):
            pairs.output(latest, value._dtype, order)
        else:
            node = recording.builder.cast(latest._node, value._dtype)
            recording.builder.output(node, dense_strides(value._shape, order))
    return aliases
