"""Parts of tensors, and tensors with a part replaced.

PyTorch traces `cache[layer][:, at] = new` as a write into a copy of the layer, and then a write of
that whole layer into the cache. Composing the two writes only what changes.
"""

from dataclasses import dataclass, replace

from fusile._core import Builder, Op, Size, axis, indirect
from fusile._torch.tensor import SizeLike, Tensor, Value


def own_axes(rank: int) -> list[SizeLike]:
    return [axis(dim) for dim in range(rank)]


def from_start(position: SizeLike, extent: SizeLike) -> SizeLike:
    """A negative position counts from the end."""
    if isinstance(position, int):
        return position + extent if position < 0 else position
    return position + extent * Size.min(Size.max(-position, 0), 1)


@dataclass(frozen=True)
class Selection:
    """`length` elements along one axis, or without `length` a single one, which drops the axis."""

    source: Value
    dim: int
    start: SizeLike
    step: SizeLike = 1
    length: SizeLike | None = None

    def read(self, x: Tensor) -> Tensor:
        if self.length is None:
            part = x.apply(Builder.select, self.dim, self.start)
        else:
            part = x.apply(Builder.narrow, self.dim, self.start, self.length, self.step)
        return Part(part, self)

    def in_source(self, index: list[SizeLike]) -> list[SizeLike]:
        """Where the element at `index` of the part lies in the source."""
        before, after = index[: self.dim], index[self.dim :]
        if self.length is None:
            return [*before, self.start, *after]
        return [*before, self.start + self.step * after[0], *after[1:]]


@dataclass(frozen=True)
class Patch:
    """The arguments of `Builder.scatter`."""

    base: Tensor
    updates: Tensor
    index: list[SizeLike]
    tensors: tuple[Tensor, ...] = ()
    combiner: Op | None = None
    wraps: bool = False

    @staticmethod
    def of(base: Tensor, selection: Selection, part: Tensor) -> "Patch":
        if isinstance(part, Patched) and (inner := part.patch)._can_move(selection):
            return replace(inner, base=base, index=selection.in_source(inner.index))
        return Patch(base, part, selection.in_source(own_axes(part.rank)))

    def scatter(self) -> Tensor:
        updates = self.updates.to(self.base.dtype).value
        tensors = [tensor.value for tensor in self.tensors]
        result = self.base.apply(
            Builder.scatter, updates, self.index, tensors, self.combiner, self.wraps
        )
        return Patched(result, self)

    def _can_move(self, selection: Selection) -> bool:
        """Whether this patch applies to `selection` of a tensor, and can be applied to the whole
        tensor instead. An index read from a tensor is checked against its own axis's extent, so
        that axis must not be sliced."""
        if not isinstance(self.base, Part) or self.base.selection != selection:
            return False
        read = [indirect(i) for i in range(len(self.tensors))]
        return selection.length is None or self.index[selection.dim] not in read


class Part(Tensor):
    """A tensor that remembers what it was selected from."""

    def __init__(self, tensor: Tensor, selection: Selection) -> None:
        super().__init__(tensor.b, tensor.value)
        self.selection = selection


class Patched(Tensor):
    """A tensor that remembers which part of another it replaces."""

    def __init__(self, tensor: Tensor, patch: Patch) -> None:
        super().__init__(tensor.b, tensor.value)
        self.patch = patch
