"""Compiles a program with some of its inputs as frozen weights."""

import os
from dataclasses import replace

from fusile import _core
from tests.fuzz.data import Arguments, Data


def is_frozen(recipe):
    return isinstance(recipe, Data) and recipe.frozen


class _FreezingBuilder:
    """A builder that declares a weight in place of each input whose recipe is frozen."""

    def __init__(self, recipes, arrays):
        self.builder, self._arrays = _core.Builder(), iter(arrays)
        self._tensors = (recipe for recipe in recipes if isinstance(recipe, Data))

    def __getattr__(self, name):
        return getattr(self.builder, name)

    def input(self, dtype, shape):
        if not next(self._tensors).frozen:
            return self.builder.input(dtype, shape)
        array = next(self._arrays)
        if hasattr(array, "stride"):  # PyTorch's
            return self.builder.weight(dtype, array.shape, array.stride())
        return self.builder.weight(dtype, array.shape, [s // dtype.bytes for s in array.strides])


class FrozenProgram:
    """Takes the same arguments as the program without weights, and ignores the frozen ones."""

    def __init__(self, build, recipes, callees, device):
        self._recipes, self._device = recipes, device
        frozen = [recipe for recipe in recipes if is_frozen(recipe)]
        if device == "cuda" or os.environ.get("FUSILE_TARGET") == "cuda-sim":
            # A GPU's weights must be aligned.
            frozen = [replace(recipe, at_start=True, offset=0) for recipe in frozen]
        arrays = Arguments(frozen, device).values
        freezing = _FreezingBuilder(recipes, arrays)
        build(freezing)
        self._program = _core.Program(freezing.builder, callees)
        self._weights = _core.Weights(arrays, [repr(recipe) for recipe in frozen])
        self._weights.copies = arrays
        self.last_report = self._program.last_report

    def __call__(self, arguments):
        pairs = zip(arguments, self._recipes, strict=True)
        passed = [argument for argument, recipe in pairs if not is_frozen(recipe)]
        return self._program(passed, self._device, self._weights)
