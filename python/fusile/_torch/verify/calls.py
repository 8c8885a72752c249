"""Compares a region's first call with PyTorch, and finds the kernel to blame."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from fusile._core import Error, Program, Weights
from fusile._torch import nodes
from fusile._torch.region import Region
from fusile._torch.verify import comparison, script
from fusile._torch.verify.outline import Outline, copy_of, tensors_in

Call = Callable[..., list[Any]]


def verified(region: Region, program: Program, call: Call) -> tuple[Call, list[fx.Node]]:
    """Wraps `call` to verify it. Also returns the nodes whose values the new call takes before the
    program's own arguments."""
    verifier = _Verifier(region, program, call)
    return verifier, verifier.outline.inputs


class _Verifier:
    def __init__(self, region: Region, program: Program, call: Call) -> None:
        self._region, self._program, self._call = region, program, call
        # A plan that has been found wrong must not pass unchecked when the call is repeated.
        self._has_failed = False
        self.outline = Outline(region.members, region.graph.views, region.outputs)
        floats = [x for n in region.members for x in nodes.results(n) + nodes.operands(n)]
        self._float_bytes = min((x.itemsize for x in floats if x.is_floating_point()), default=None)
        may_round = region.device.type == "cuda" and self._float_bytes == 4  # to TensorFloat-32
        self._float_bytes = 2 if may_round and _allows_tf32(region) else self._float_bytes

    def __call__(
        self,
        inputs: list[Any],
        arguments: list[Any],
        device: str | None,
        weights: Weights | None = None,
    ) -> list[Any]:
        if self._program.is_ready(arguments, device) and not self._has_failed:
            return self._call(arguments, device, weights)
        # Copy the inputs that the call is about to update.
        inputs = [
            copy_of(x) if node in self.outline.updated else x
            for node, x in zip(self.outline.inputs, inputs, strict=True)
        ]
        spares = list(arguments)
        for number in self._region.updated_arguments:
            spares[number] = copy_of(arguments[number])
        outputs = self._call(arguments, device, weights)

        got = dict(zip(self._region.outputs, outputs, strict=False))
        tensors = self._region.tensor_arguments
        updates = {
            nodes.first_operand(n): n for n in self._region.members if nodes.is_input_update(n)
        }
        got |= {updates[tensors[n]]: arguments[n] for n in self._region.updated_arguments}
        got = {node: x for node, x in got.items() if node not in self.outline.unpredictable}
        gpus = [self._region.device] if self._region.device.type == "cuda" else []
        with torch.no_grad(), torch.random.fork_rng(gpus):
            if mismatch := self._first_mismatch(got, inputs):
                self._has_failed = True
                raise Error(self._describe(*mismatch, inputs, (spares, device, weights)))
        return outputs

    def _first_mismatch(
        self, got: Mapping[fx.Node, torch.Tensor], inputs: Sequence[Any]
    ) -> tuple[fx.Node, str] | None:
        want = self.outline.run(inputs, got)
        suspects = [
            n for n in got if comparison.difference(got[n], want[n], self._float_bytes, None)
        ]
        exact: dict[fx.Node, Any] = {}
        if suspects:
            with contextlib.suppress(RuntimeError):  # Some ops do not support float64.
                exact = self.outline.run(inputs, suspects, wide=True)
        for node in suspects:
            wide = exact.get(node)
            wide = wide if wide is not None and wide.shape == want[node].shape else None
            if text := comparison.difference(got[node], want[node], self._float_bytes, wide):
                return node, text
        return None

    def _describe(self, node: fx.Node, text: str, inputs: Sequence[Any], call: Any) -> str:
        steps, by_number = self._program.report(*call).steps, list(self._region.graph.numbers)
        writers = [i for i, s in enumerate(steps) if self._region.graph.numbers[node] in s.origins]
        blamed = min([*self._wrong_steps(inputs, call), writers[-1] if writers else len(steps) - 1])
        step = steps[blamed]
        made = [by_number[origin] for origin in step.origins]
        lines = dict.fromkeys(filter(None, map(nodes.source_line, made)))
        weights = [i for i, n in enumerate(self.outline.inputs) if n in self._region.graph.frozen]
        sizes = (n for x in self.outline.inputs for t in nodes.results(x) for n in t.shape)
        dynamic = any(isinstance(size, torch.SymInt) for size in sizes)
        path = script.write(
            self.outline.source(), inputs, weights, dynamic, self._region.graph.options
        )
        return "\n".join(
            [
                f"the result of {nodes.op_name(node)} is not PyTorch's: {text}.",
                f"The first kernel that differs is {step.name or nodes.op_name(made[0])}, "
                f"step {blamed + 1} of {len(steps)}, from these lines:",
                *(f"  {line}" for line in lines),
                f"To reproduce it, run: python {path}",
            ]
        )

    def _wrong_steps(self, inputs: Sequence[Any], call: Any) -> list[int]:
        """Runs the plan again, and compares what each kernel stored with its op's result."""
        by_number = list(self._region.graph.numbers)
        stored = [(step, by_number[origin], x) for step, origin, x in self._program.inspect(*call)]
        known = set(self._region.members) - self.outline.unpredictable
        want = self.outline.run(inputs, [node for _, node, _ in stored if node in known])
        wrong = []
        for step, node, x in stored:
            kind = x.is_floating_point(), x.numel()
            alike = [
                y for y in tensors_in(want.get(node)) if (y.is_floating_point(), y.numel()) == kind
            ]
            if alike and not any(comparison.holds_the_same(x, y, self._float_bytes) for y in alike):
                wrong.append(step)
        return wrong


def _allows_tf32(region: Region) -> bool:
    backends: Any = torch.backends
    has_convolution = any("convolution" in nodes.op_name(node) for node in region.members)
    settings = [backends.cuda.matmul, *([backends.cudnn.conv] if has_convolution else [])]
    return any(each.fp32_precision == "tf32" for each in settings)
