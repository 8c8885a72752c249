"""A program being drawn: its values so far, and the random choices that every op needs."""

import random
from dataclasses import dataclass
from math import prod

from fusile._core import DType, Error, InternalError
from tests.fuzz.case import Case, Step, shapes_in
from tests.fuzz.data import Data

CALLS = 3
MAX_RANK = 5

# Around the vector widths, tile sides and warp size, and primes.
SHORT = [2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 12, 13, 15, 16, 17]
MEDIUM = [18, 23, 24, 31, 32, 33, 47, 48, 63, 64, 65, 67, 96, 127, 128, 129]
# Around the lengths at which a reduction changes its method, and work is spread over threads.
LONG = [255, 256, 257, 520, 1023, 1025, 2053, 4096, 4099, 8200, 16385, 33001, 70001]

_TYPE_WEIGHTS = {"F32": 14, "BF16": 4, "F16": 3, "F64": 3, "I32": 4, "I64": 4, "Bool": 2, "U8": 2}

Extent = tuple[int, ...]  # its value in each call
ONE = (1,) * CALLS


class Rejected(Exception):
    """The op that was drawn does not suit its operands."""


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: DType
    shape: tuple[Extent, ...]

    def __str__(self):
        return self.name

    @property
    def rank(self):
        return len(self.shape)

    @property
    def is_float(self):
        return self.dtype.category == "float"

    def size(self, dim):
        return f"b.shape({self})[{dim}]"


def elements(shape):
    """The most that the shape holds in any call."""
    return max(prod(max(extent[call], 1) for extent in shape) for call in range(CALLS))


def listed(items):
    return f"[{', '.join(map(str, items))}]"


class Draft:
    def __init__(self, seed, share_of_fixed_extents=0.25):
        self._share_of_fixed_extents = share_of_fixed_extents
        self.random = random.Random(seed)
        self.steps = []
        self.tensors = []
        self._scope = self.case().build()
        # The traits of the whole program. Each is rare, or there would be no plain programs.
        self.budget = self.weighted({300: 10, 2000: 8, 12000: 2, 75000: 0.5})
        self._is_static = self.chance(0.15)
        self._degenerate = self.weighted({0: 3, 0.15: 1})
        self._irregular = self.weighted({0: 2, 0.3: 2, 0.7: 1})
        self._values = self.weighted({"small": 5, "wide": 3, "special": 2})

    def case(self):
        return Case(tuple(self.steps), CALLS)

    def attempt(self, action):
        """Whether `action` added steps that are valid in every call. If not, it leaves none."""
        steps, tensors = len(self.steps), len(self.tensors)
        try:
            action()
        except InternalError:
            raise
        except (Error, Rejected):
            del self.steps[steps:], self.tensors[tensors:]
            self._scope = self.case().build()
            return False
        return True

    def statement(self, code, prefix=None, arguments=()):
        step = Step(prefix and f"{prefix}{len(self.steps)}", code, tuple(arguments))
        self.steps.append(step)
        exec(str(step), self._scope)
        return step.name

    def add(self, code, arguments=()):
        name = self.statement(code, "v", arguments)
        builder, value = self._scope["b"], self._scope[name]
        shape = tuple(zip(*shapes_in(self.case().calls(), builder, value), strict=True))
        if len(shape) > MAX_RANK or elements(shape) > 3 * self.budget:
            raise Rejected
        self.tensors.append(Tensor(name, builder.dtype(value), shape))
        return self.tensors[-1]

    # Choices

    def chance(self, probability):
        return self.random.random() < probability

    def choice(self, options):
        if not options:
            raise Rejected
        return self.random.choice(options)

    def weighted(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def dim(self, x):
        """An axis, most often the last."""
        return self.choice([*range(x.rank), *range(x.rank)[-1:]])

    def dims(self, x):
        return sorted({self.dim(x) for _ in range(self.choice([1, 1, 1, 2, 2, 6]))})

    def dtype(self):
        return self.weighted({dtype: _TYPE_WEIGHTS.get(dtype.name, 0.6) for dtype in DType})

    def extent(self, limit):
        """An extent of about `limit` at most, which may repeat one in use or have a factor."""
        known = [e for tensor in self.tensors for e in tensor.shape if max(e) <= limit]
        if known and self.chance(0.3):
            return self.choice(known)
        if limit >= 8 and self.chance(0.2):
            factor = self.choice([2, 2, 3, 4, 8])
            return tuple(factor * n for n in self.extent(limit // factor))
        fitting = [n for n in SHORT + MEDIUM + LONG if n <= max(limit, 2)]
        if self.chance(0.5):
            fitting = fitting[-8:]
        if self._is_static or self.chance(self._share_of_fixed_extents):
            return (self._length(fitting),) * CALLS
        return tuple(self._length(fitting) for _ in range(CALLS))

    def _length(self, lengths):
        return self.choice([0, 1, 1] if self.chance(self._degenerate) else lengths)

    def shape(self):
        rank, shape = self.weighted({0: 0.2, 1: 2, 2: 8, 3: 6, 4: 2}), []
        for remaining in range(rank, 0, -1):
            room = self.budget // elements(shape)
            share = 1 / remaining if self.chance(0.6) else 1
            shape.append(self.extent(int((room / 2 ** (remaining - 1)) ** share)))
        return self.shuffled(shape) if self.chance(0.6) else shape[::-1]

    def integer(self, low, high):
        """A size within these bounds, as a literal or as an argument."""
        if self.chance(0.75):
            return self.random.randint(low, high)
        passed = [self.random.randint(low, high) for _ in range(CALLS)]
        return self.statement("b.integer_input()", "n", passed)

    def position(self, x, dim):
        """A place along the axis, or a little outside it."""
        reach = min(x.shape[dim]) + 2
        if self.chance(0.6):
            return self.integer(-reach if self.chance(0.3) else 0, reach)
        return x.size(dim) + self.choice([" // 2", " // 2", " // 3", " - 1", " - 3", ""])

    # Inputs

    def input(self, dtype, shape, *, values=None, writable=False, broadcasts=True):
        """`values` has an entry for each call. Extents are left dynamic where they can be."""
        fixed = 0.9 if self._is_static else 0.4
        declared = [
            e[0] if len(set(e)) == 1 and (self.chance(fixed) or (e == ONE and broadcasts)) else None
            for e in shape
        ]
        layout, recipes = self._layout(len(shape), writable), []
        for call in range(CALLS):
            if self.chance(0.1):
                layout = self._layout(len(shape), writable)
            extents = tuple(extent[call] for extent in shape)
            contents = values[call] if values else self._values
            seed = self.random.randrange(1000)
            recipes.append(Data(dtype.spelling, extents, contents, seed, **layout))
        return self.add(f"b.input({dtype}, {declared})", recipes)

    def _layout(self, rank, writable):
        layout = {"at_start": self.chance(0.4)}
        if self.chance(self._irregular):
            layout["order"] = tuple(self.shuffled(range(rank)))
        if self.chance(self._irregular / 2):
            steps = [1, 1, 1, 2, 3, -1] + ([] if writable else [0])
            layout["steps"] = tuple(self.choice(steps) for _ in range(rank))
        if self.chance(self._irregular / 2):
            layout["pitch"] = self.choice([1, 3, 8])
        if self.chance(self._irregular / 3):
            layout["offset"] = self.choice([1, 2, 3, 4])
        return layout
