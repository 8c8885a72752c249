"""A program and its calls, kept as source text: the script that is shown is the one that ran."""

import re
from dataclasses import dataclass

import numpy as np

from fusile import _core
from tests.fuzz.check import check, check_exported, check_frozen
from tests.fuzz.data import Data
from tests.fuzz.frozen import is_frozen

_VOCABULARY = (
    "Attention",
    "Builder",
    "Convolution",
    "DType",
    "Op",
    "Size",
    "axis",
    "dense_strides",
    "indirect",
)
DTYPES = {dtype.spelling: dtype for dtype in _core.DType}


@dataclass(frozen=True)
class Step:
    """A statement about the builder `b`. Values are named v0, v1, ... and sizes n0, n1, ..."""

    name: str | None  # None if it outputs or updates
    code: str
    arguments: tuple = ()  # if it declares an argument: what each call passes

    def __str__(self):
        return f"{self.name} = {self.code}" if self.name else self.code

    def uses(self):
        return re.findall(r"\b[vn]\d+\b", self.code)


@dataclass(frozen=True)
class Case:
    steps: tuple[Step, ...]
    call_count: int
    device: str | None = None  # for PyTorch tensors there, in place of NumPy arrays
    target: str | None = None  # to export the program for

    def calls(self):
        declared = [step.arguments for step in self.steps if step.arguments]
        return [[passed[call] for passed in declared] for call in range(self.call_count)]

    def build(self, builder=None):
        """The variables that the steps leave, `b` among them."""
        scope = {name: getattr(_core, name) for name in _VOCABULARY}
        scope["b"] = builder or _core.Builder()
        exec("\n".join(map(str, self.steps)), scope)
        return scope

    def run(self):
        if self.target:
            return check_exported(self.build()["b"], *self.calls(), target=self.target)
        if self._has_weights():
            return check_frozen(self.build, *self.calls(), device=self.device)
        return check(self.build()["b"], *self.calls(), device=self.device)

    def script(self):
        if self._has_weights() and not self.target:
            checker, subject = "check_frozen", "build"
            body = "\n    ".join(["\ndef build(b):", *map(str, self.steps)]) + "\n\n"
        else:
            checker, subject = "check_exported" if self.target else "check", "b"
            body = "\n".join(["b = Builder()", *map(str, self.steps)])
        names = [name for name in _VOCABULARY if re.search(rf"\b{name}\b", body)]
        calls = "".join(f"    {call},\n" for call in self.calls())
        calls += f"    device={self.device!r},\n" if self.device else ""
        calls += f"    target={self.target!r},\n" if self.target else ""
        return (
            f"from fusile._core import {', '.join(names)}\n"
            f"from tests.fuzz.check import {checker}\n"
            "from tests.fuzz.data import Data\n\n"
            f"{body}\n{checker}(\n    {subject},\n{calls})\n"
        )

    def _has_weights(self):
        return any(is_frozen(recipe) for step in self.steps for recipe in step.arguments)


def _stand_in(recipe):
    if not isinstance(recipe, Data):
        return recipe
    dtype = DTYPES[recipe.dtype]
    word = np.zeros(1, f"u{dtype.bytes}")
    return dtype, np.ndarray(recipe.shape, word.dtype, word, 0, [0] * len(recipe.shape))


def shapes_in(calls, builder, value):
    """The value's shape in each call. The builder must have no outputs, and gains size outputs."""
    for extent in builder.shape(value):
        builder.output_size(extent)
    sizes = [_core.evaluate(builder, list(map(_stand_in, call)), [])[2] for call in calls]
    return [tuple(found[len(found) - builder.rank(value) :]) for found in sizes]
