"""Shows what a definition was compiled to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fusile._core import Report
from fusile._definition import arrays
from fusile._definition.fusion import Call, Fusion, source_of


class ExecutorCache:
    """`fd.fec`: the plans of a definition, one for each class of inputs."""

    def __init__(self, fusion: Fusion) -> None:
        self._fusion = fusion

    def get_cuda_kernel(self, inputs: Sequence[Any]) -> str:
        """The source of the kernels for these inputs: CUDA C++ for a GPU, and C++ for the CPU."""
        return source_of(self._fusion._prepare(inputs, runs=False).report())

    def get_scheduled_ir(self, inputs: Sequence[Any]) -> str:
        """The plan for these inputs: its guards, and the statements that each step computes."""
        return self._describe(self._fusion._prepare(inputs, runs=False).report())

    def get_most_recent_scheduled_ir(self) -> str:
        """The plan that the latest call ran."""
        return self._describe(self._fusion._last_report())

    def is_compiled(self, inputs: Sequence[Any]) -> bool:
        """Whether a call on these inputs would find its kernels ready."""
        call = self._fusion._prepare(inputs, runs=False)
        return call.program.is_ready(call.arguments, call.device)

    def _describe(self, report: Report) -> str:
        statements = self._fusion._recording.statements
        lines = ["guards:", *(f"  {guard}" for guard in report.guards)]
        for step in report.steps:
            title = (
                f"kernel {step.name} ({step.schedule})" if step.callee is None else "library call"
            )
            lines.append(f"{title}:")
            if step.boundary:
                lines.append(f"  # starts a new kernel: {step.boundary}")
            lines += [f"  {statements[origin]}" for origin in sorted(set(step.origins) - {-1})]
        return "\n".join(lines)


@dataclass(frozen=True)
class KernelProfile:
    name: str
    scheduler: str
    time_ms: float
    bytes: int  # read and written

    @property
    def effective_bandwidth_gbs(self) -> float:
        return self.bytes / self.time_ms / 1e6 if self.time_ms else 0.0


@dataclass(frozen=True)
class FusionProfile:
    """The measured time of each step of a call."""

    fusion_id: int
    kernel_profiles: list[KernelProfile]

    @property
    def segments(self) -> int:
        return len(self.kernel_profiles)

    @property
    def kernel_time_ms(self) -> float:
        return sum(kernel.time_ms for kernel in self.kernel_profiles)


def measure(fusion: Fusion, call: Call) -> FusionProfile:
    """Times a separate run. Inputs that the definition updates are copied first."""
    recording, arguments = fusion._recording, list(call.arguments)
    for slots in map(recording.slots_of, recording.updates):
        arguments[slots] = map(arrays.copy_of, arguments[slots])
    steps = call.program.report(arguments, call.device, measure=True).steps
    kernels = [
        KernelProfile(s.name, s.schedule or "library", 1e3 * (s.seconds or 0), s.bytes)
        for s in steps
    ]
    return FusionProfile(fusion._id, kernels)
