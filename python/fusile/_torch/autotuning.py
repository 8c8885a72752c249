"""`mode="max-autotune"`: a call that has no plan yet times candidates for one."""

from typing import Any

import torch
from torch import fx

from fusile._core import Program, Weights
from fusile._progress import Lines
from fusile._torch import nodes
from fusile._torch.options import Options

aten = torch.ops.aten

_IN_LIBRARIES = {
    getattr(aten, name)
    for name in (
        *("mm", "bmm", "addmm", "baddbmm", "_int_mm", "_scaled_mm", "_grouped_mm"),
        *("convolution", "convolution_backward"),
        "_scaled_dot_product_flash_attention_for_cpu",
    )
}


def has_library_candidate(node: fx.Node, options: Options) -> bool:
    """Whether PyTorch's own product, convolution or attention is to be timed beside ours."""
    if not options.may_time_libraries or nodes.is_random(node):
        return False
    packet = getattr(node.target, "overloadpacket", None)
    # PyTorch's attention lacks the log-sum-exp that our backward pass needs.
    if packet is torch.ops.fusile.attention:
        has_dropout = nodes.named_arguments(node)["seed"] is not None
        return not has_dropout and all(user.args[1] == 0 for user in node.users)
    return packet in _IN_LIBRARIES


def kind_of(node: fx.Node) -> str:
    """A key that is equal for ops that do the same work."""

    def describe(operand: fx.Node) -> Any:
        x = nodes.example(operand)
        return (x.dtype, x.shape, x.stride()) if isinstance(x, torch.Tensor) else x

    return repr((node.target, fx.map_arg((node.args, node.kwargs), describe)))


class Tuned:
    """Wraps a Program, and autotunes any call that has no plan yet."""

    def __init__(self, program: Program, device: torch.device) -> None:
        self._program, self._device = program, device

    def __call__(
        self, arguments: list[Any], device: str | None, weights: Weights | None = None
    ) -> list[Any]:
        outputs = self._program.call_if_ready(arguments, device, weights)
        if outputs is not None:
            return outputs
        generator = torch.default_generator
        if self._device.type == "cuda":
            generator = torch.cuda.default_generators[self._device.index]
        state, lines = generator.get_state(), Lines()

        def before_each_run(done: int, total: int) -> None:
            generator.set_state(state)
            lines.show(f"Fusile is timing kernels: run {done + 1} of {total}")

        try:
            self._program.tune(arguments, device, weights, before_each_run)
        finally:
            generator.set_state(state)
        return self._program(arguments, device, weights)
