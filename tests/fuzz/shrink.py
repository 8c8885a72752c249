"""Makes a failing case as small as it can be while it fails in the same way."""

import dataclasses
import re
from dataclasses import replace

from fusile._core import Error
from tests.fuzz.case import Case, Step, shapes_in
from tests.fuzz.data import Data


def shrink(case, still_fails):
    """Greedy: takes the first simpler case that fails, until there is none."""
    tried = {case}
    moves = [_fewer_calls, _fewer_endings, _earlier_endings, _inputs_for_steps, _skipped_steps]
    moves += [_plainer_data, _shorter_extents]
    while True:
        before = case
        for move in moves:
            while True:
                fresh = (c for c in map(_pruned, move(case)) if c not in tried and not tried.add(c))
                simpler = next((c for c in fresh if _builds(c) and still_fails(c)), None)
                if simpler is None:
                    break
                case = simpler
        if case == before:
            return case


def _builds(case):
    try:
        case.build()
    except (Error, IndexError):
        return False
    return True


def _pruned(case):
    """Without the steps that no ending needs."""
    needed, steps = {None}, []
    for step in reversed(case.steps):
        if step.name in needed:
            needed.update(step.uses())
            steps.append(step)
    return replace(case, steps=tuple(reversed(steps)))


def _swapped(case, old, *new):
    steps = [each for step in case.steps for each in (new if step is old else [step])]
    return replace(case, steps=tuple(steps))


def _with_arguments(case, change):
    steps = (replace(s, arguments=tuple(change(s.arguments))) for s in case.steps)
    return replace(case, steps=tuple(steps))


def _endings(case):
    return [step for step in case.steps if step.name is None]


def _computed(case):
    return [step for step in case.steps if step.name and not step.arguments]


def _fewer_calls(case):
    for call in reversed(range(case.call_count if case.call_count > 1 else 0)):
        fewer = _with_arguments(case, lambda passed, i=call: passed[:i] + passed[i + 1 :])
        yield replace(fewer, call_count=case.call_count - 1)


def _fewer_endings(case):
    for ending in _endings(case):
        yield _swapped(case, ending)


def _earlier_endings(case):
    for ending in _endings(case):
        for step in _computed(case):
            if step.name in ending.uses() or any(step.name in s.uses() for s in _computed(case)):
                yield _swapped(case, ending, Step(None, f"b.output({step.name})"))


def _inputs_for_steps(case):
    definitions = Case(tuple(step for step in case.steps if step.name), case.call_count)
    for step in reversed(_computed(case)):
        if not step.uses():
            continue
        scope = definitions.build()
        builder, value = scope["b"], scope[step.name]
        try:
            shapes = shapes_in(case.calls(), builder, value)
        except Error:
            return
        dtype, declared = builder.dtype(value), [size.constant for size in builder.shape(value)]
        passed = tuple(Data(dtype.spelling, shape) for shape in shapes)
        yield _swapped(case, step, Step(step.name, f"b.input({dtype}, {declared})", passed))


def _skipped_steps(case):
    for step in _computed(case):
        for operand in (name for name in step.uses() if name.startswith("v")):
            name = re.compile(rf"\b{step.name}\b")
            steps = (replace(s, code=name.sub(operand, s.code)) for s in case.steps)
            yield replace(case, steps=tuple(steps))


def _each_tensor(case, change):
    return _with_arguments(case, lambda row: (change(x) if isinstance(x, Data) else x for x in row))


def _plainer_data(case):
    for field in dataclasses.fields(Data)[2:]:

        def plain(data, field=field):
            is_index = isinstance(getattr(data, field.name), range)
            return data if is_index else replace(data, **{field.name: field.default})

        yield _each_tensor(case, plain)


def _shorter_extents(case):
    tensors = [data for call in case.calls() for data in call if isinstance(data, Data)]
    # A weight takes its shape from its data, so it would not refuse a shape that was not declared.
    fixed = {n for data in tensors if data.frozen for n in data.shape}
    for old in sorted({n for data in tensors for n in data.shape if n > 2} - fixed, reverse=True):
        for new in (2, old // 2):

            def shorter(data, old=old, new=new):
                return replace(data, shape=tuple(new if n == old else n for n in data.shape))

            yield _each_tensor(case, shorter)
