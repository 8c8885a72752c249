"""A FusionDefinition as a graph with ports."""

from typing import Any

from fusile._core import DType, Error, Extent
from fusile._definition import outputs
from fusile._definition.definition import FusionDefinition
from fusile._definition.recording import Recording
from fusile._definition.values import Tensor, Val, is_complex
from fusile._export.lowered import LARGEST_SIZE, USUAL_SIZE, Lowered, Source, fixed, numbered


def prepare(definition: FusionDefinition) -> Source:
    fusion = definition.fusion
    _check(fusion._recording)
    recording = _with_copies_of_aliases(definition) if fusion._aliases else fusion._recording
    made = Lowered(recording.builder, output_names=numbered("output", len(recording.outputs)))
    inputs = {slot: value for value, slot in recording.slots.items()}
    for slot in range(recording.slot_count):
        if slot in inputs:
            made.add_port(inputs[slot]._name, "input", *_layout(inputs[slot]))
        else:
            made.add_port(
                "seed" if slot == recording.seed_slots.start else "offset", "seed", [], []
            )
    return lambda device: made


def _check(recording: Recording) -> None:
    if not recording.outputs and not recording.updates:
        raise Error("the definition has no outputs. Name them with add_output.")
    ports = [*recording.slots, *(output.value for output in recording.outputs)]
    obstacles = [
        *(f"{statement} is a library call" for statement in recording.library_calls),
        *(
            f"{value._name} is complex. Pass its parts apart"
            for value in ports
            if is_complex(value)
        ),
        *(
            f"{value._name} is a size that integer arithmetic does not give. Make it an input"
            for value in recording.computed_sizes
        ),
        *(
            f"{value._name} is declared expanded. Give that axis the extent 1"
            for value in recording.expanded_inputs
        ),
    ]
    if obstacles:
        listed = "".join(f"\n  {obstacle}." for obstacle in dict.fromkeys(obstacles))
        raise Error(f"the definition cannot run from a file, with only its kernels:{listed}")


def _with_copies_of_aliases(definition: FusionDefinition) -> Recording:
    """Records the definition again, with outputs that copy updated inputs instead of aliasing them,
    as a file requires. The original graph cannot be changed, since equal definitions share it."""
    names: dict[str, Any] = {}
    exec(repr(definition), names)
    again = FusionDefinition()
    names["nvfuser_fusion"](again)
    outputs.add_to_graph(again._recording, allows_aliases=False)
    return again._recording


def _layout(value: Val) -> tuple[list[Extent], list[int]]:
    if isinstance(value, Tensor):
        extents = [
            Extent(f"{value._name}.shape[{dim}]", 1, LARGEST_SIZE, USUAL_SIZE)
            if extent.constant is None
            else fixed(extent.constant)
            for dim, extent in enumerate(value._shape)
        ]
        return extents, list(value._order or range(value.ndim))
    # Only a Bool has a range. Any other integer may use all 64 bits.
    return [Extent(value._name, 0, 1, 1)] if value._dtype is DType.Bool else [], []
