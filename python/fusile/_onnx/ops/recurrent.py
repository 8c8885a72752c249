"""Recurrent layers. Their steps are unrolled, so each sequence length has its own graph."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fusile._core import Builder, DType, Error, Op
from fusile._onnx.context import Context
from fusile._onnx.ops.products import product
from fusile._onnx.ops.registry import choice, op
from fusile._onnx.tensor import Tensor

_MOST_STEPS = 1024
Activation = Callable[[Tensor], Tensor]
# Each activation, with the defaults of the settings that it takes: alpha and then beta.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (lambda x: x.apply(Builder.relu), ()),
    "tanh": (lambda x: x.map(Op.Tanh), ()),
    "sigmoid": (lambda x: x.apply(Builder.sigmoid), ()),
    "affine": (lambda a, b, x: x * a + b, (1, 0)),
    "leakyrelu": (lambda a, x: x.apply(Builder.leaky_relu, x.like(a)), (0.01,)),
    "thresholdedrelu": (lambda a, x: (x > a).where(x, 0), (1,)),
    "scaledtanh": (lambda a, b, x: (x * b).map(Op.Tanh) * a, (1, 1)),
    "hardsigmoid": (lambda a, b, x: x.apply(Builder.hardsigmoid, a, b), (0.2, 0.5)),
    "elu": (lambda a, x: x.apply(Builder.elu, a), (1,)),
    "softsign": (lambda x: x / (abs(x) + 1), ()),
    "softplus": (lambda x: x.apply(Builder.softplus), ()),
}
# One step. Takes the direction's number, its activations, the projections of the input and of the
# hidden state, and the states. Returns the next states. The hidden state comes first.
Cell = Callable[[int, list[Activation], Tensor, Tensor, list[Tensor]], list[Tensor]]


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> Iterator[Activation]:
    given = iter(alphas), iter(betas)
    for name in names:
        function, defaults = choice(name.lower(), _ACTIVATIONS)
        yield functools.partial(function, *map(next, given, defaults))


def _gates(x: Tensor, count: int) -> list[Tensor]:
    size = x.shape[-1] // count
    return [x.narrow(-1, i * size, size) for i in range(count)]


def _run(
    c: Context,
    cell: Cell,
    usual: list[str],
    inputs: tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None],
    initial: list[Tensor | None],
    *,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> list[Tensor]:
    """Returns the hidden states of all steps, and then the final value of each state."""
    x, weights, recurrent, biases, lengths = inputs
    backwards = choice(direction, {"forward": [0], "reverse": [1], "bidirectional": [0, 1]})
    x = x.permute(1, 0, 2) if layout else x
    steps, zeros = (
        c.guards.pin(x.shape[0]),
        x.like(0).apply(Builder.expand, [x.shape[1], recurrent.shape[2]]),
    )
    if not 0 < steps <= _MOST_STEPS:
        raise Error(f"it is supported for 1 to {_MOST_STEPS} steps, not {steps}")
    functions = list(_activations(activations or usual * 2, activation_alpha, activation_beta))
    results = []
    for d, is_backward in enumerate(backwards):
        states = [given.select(layout, d) if given else zeros for given in initial]
        input_bias, hidden_bias = _gates(biases.select(0, d), 2) if biases else (0, 0)
        projected = product(c, x, weights.select(0, d).swap_last_axes()).to(x.dtype) + input_bias
        matrix, hidden = recurrent.select(0, d).swap_last_axes(), [zeros] * steps
        for t in reversed(range(steps)) if is_backward else range(steps):
            fed_back = product(c, states[0], matrix).to(x.dtype) + hidden_bias
            new = cell(d, functions[d * len(usual) :], projected.select(0, t), fed_back, states)
            is_live = lengths.unsqueeze(1) > t if lengths else c.constant(DType.Bool, True)
            states = [is_live.where(a, b) for a, b in zip(new, states, strict=True)]
            hidden[t] = is_live.where(states[0], 0)
        results.append([c.concat([h.unsqueeze(0) for h in hidden], 0), *states])
    every, *last = (
        c.concat([each.unsqueeze(-3) for each in kind], -3) for kind in zip(*results, strict=True)
    )
    if layout:
        return [every.permute(2, 0, 1, 3), *(state.permute(1, 0, 2) for state in last)]
    return [every, *last]


def _clipped(x: Tensor, clip: float | None) -> Tensor:
    return x if clip is None else x.clamp(-clip, clip)


@op("RNN")
def rnn(
    c: Context,
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    initial: Tensor | None = None,
    *,
    clip: float | None = None,
    **rest: Any,
) -> list[Tensor]:
    def cell(d: int, f: list[Activation], new: Tensor, old: Tensor, _: object) -> list[Tensor]:
        return [f[0](_clipped(new + old, clip))]

    return _run(c, cell, ["Tanh"], (x, weights, recurrent, biases, lengths), [initial], **rest)


@op("GRU")
def gru(
    c: Context,
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    initial: Tensor | None = None,
    *,
    clip: float | None = None,
    linear_before_reset: int = 0,
    **rest: Any,
) -> list[Tensor]:
    def cell(
        d: int, f: list[Activation], new: Tensor, old: Tensor, states: list[Tensor]
    ) -> list[Tensor]:
        update, reset = (f[0](_clipped(gate, clip)) for gate in _gates(new + old, 3)[:2])
        if linear_before_reset:
            recalled = reset * _gates(old, 3)[2]
        else:
            matrix = _gates(recurrent.select(0, d).swap_last_axes(), 3)[2]
            recalled = product(c, reset * states[0], matrix).to(x.dtype)
            recalled = recalled + _gates(biases.select(0, d), 6)[5] if biases else recalled
        candidate = f[1](_clipped(_gates(new, 3)[2] + recalled, clip))
        return [(1 - update) * candidate + update * states[0]]

    inputs = x, weights, recurrent, biases, lengths
    return _run(c, cell, ["Sigmoid", "Tanh"], inputs, [initial], **rest)


@op("LSTM")
def lstm(
    c: Context,
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_hidden: Tensor | None = None,
    initial_memory: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    clip: float | None = None,
    input_forget: int = 0,
    **rest: Any,
) -> list[Tensor]:
    def cell(
        d: int, f: list[Activation], new: Tensor, old: Tensor, states: list[Tensor]
    ) -> list[Tensor]:
        sums = _gates(new + old, 4)  # of the input, output and forget gates, and the candidate

        def gate(i: int, memory: Tensor) -> Tensor:
            seen = sums[i] + _gates(peepholes.select(0, d), 3)[i] * memory if peepholes else sums[i]
            return f[0](_clipped(seen, clip))

        admitted = gate(0, states[1])
        kept = 1 - admitted if input_forget else gate(2, states[1])
        memory = kept * states[1] + admitted * f[1](_clipped(sums[3], clip))
        return [gate(1, memory) * f[2](memory), memory]

    inputs = x, weights, recurrent, biases, lengths
    return _run(
        c, cell, ["Sigmoid", "Tanh", "Tanh"], inputs, [initial_hidden, initial_memory], **rest
    )
