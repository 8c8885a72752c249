"""Tensors of awkward layout and content, each placed against a page that cannot be touched."""

import ctypes
import dataclasses
import mmap
from dataclasses import dataclass

import ml_dtypes
import numpy as np

_PROT_NONE = 0
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def fenced_bytes(count, at_start=False):
    """Bytes whose last, or first, is the neighbour of a page that faults on any access."""
    page = mmap.PAGESIZE
    inside = -(-count // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * page, flags=mmap.MAP_PRIVATE), np.uint8)
    for fence in (0, page + inside):
        assert _mprotect(memory.ctypes.data + fence, page, _PROT_NONE) == 0
    first = page if at_start else page + inside - count
    return memory[first : first + count]


@dataclass(frozen=True, repr=False)
class Data:
    """The recipe for a tensor argument."""

    dtype: str
    shape: tuple[int, ...]
    values: str | range = "small"  # or "wide", "special", or the range of some indices
    seed: int = 0
    order: tuple[int, ...] = ()  # the axes in memory, slowest first; row-major if empty
    steps: tuple[int, ...] = ()  # along each axis: 2 leaves gaps, -1 runs backwards, 0 expands
    pitch: int = 0  # unused elements after each run along the fastest axis
    at_start: bool = False  # whether it begins at the fence, or ends there
    offset: int = 0  # elements between it and the fence
    shared: bool = False  # the shared tensors of a call lie over one another
    frozen: bool = False  # it is the same in every call, and is compiled as a weight

    def __repr__(self):
        options = [
            f", {field.name}={getattr(self, field.name)!r}"
            for field in dataclasses.fields(self)[2:]
            if getattr(self, field.name) != field.default
        ]
        return f"Data({self.dtype!r}, {self.shape}{''.join(options)})"

    @property
    def strides(self):
        """In bytes."""
        strides, dense, pitch = [0] * len(self.shape), np.dtype(self.dtype).itemsize, self.pitch
        for dim in reversed(self.order or range(len(self.shape))):
            step = self.steps[dim] if self.steps else 1
            strides[dim] = dense * step
            if step != 0:
                dense, pitch = dense * (max(self.shape[dim], 1) * abs(step) + pitch), 0
        return strides

    def _reaches(self):
        return [max(n - 1, 0) * stride for n, stride in zip(self.shape, self.strides, strict=True)]

    def bytes_needed(self):
        return sum(map(abs, self._reaches())) + (1 + self.offset) * np.dtype(self.dtype).itemsize

    def over(self, memory):
        """The tensor as a view of `memory`."""
        if self.at_start:
            lowest = self.offset * np.dtype(self.dtype).itemsize
        else:
            lowest = len(memory) - self.bytes_needed()
        first = lowest - sum(reach for reach in self._reaches() if reach < 0)
        return np.ndarray(self.shape, self.dtype, memory, first, self.strides)

    def contents(self):
        random, dtype = np.random.default_rng(self.seed), np.dtype(self.dtype)
        if isinstance(self.values, range):
            return random.choice(self.values or [0], self.shape).astype(dtype)
        if dtype.kind == "b":
            return random.random(self.shape) < 0.5
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            if self.values == "wide":
                return random.integers(limits.min, limits.max, self.shape, dtype, endpoint=True)
            plain = random.integers(-9 if limits.min else 0, 10, self.shape, dtype)
            special = [limits.min, limits.max, limits.min + 1, limits.max // 2 + 1, 0]
        else:
            limits = ml_dtypes.finfo(dtype)
            if self.values == "wide":
                return np.asarray(random.normal(0, 2, self.shape)).astype(dtype)
            plain = np.asarray(random.integers(-12, 13, self.shape) / 4).astype(dtype)
            special = [np.nan, np.inf, -np.inf, -0.0, 0.0, limits.max, limits.smallest_subnormal]
        if self.values == "small":
            return plain
        chosen = np.array(special, dtype)[random.integers(len(special), size=self.shape)]
        return np.where(random.random(self.shape) < 0.1, chosen, plain)


# NaN in most float types, so that a gap that is read spoils the result.
GAP = 0xFF


class _FencedMemory:
    """Holds NumPy arrays, made from recipes, against a fence."""

    def __init__(self, recipes):
        self._bytes = fenced_bytes(max(map(Data.bytes_needed, recipes)), recipes[0].at_start)
        self._bytes[:] = GAP
        self.tensors = [data.over(self._bytes) for data in recipes]
        for tensor, data in zip(self.tensors, recipes, strict=True):
            tensor[...] = data.contents()
        self.address = self._bytes.ctypes.data
        self.inside = slice(None)  # the part of what `read` gives that the recipes describe

    def read(self):
        return self._bytes.copy()


class _DeviceMemory:
    """Holds the same as PyTorch tensors. A GPU has no fences, so there is a gap on either side."""

    MARGIN = 4096

    def __init__(self, recipes, device):
        import torch

        host = _FencedMemory(recipes)
        contents = host.read()
        start = self.MARGIN + host.address % self.MARGIN  # so that each tensor keeps its alignment
        self.inside = slice(start, start + len(contents))
        padded = np.pad(contents, (start, self.MARGIN), constant_values=GAP)
        self._bytes = torch.from_numpy(padded).to(device, copy=True)
        self.tensors = [
            self._bytes.view(getattr(torch, data.dtype)).as_strided(
                array.shape,
                [stride // array.itemsize for stride in data.strides],
                (start + array.ctypes.data - host.address) // array.itemsize,
            )
            for data, array in zip(recipes, host.tensors, strict=True)
        ]

    def read(self):
        return self._bytes.to("cpu", copy=True).numpy()


class Arguments:
    """The arguments of one call, from recipes and numbers: NumPy's, or PyTorch's on `device`."""

    def __init__(self, recipes, device=None):
        homes = {}
        for i, data in enumerate(recipes):
            if isinstance(data, Data):
                if device:  # PyTorch has no negative strides
                    data = dataclasses.replace(data, steps=tuple(map(abs, data.steps)))
                homes.setdefault("shared" if data.shared else i, {})[i] = data
        self.values = list(recipes)
        self._homes = []
        for members in homes.values():
            alike = list(members.values())
            memory = _DeviceMemory(alike, device) if device else _FencedMemory(alike)
            for i, tensor in zip(members, memory.tensors, strict=True):
                self.values[i] = tensor
            self._homes.append((memory, memory.read(), members))

    def check_untouched(self, updated):
        """Nothing may have changed but the elements of the arguments at these positions."""
        for memory, before, members in self._homes:
            after = memory.read()
            for i in members.keys() & updated:
                old, new = (members[i].over(each[memory.inside]) for each in (before, after))
                old.view(f"u{old.itemsize}")[...] = new.view(f"u{new.itemsize}")
            changed = np.count_nonzero(after != before)
            assert not changed, f"{changed} stray bytes were written around inputs {list(members)}"
