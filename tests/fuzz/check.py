"""Runs one program at several sizes in a row, and holds each call against the evaluator."""

from collections import Counter

import numpy as np

from fusile import _core
from fusile._reference import Expectation
from tests.fuzz.data import Arguments, Data
from tests.fuzz.exported import Exported
from tests.fuzz.frozen import FrozenProgram


def _flip(x):
    if isinstance(x, np.ndarray):
        return np.array(np.flip(x))
    import torch

    words = x.view(getattr(torch, f"int{8 * x.itemsize}"))  # PyTorch cannot flip every type
    return words.flip(list(range(x.ndim))).view(x.dtype)


# What programs may call as a library. It is exact, and shows an operand that arrives askew.
CALLEES = [_flip]


def _lies_in_data(error):
    """Such a fault may go unnoticed, in an element that no result needs."""
    return isinstance(error, _core.OutOfRangeError) or "by zero" in str(error)


def _check_refusal(program, arguments, reason):
    try:
        program(arguments)
    except _core.InternalError:
        raise
    except _core.Error:
        return
    assert _lies_in_data(reason), f"a call ran that should have been refused: {reason}"


def check(builder, *calls, device=None):
    """Each call is a list of `Data` and numbers. Returns counts of what was checked.

    The tensors are NumPy's, or PyTorch's on `device` if that is given.
    """
    return _check_calls(_core.Program(builder, CALLEES), builder, calls, device)


def check_frozen(build, *calls, device=None):
    """The same with weights. `build` fills a builder, and the evaluator takes them as inputs."""
    builder = _core.Builder()
    build(builder)
    return _check_calls(FrozenProgram(build, calls[0], CALLEES, device), builder, calls, device)


def _check_calls(program, builder, calls, device):
    counts = Counter()
    for recipes in calls:
        arguments = Arguments(recipes, device)
        try:
            expectation = Expectation(builder, arguments.values, CALLEES)
        except _core.InternalError:
            raise
        except _core.Error as reason:
            if device and _lies_in_data(reason):  # on a GPU it would cost the context
                counts["bad calls left out"] += 1
                continue
            _check_refusal(program, arguments.values, reason)
            counts["bad calls"] += 1
            continue
        expectation.check(program(arguments.values))
        arguments.check_untouched({position for position, _ in expectation.updates})
        judged, elements = expectation.coverage()
        counts.update({"calls": 1, "elements": elements, "elements judged": judged})
        counts.update(f"{s.schedule} launches" for s in program.last_report().steps if s.schedule)
    return counts


def check_exported(builder, *calls, target):
    """The same through a file, for the calls that are right and whose tensors lie apart."""
    cases = []
    for recipes in calls:
        if any(isinstance(recipe, Data) and recipe.shared for recipe in recipes):
            continue
        arguments = Arguments(recipes)
        try:
            cases.append((recipes, arguments, Expectation(builder, arguments.values, CALLEES)))
        except _core.InternalError:
            raise
        except _core.Error:
            continue
    if not cases:
        return Counter({"programs left out": 1})
    outputs = len(cases[0][2].outputs) + len(cases[0][2].sizes)
    try:
        program = Exported(builder, [recipes for recipes, _, _ in cases], outputs, target)
    except _core.Error as error:
        if "calls a library" not in str(error):
            raise
        return Counter({"programs left out": 1})
    for _, arguments, expectation in cases:
        expectation.check(program(arguments.values))
        arguments.check_untouched({position for position, _ in expectation.updates})
    return program.counts + Counter({"calls": len(cases)})
