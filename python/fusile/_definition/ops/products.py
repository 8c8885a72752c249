"""Matrix products."""

import itertools
from typing import Any

from fusile._core import Error, Op, Size, Value
from fusile._definition import later
from fusile._definition.datatype import is_integer
from fusile._definition.ops.library import Library
from fusile._definition.recording import recorded
from fusile._definition.values import Tensor, Val


def _grouped_product(torch: Any, mat1: Any, mat2: Any, offsets: Any) -> list[Any]:
    ends = offsets.tolist()
    length = mat2.shape[1] if mat1.ndim == 3 else mat1.shape[0 if mat2.ndim == 3 else 1]
    if any(a > b for a, b in itertools.pairwise([0, *ends, length])):
        raise Error(f"grouped_mm: the offsets {ends} must rise from 0 to at most {length}.")
    groups = [slice(start, end) for start, end in itertools.pairwise([0, *ends])]
    stacked = [len(groups)] if mat1.ndim == mat2.ndim else []
    result = mat1.new_zeros([*stacked, mat1.shape[-2], mat2.shape[-1]])
    for number, group in enumerate(groups):
        if stacked:
            result[number] = mat1[:, group] @ mat2[group]
        elif mat2.ndim == 3:
            result[group] = mat1[group] @ mat2[number]
        else:
            result[:, group] = mat1[number] @ mat2[:, group]
    return [result]


class Products(Library):
    def _product(self, a: Value, b: Value) -> Value:
        """As NumPy's `matmul`, but the result has the accumulator's type."""
        builder = self._builder
        ranks = builder.rank(a), builder.rank(b)
        if 0 in ranks:
            raise self._error(f"the operands have ranks {ranks}. Use `mul` for one with no axes.")
        added = [dim for dim, rank in zip((-2, -1), ranks, strict=True) if rank == 1]
        a = builder.unsqueeze(a, 0) if -2 in added else a
        b = builder.unsqueeze(b, 1) if -1 in added else b
        return builder.squeeze(builder.matmul(a, b), added)

    @recorded
    def matmul(self, arg1: Val, arg2: Val) -> Tensor:
        """As `torch.matmul`, of floats of one type."""
        dtype = self._one_type(arg1, arg2)
        product = self._product(self._node(arg1), self._node(arg2))
        return self._tensor(self._builder.cast(product, dtype))

    @recorded
    def linear(self, arg1: Val, arg2: Val, bias: Val | None = None) -> Tensor:
        """`arg1 @ arg2.T + bias`, rounded once to the operands' type.

        As in PyTorch, the bias may broadcast to the product's shape, but never the other way.
        """
        builder = self._builder
        dtype = self._one_type(arg1, arg2, *([] if bias is None else [bias]))
        weight = self._node(arg2)
        if builder.rank(weight) > 2:
            raise self._error(f"the weight has {arg2.ndim} axes. Use `matmul` for a batch of them.")
        weight = builder.permute(weight, range(builder.rank(weight))[::-1])
        result: Val = self._tensor(self._product(self._node(arg1), weight))
        if bias is not None:
            bias = self._bias(self._val(bias), result._shape)
            result = self._map(Op.Add, result._dtype, result, bias)
        return self._tensor(self._node(result, dtype))

    def _bias(self, bias: Val, shape: list[Size]) -> Tensor:
        if bias.ndim > len(shape):
            raise self._error(f"the bias has {bias.ndim} axes, but the product only {len(shape)}.")
        node = bias._node
        for dim in range(-bias.ndim, 0):
            node = self._stretch(node, dim, shape[dim])
            if (length := self._builder.shape(node)[dim]).constant != 1:
                self._require_equal(shape[dim], length, "lengths of the product and the bias")
        return self._tensor(node)

    @recorded
    def grouped_mm(
        self, /, mat1: Val, mat2: Val, offsets: Val, *scales: object, **scaling: object
    ) -> Tensor:
        """A product for each group, run in PyTorch. `offsets` holds where each group ends.

        `[m, k]` by `[groups, k, n]` splits `m`, and `[groups, m, k]` by `[k, n]` splits `n`; both
        give `[m, n]`. `[m, k]` by `[k, n]` splits `k`, and gives `[groups, m, n]`.
        """
        if scales or scaling:
            later.refuse("grouped_mm with scales", later.BLOCK_SCALING)
        dtype, offsets = self._one_type(mat1, mat2), self._val(offsets)
        if (mat1.ndim, mat2.ndim, offsets.ndim) not in [(2, 3, 1), (3, 2, 1), (2, 2, 1)]:
            raise self._error(
                f"the ranks are {mat1.ndim}, {mat2.ndim} and {offsets.ndim}. One matrix must be "
                "2-d, the other 2-d or 3-d, and the offsets 1-d."
            )
        if not is_integer(offsets._dtype):
            raise self._error(f"the offsets must be integers, not {offsets.dtype()}. Cast them.")
        a, b, (groups,) = mat1._shape, mat2._shape, offsets._shape
        self._require_equal(a[-1], b[-2], "inner extents")
        for stack in [*a[:-2], *b[:-2]]:
            self._require_equal(stack, groups, "numbers of matrices and of offsets")
        shape = [*([groups] if len(a) == len(b) else []), a[-2], b[-1]]
        arguments = {"mat1": mat1, "mat2": mat2, "offsets": offsets}
        return self._in_pytorch(_grouped_product, [(dtype, shape)], **arguments)[0]
