"""Draws the program of a seed: inputs, ops, then outputs and updates.

Of every eight programs, two are built around a matrix product, one around attention and one around
a convolution. In every other eight, inputs of fixed shapes are frozen.
"""

from dataclasses import replace

from tests.fuzz import attention, convolutions, ops, products
from tests.fuzz.case import Case, Step
from tests.fuzz.data import Data
from tests.fuzz.draft import Draft

_CORES = {
    1: attention.first_attention,
    3: products.first_product,
    5: convolutions.first_convolution,
    7: products.first_product,
}


def generate(seed):
    freezes = seed // 8 % 2 == 1
    d = Draft(seed, 0.7) if freezes else Draft(seed)
    # Leaving out a random half of the ops lets the rest meet each other more often.
    weights = {op: weight * d.choice([0.05, 1]) for op, weight in ops.WEIGHTS.items()}
    wanted = d.weighted({1: 1, 2: 3, 3: 4, 4: 4, 5: 3, 7: 2, 10: 1})
    if core := _CORES.get(seed % 8):
        d.budget, weights, wanted = 12000, products.SEQUELS, d.choice([0, 1, 1, 2, 2, 3, 4])
        while not d.attempt(lambda: core(d)):
            pass
    else:
        d.attempt(lambda: d.input(d.dtype(), d.shape(), writable=True)) or d.input(d.dtype(), [])
    results = [d.tensors[-1]]
    while len(results) <= wanted:
        operand = results[-1] if d.chance(0.7) else d.choice(results)
        if operand.rank < 2 and weights is products.SEQUELS:
            weights = ops.WEIGHTS
        if d.attempt(lambda x=operand, among=weights: d.weighted(among)(d, x)):
            results.append(d.tensors[-1])

    used = {name for step in d.steps for name in step.uses()}
    kept = [x for x in dict.fromkeys(results) if x.name not in used or d.chance(0.1)]
    in_place = {into: x for into, x in _last_scatters(d).items() if d.chance(0.6)}
    updated = set(in_place)
    endings = [f"b.update({into}, {x})" for into, x in in_place.items()]
    endings += [_ending(d, x, updated) for x in kept]  # these may still add inputs
    case = Case((*d.steps, *(Step(None, code) for code in endings)), d.case().call_count)
    if freezes:
        return _with_weights(d, case, updated)
    if updated and d.chance(0.3):
        case = _with_overlap(d, case, d.choice(sorted(updated)), updated)
    return _with_stray_call(d, case) if d.chance(0.25) else case


def _last_scatters(d):
    """For each writable input, the end of a chain of scatters into it."""
    inputs = {step.name: step.name for step in d.steps if _is_writable(step)}
    last = {}
    for step in d.steps:
        if step.code.startswith("b.scatter(") and (into := inputs.get(step.uses()[0])):
            inputs[step.name], last[into] = into, step.name
    return last


def _ending(d, x, updated):
    """Only inputs lie against the fences, so it is updates that show a store out of bounds."""
    if d.chance(0.6):
        return f"b.output({x}, {ops.strides_of(d, x)})" if d.chance(0.25) else f"b.output({x})"
    free = {step.name for step in d.steps if _is_writable(step)} - updated
    alike = [t for t in d.tensors if t.name in free and (t.dtype, t.shape) == (x.dtype, x.shape)]
    into = d.choice(alike) if alike else d.input(x.dtype, x.shape, writable=True)
    updated.add(into.name)
    return f"b.update({into}, {x})"


def _holds_values(step):
    return any(isinstance(data, Data) and isinstance(data.values, str) for data in step.arguments)


def _is_writable(step):
    return _holds_values(step) and all(0 not in data.steps for data in step.arguments)


def _with_weights(d, case, updated):
    """Freezes most of the inputs whose shapes never change, and seldom the first."""
    first = next(step for step in case.steps if step.arguments)

    def frozen(step):
        can_freeze = _holds_values(step) and step.name not in updated
        if not can_freeze or len({data.shape for data in step.arguments}) != 1:
            return step
        if not d.chance(0.2 if step is first else 0.85):
            return step
        data = step.arguments[0]
        weight = replace(data, frozen=True, steps=tuple(map(abs, data.steps)))  # none is reversed
        return replace(step, arguments=(weight,) * case.call_count)

    return replace(case, steps=tuple(map(frozen, case.steps)))


def _with_overlap(d, case, name, updated):
    """In the later calls, inputs that are only read lie over the updated input `name`."""
    dtype = next(step.arguments[0].dtype for step in case.steps if step.name == name)

    def shared(step):
        is_fit = _holds_values(step) and step.arguments[0].dtype == dtype
        if not is_fit or (step.name in updated and step.name != name):
            return step
        first, *later = step.arguments
        later = [replace(data, shared=True, offset=d.choice([0, 0, 1, 5])) for data in later]
        return replace(step, arguments=(first, *later))

    return replace(case, steps=tuple(map(shared, case.steps)))


def _with_stray_call(d, case):
    """Repeats a call with one extent or integer a little off, which a guard has to notice."""
    call = d.choice(range(case.call_count))
    victim = d.choice([step for step in case.steps if step.arguments])

    def nudged(passed):
        if not isinstance(passed, Data):
            return passed + 1
        shape = list(passed.shape)
        if shape:
            dim = d.choice(range(len(shape)))
            shape[dim] = abs(shape[dim] + d.choice([-1, 1]))
        return replace(passed, shape=tuple(shape))

    def extended(step):
        if not step.arguments:
            return step
        passed = nudged(step.arguments[call]) if step is victim else step.arguments[call]
        return replace(step, arguments=(*step.arguments, passed))

    return Case(tuple(map(extended, case.steps)), case.call_count + 1)
