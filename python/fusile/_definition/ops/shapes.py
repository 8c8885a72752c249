"""Ops that read extents or rearrange elements. None of them needs a kernel of its own."""

import math
from collections.abc import Sequence

from fusile._core import Cond, Size, Value
from fusile._definition.datatype import category
from fusile._definition.lowering import Lowering
from fusile._definition.recording import recorded
from fusile._definition.values import Extent, Extents, Operand, Scalar, Tensor, Val, Vector


def _are_one_apart(start: Size, end: Size) -> bool:
    if start.constant is not None and end.constant is not None:  # A Size could overflow.
        return end.constant - start.constant == 1
    return (end - start).constant == 1


class Shapes(Lowering):
    @recorded
    def size(self, arg: Val, dim: int) -> Scalar:
        """The extent of an axis."""
        shape = self._val(arg)._shape
        return self._sized(shape[self._dim(dim, len(shape))])

    @recorded
    def shape(self, arg: Val) -> Vector:
        """The extents of all axes."""
        return Vector(self._sized(extent) for extent in self._val(arg)._shape)

    @recorded
    def tensor_sizes(self, arg: Val) -> Vector:
        """The same as `shape`."""
        return self.shape(arg)

    @recorded
    def at(self, arg: Extents, index: int) -> Scalar:
        """An entry of a Vector."""
        extents = self._extents(arg)
        return self._sized(extents[self._dim(index, len(extents))])

    def _input_sizes(self) -> set[Size]:
        """The sizes that are scalar inputs, and so may turn out to be -1 or 1 in a call."""
        given = {val._size for val in self._recording.arguments if val._size is not None}
        return given | {computed.size for computed in self._recording.computed_sizes.values()}

    @recorded
    def reshape(self, arg: Val, new_shape: Extents) -> Tensor:
        """The same elements in row-major order. One extent may be -1, as may a scalar input."""
        arg, shape, inputs = self._val(arg), self._extents(new_shape), self._input_sizes()
        given = [dim for dim, extent in enumerate(shape) if extent in inputs]
        if given and all(extent.constant != -1 for extent in shape):
            shape = self._infer_at_run_time(shape, given, math.prod(arg._shape, start=Size(1)))
        self._recording.elastic.update(shape[dim] for dim in given)
        return self._tensor(self._builder.reshape(arg._node, shape))

    def _infer_at_run_time(self, shape: list[Size], given: list[int], count: Size) -> list[Size]:
        """Infers whichever of the `given` extents is -1 at run time from the element count."""
        missing = [Size(0)] * len(shape)  # 1 for an extent of -1
        for dim in given:
            message = f"extent {dim} of the new shape is {{}}. Only -1 may be negative."
            self._builder.require(Cond.at_most(-1, shape[dim]), message, [shape[dim]])
            missing[dim] = Size.max(-shape[dim], 0)
        pairs = list(zip(shape, missing, strict=True))
        message = "the new shape holds -1 {} times. Only one extent can be inferred."
        total = sum(missing, start=Size(0))
        self._builder.require(Cond.at_most(total, 1), message, [total])
        # The product of the magnitudes leaves the -1 out.
        rest = math.prod((Size.max(extent, -extent) for extent in shape), start=Size(1))
        return [extent + flag * (count // rest + 1) for extent, flag in pairs]

    @recorded
    def permute(self, arg: Val, dims: Sequence[int]) -> Tensor:
        """Axis `i` of the result is axis `dims[i]` of `arg`."""
        arg = self._val(arg)
        self._one_for_each_axis("dims", dims, arg.ndim)
        return self._tensor(self._builder.permute(arg._node, self._dims(dims, arg.ndim)))

    @recorded
    def stride_order(self, arg: Val, stride_order: Sequence[int]) -> Tensor:
        """The same values. As an output, axis `i` has place `stride_order[i]`; 0 is the fastest."""
        arg = self._val(arg)
        order = self._memory_order(stride_order, arg.ndim) if stride_order else []
        return self._tensor(arg._node, order)

    @recorded
    def squeeze(
        self,
        arg: Val,
        dims: Sequence[int],
        squeeze_expanded: bool = False,
        *,
        original_shape: Sequence[int] = (),
    ) -> Tensor:
        """Removes axes of extent 1. With `squeeze_expanded`, takes the first element along each.

        `original_shape` is for old scripts, and is not needed.
        """
        arg = self._val(arg)
        node, dims = arg._node, self._dims(dims, arg.ndim)
        if not isinstance(squeeze_expanded, bool):
            raise self._wrong_type(squeeze_expanded, "True or False for squeeze_expanded")
        if squeeze_expanded:
            for dim in dims:
                node = self._builder.narrow(node, dim, 0, 1)
        return self._tensor(self._builder.squeeze(node, dims))

    @recorded
    def broadcast(self, arg: Val, is_broadcast_dim: Sequence[bool]) -> Tensor:
        """Adds an axis of extent 1 at each True. There is a False for each axis of `arg`."""
        self._list(is_broadcast_dim, "bools")
        kept = [dim for dim, is_new in enumerate(is_broadcast_dim) if not is_new]
        shape = [1 if is_new else -1 for is_new in is_broadcast_dim]
        self._one_for_each_axis("the list of Falses", kept, self._val(arg).ndim)
        return self.broadcast_in_dim(arg, shape, kept)

    @recorded
    def broadcast_in_dim(self, arg: Val, shape: Extents, broadcast_dims: Sequence[int]) -> Tensor:
        """Places the axes of `arg`, in order, at `broadcast_dims`, and then expands to `shape`."""
        arg, rank = self._val(arg), len(self._extents(shape))
        self._one_for_each_axis("broadcast_dims", broadcast_dims, arg.ndim)
        kept = self._dims(broadcast_dims, rank)
        node = self._builder.permute(arg._node, sorted(range(arg.ndim), key=kept.__getitem__))
        for dim in range(rank):
            if dim not in kept:
                node = self._builder.unsqueeze(node, dim)
        return self._expand(node, self._extents(shape))

    @recorded
    def expand(self, arg: Val, shape: Extents) -> Tensor:
        """Repeats along axes of extent 1, and along new leading ones. -1 keeps an extent."""
        return self._expand(self._node(arg), self._extents(shape))

    def _expand(self, node: Value, shape: list[Size]) -> Tensor:
        for dim, extent in enumerate(shape, -len(shape)):
            if extent.constant != -1:
                node = self._stretch(node, dim, extent)
        self._recording.elastic.update(self._input_sizes().intersection(shape))
        return self._tensor(self._builder.expand(node, shape))

    @recorded
    def slice(
        self,
        arg: Val,
        start_indices: Extents,
        end_indices: Extents,
        strides: Extents | None = None,
        manual_normalization: bool = False,
    ) -> Tensor:
        """`arg[start:end:stride]` on every axis, as in Python. Ignores `manual_normalization`."""
        arg = self._val(arg)
        steps = [1] * arg.ndim if strides is None else strides
        lists = {"start_indices": start_indices, "end_indices": end_indices, "strides": steps}
        for name, entries in lists.items():
            self._one_for_each_axis(name, entries, arg.ndim)
        node = arg._node
        bounds = zip(*map(self._extents, lists.values()), strict=True)
        for dim, (start, end, step) in enumerate(bounds):
            node = self._builder.slice(node, dim, start, end, step)
            extent = self._builder.shape(node)[dim]
            if _are_one_apart(start, end) and extent.constant is None:
                self._recording.elastic.add(extent)
        return self._tensor(node)

    @recorded
    def select(self, arg: Val, index: Extent, dim: int) -> Tensor:
        """The elements at position `index` of axis `dim`, which is dropped."""
        arg = self._val(arg)
        dim = self._dim(dim, arg.ndim)
        if isinstance(index, Val) and index._size is None:
            position = self._single(index)._node
            return self._tensor(self._builder.index_select(arg._node, dim, position, wraps=True))
        return self._tensor(self._builder.select(arg._node, dim, self._extent(index)))

    @recorded
    def pad(self, arg: Val, pad_widths: Extents, value: Operand | None = None) -> Tensor:
        """Pads with `value`, or 0. Widths are (before, after) pairs, from the last axis backwards.

        Negative widths crop.
        """
        arg, widths = self._val(arg), self._extents(pad_widths)
        if len(widths) % 2 or len(widths) > 2 * arg.ndim:
            raise self._error(
                f"{len(widths)} pad widths do not suit a tensor of rank {arg.ndim}. "
                "Give two for each padded axis."
            )
        fill = self._single(0 if value is None else value)
        whole = fill._constant is not None and fill._constant % 1 == 0
        if category(fill._dtype) > category(arg._dtype) and not whole:
            raise self._error(
                f"a tensor of {arg.dtype()} cannot hold a pad value of {fill.dtype()}. "
                "Cast one of them."
            )
        node = arg._node
        for pair, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
            node = self._builder.pad(node, -1 - pair, before, after, fill._node)
        return self._tensor(node)

    @recorded
    def cat(self, tensors: Sequence[Val], dim: int = 0, manual_padding: bool = False) -> Tensor:
        """Joins tensors of one type along `dim`.

        With `manual_padding`, each has been padded with zeros to the result's shape already.
        """
        self._list(tensors, "Tensors")
        vals = [self._val(tensor) for tensor in tensors]
        if len({val._dtype for val in vals}) != 1:
            found = ", ".join(val.dtype().name for val in vals) or "none"
            raise self._error(f"needs one or more tensors of one type, but has {found}. Cast them.")
        dim = self._dim(dim, vals[0].ndim)
        if manual_padding:
            return self._tensor(self._node(sum(vals[1:], start=vals[0]), vals[0]._dtype))
        return self._tensor(self._builder.concat([val._node for val in vals], dim))
