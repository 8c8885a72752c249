"""Matrix products and Einsum."""

from collections import Counter
from collections.abc import Sequence

from fusile._core import Builder, Cond, DType, Error, Op, Size
from fusile._core import axis as position
from fusile._onnx.context import Context
from fusile._onnx.ops.registry import op
from fusile._onnx.ops.shapes import count
from fusile._onnx.tensor import Tensor


def product(c: Context, a: Tensor, b: Tensor) -> Tensor:
    """As `numpy.matmul`, but the result has the accumulator's type."""
    if a.rank == 1:
        return product(c, a.unsqueeze(0), b).select(-1 if b.rank == 1 else -2, 0)
    if b.rank == 1:
        return product(c, a, b.unsqueeze(1)).select(-1, 0)
    a, b = c.aligned([a, b], skipped=2)
    if not a.is_float and a.dtype.bytes > 1:
        c.b.require(Cond.equal(a.shape[-1], b.shape[-2]), "the inner extents differ.")
        return (a.unsqueeze(-1) * b.unsqueeze(-3)).reduce(Op.Add, [-2])
    if a.rank > 2 and b.rank == 2:  # The batch shares one matrix, so merge it into the rows.
        rows = a.reshape([count(a.shape[:-1]), a.shape[-1]])
        return rows.apply(Builder.matmul, b).reshape([*a.shape[:-1], b.shape[1]])
    return a.apply(Builder.matmul, b)


@op("MatMul")
def matmul(c: Context, a: Tensor, b: Tensor) -> Tensor:
    return product(c, a, b).to(a.dtype)


@op("Gemm")
def gemm(
    c: Context,
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    left = a.swap_last_axes() if transA and a.rank > 1 else a
    sums = _scaled(product(c, left, b.swap_last_axes() if transB else b), alpha)
    if bias is not None and beta != 0:
        term = _scaled(bias.wide(), beta)
        dtype = sums.dtype if sums.is_float else term.dtype
        sums = sums.to(dtype) + term.to(dtype)
    return sums.to(a.dtype)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    return (x if x.is_float or factor % 1 == 0 else x.to(DType.F64)) * factor


@op("Einsum")
def einsum(c: Context, *operands: Tensor, equation: str) -> Tensor:
    """Lowers to sums of products, two operands at a time. Fusion then finds the contractions."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = [_labels(term, x.rank) for term, x in zip(left.split(","), operands, strict=True)]
    seen = Counter(label for term in terms for label in term)
    dots = sorted((label for label in seen if not label.isalpha()), key=int)
    if arrow:
        kept = _labels(right, len(right.replace("...", "")) + len(dots) * ("..." in right))
    else:
        kept = dots + sorted(label for label in seen if label.isalpha() and seen[label] == 1)
    labels = kept + [label for label in seen if label not in kept]

    result = None
    for i, (term, x) in enumerate(zip(terms, operands, strict=True)):
        factor = _spread(c, x.wide(), term, labels)
        result = factor if result is None else result * factor
        needed = {*kept, *(label for later in terms[i + 1 :] for label in later)}
        done = [dim for dim, label in enumerate(labels) if label not in needed]
        result = result.reduce(Op.Add, [dim for dim in done if result.shape[dim] != 1], True)
    assert result is not None
    return result.apply(Builder.squeeze, range(len(kept), len(labels))).to(operands[0].dtype)


def _labels(term: str, rank: int) -> list[str]:
    """The axes under an ellipsis are numbered from its end."""
    before, dots, after = term.partition("...")
    hidden = rank - len(before) - len(after)
    if hidden < 0 or (hidden and not dots) or not all(map(str.isalpha, before + after)):
        raise Error(f"the term {term!r} does not fit rank {rank}")
    return [*before, *map(str, range(-hidden, 0)), *after]


def _spread(c: Context, x: Tensor, term: Sequence[str], labels: Sequence[str]) -> Tensor:
    """Gives `x` an axis for every label. A repeated label takes a diagonal."""
    extents: dict[str, Size] = {}
    for label, extent in zip(term, x.shape, strict=True):
        first = extents.setdefault(label, extent)
        c.b.require(Cond.equal(first, extent), "a diagonal meets {} and {}.", [first, extent])
    shape = [extents.get(label, 1) for label in labels]
    return x.apply(Builder.view, shape, [position(labels.index(label)) for label in term])
