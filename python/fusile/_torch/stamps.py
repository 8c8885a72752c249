"""Detects changes to a weight's memory that its version counter misses.

A new tensor may reuse an old tensor's address. A fused optimiser does not bump the counter, and a
tensor subclass does not bump the counters of its inner tensors.
"""

import functools
import itertools
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from fusile._torch import internals

_numbers = itertools.count()


@dataclass
class State:
    """Identifies the current contents of one storage."""

    number: int = field(default_factory=lambda: next(_numbers))
    # Of the tensor subclasses that wrap it, by their `id`.
    wrapper_versions: dict[int, int] = field(default_factory=dict)
    # Each is called once, when the storage changes or is freed.
    listeners: dict[object, Callable[[], None]] = field(default_factory=dict)

    def end(self) -> None:
        self.number = next(_numbers)
        while self.listeners:
            self.listeners.popitem()[1]()


_states: dict[int, State] = {}  # by the storage's `id`


def state_of(tensor: torch.Tensor) -> State:
    storage = tensor.untyped_storage()
    if (key := id(storage)) not in _states:
        _watch_optimisers()
        _states[key] = State()
        weakref.finalize(storage, lambda: _states.pop(key).end()).atexit = False
    return _states[key]


def note_version(wrapper: torch.Tensor, version: int) -> None:
    for state in map(state_of, _plain_parts(wrapper)):
        if state.wrapper_versions.get(id(wrapper)) != version:
            state.wrapper_versions[id(wrapper)] = version
            state.end()


def _plain_parts(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    parts = internals.wrapped_tensors(tensor)
    if parts is None and tensor.layout == torch.strided:
        yield tensor
    for part in parts or ():
        yield from _plain_parts(part)


@functools.cache
def _watch_optimisers() -> None:
    register_optimizer_step_post_hook(torch.compiler.disable(_after_step))  # type: ignore[no-untyped-call]


def _after_step(optimiser: torch.optim.Optimizer, *_: object) -> None:
    for group in optimiser.param_groups:
        for parameter in group["params"]:
            for part in _plain_parts(parameter):
                if state := _states.get(id(part.untyped_storage())):
                    state.end()
