"""A finished definition, ready to be called. Equal definitions share one."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fusile._core import Error, Program, Report
from fusile._definition import arrays, computed_size, outputs, pairs, seeds
from fusile._definition.recording import Recording
from fusile._definition.values import Tensor, Val, Vector, is_complex


class Call(NamedTuple):
    """A call of `execute`, in the terms of `_core.Program`."""

    program: Program
    arguments: list[Any]
    device: str | None
    callees: list[Any]
    in_torch: bool  # whether to return PyTorch tensors even though no argument is one
    aliases: dict[int, Any]  # the outputs that are updated inputs, by position
    complex_results: list[int]  # the program's results that hold real and imaginary parts

    def run(self) -> list[Any]:
        results = self.program(self.arguments, self.device)
        for position in self.complex_results:
            results[position] = arrays.from_pairs(results[position])
        if self.aliases:
            convert = arrays.to_torch if any(map(arrays.is_torch, self.arguments)) else arrays.known
            for position, array in self.aliases.items():
                results.insert(position, convert(array))
        return results

    def results_in(self, outputs: Sequence[Any]) -> list[Any]:
        """Recovers the program's raw results from the outputs that `run` returned."""
        results = [output for i, output in enumerate(outputs) if i not in self.aliases]
        for position in self.complex_results:
            results[position] = arrays.as_pairs(results[position])
        return results

    def report(self) -> Report:
        return self.program.report(self.arguments, self.device)


class Fusion:
    """`fd.fusion`: the definition as a whole."""

    def __init__(self, recording: Recording, id: int) -> None:
        self._recording = recording
        self._id = id
        self._aliases = outputs.add_to_graph(recording)
        made = [value for i, value in enumerate(self.outputs()) if i not in self._aliases]
        self._complex_results = [i for i, value in enumerate(made) if is_complex(value)]
        self._has_tensors = any(isinstance(value, Tensor) for value in recording.inputs)
        self._depends_on_device = any(c.host is not c.gpu for c in recording.callees)
        self._programs: dict[tuple[bool, bool], Program] = {}
        self._latest = self._program(on_gpu=False, in_torch=False)

        # Most definitions pass their inputs on untouched, with no Python in between.
        has_vectors = any(isinstance(value, Vector) for value in recording.inputs)
        has_hidden = recording.slot_count > len(recording.slots)
        has_complex = recording.complex_inputs or self._complex_results
        needs_python = has_vectors or has_hidden or self._depends_on_device or self._aliases
        self._run: Callable[[Sequence[Any]], list[Any]] = self._latest
        if needs_python or has_complex or not self._has_tensors:
            self._run = lambda inputs: self._prepare(inputs).run()

    def _callees(self, on_gpu: bool) -> list[Any]:
        return [callee.gpu if on_gpu else callee.host for callee in self._recording.callees]

    def _program(self, on_gpu: bool, in_torch: bool) -> Program:
        if (on_gpu, in_torch) not in self._programs:
            program = Program(self._recording.builder, self._callees(on_gpu), torch=in_torch)
            self._programs[on_gpu, in_torch] = program
        return self._programs[on_gpu, in_torch]

    def _prepare(self, inputs: Sequence[Any], device: object = None, *, runs: bool = True) -> Call:
        """Unless `runs` is set, the call is only inspected and advances no random generator."""
        recording, flat = self._recording, self._flatten(inputs)
        arguments = self._arguments(flat)
        place = None if device is None else f"cuda:{device}" if type(device) is int else str(device)

        # With no tensor input to set the device, a PyTorch program runs on a GPU, as in nvFuser.
        torch = None if self._has_tensors else arrays.loaded_torch()
        if torch is not None and place is None and torch.cuda.is_available():
            place = "cuda"
        in_torch = torch is not None
        on_gpu = self._depends_on_device and (
            place != "cpu" if place else arrays.any_on_gpu(arguments)
        )
        self._latest = program = self._program(on_gpu, in_torch)
        if count := recording.random_ops:
            state = seeds.reserve(count, arguments, place) if runs else seeds.on_host(0, 0)
            arguments[recording.seed_slots] = state
        if recording.computed_sizes:
            program.is_ready(arguments, place)  # raises if an input is not as declared
            computed_size.fill_in(recording, arguments)
        aliases = {position: flat[number] for position, number in self._aliases.items()}
        callees = self._callees(on_gpu)
        return Call(program, arguments, place, callees, in_torch, aliases, self._complex_results)

    def _arguments(self, flat: Sequence[Any]) -> list[Any]:
        """The inputs in their slots, with 0 for each hidden argument."""
        recording = self._recording
        arguments: list[Any] = [0] * recording.slot_count
        for number, (value, slot) in enumerate(recording.slots.items()):
            if value._imaginary is None:
                arguments[slot] = flat[number]
            else:
                arguments[recording.slots_of(value)] = pairs.arguments(
                    recording, value, flat[number], number
                )
        return arguments

    def _flatten(self, inputs: Sequence[Any]) -> list[Any]:
        """A vector may be passed as one list, or as separate numbers."""
        if not isinstance(inputs, list | tuple):
            kind = type(inputs).__name__
            raise Error(f"the inputs must be a list or a tuple, but are a {kind}. Put them in one.")
        declared = self._recording.inputs
        if len(inputs) == len(declared):
            for position, (given, value) in enumerate(zip(inputs, declared, strict=True)):
                if not isinstance(value, Vector) or not isinstance(given, list | tuple):
                    continue
                if len(given) != len(value):
                    raise Error(
                        f"input {position} has {len(given)} entries, but was declared as a vector "
                        f"of {len(value)}. Pass that many."
                    )
        flat = [
            v for given in inputs for v in (given if isinstance(given, list | tuple) else [given])
        ]
        if len(flat) != (wanted := len(self._recording.slots)):
            counting = "" if wanted == len(declared) else ", counting each entry of a vector"
            raise Error(
                f"the definition takes {wanted} inputs{counting}, but got {len(flat)}. "
                "Pass one for each that it declares, in the same order."
            )
        return flat

    def _last_report(self) -> Report:
        report = self._latest.last_report()
        if report is None:
            raise Error(
                "the definition has no kernels yet: they depend on inputs. Execute it first."
            )
        return report

    def inputs(self) -> list[Val]:
        """The declared inputs, with vectors flattened."""
        return self._recording.arguments

    def outputs(self) -> list[Val]:
        """What `execute` returns."""
        return [output.value for output in self._recording.outputs]

    def print_math(self) -> str:
        """The graph, one primitive to a line."""
        return str(self._recording.builder)

    def print_kernel(self) -> str:
        """The source of the kernels that the latest call ran."""
        return source_of(self._last_report())


def source_of(report: Report) -> str:
    return "\n".join(step.source for step in report.steps if step.callee is None)
