"""ONNX's ops, in terms of the builder's."""

from fusile._onnx.ops import (  # noqa: F401  (They fill the table.)
    elementwise,
    indexing,
    microsoft,
    norms,
    products,
    quantised,
    recurrent,
    reductions,
    resampling,
    shapes,
    signals,
    windows,
)
from fusile._onnx.ops.registry import TABLE

__all__ = ["ARITHMETIC", "BY_DEFINITION", "MALFORMED", "OF_SHAPE", "TABLE", "is_supported"]

# These ops are lowered from their ONNX function bodies.
BY_DEFINITION = frozenset(
    """
    AffineGrid Attention BlackmanWindow CausalConvWithState CenterCropPad GeGLU HammingWindow
    HannWindow MeanVarianceNormalization NegativeLogLikelihoodLoss RotaryEmbedding Shrink
    SoftmaxCrossEntropyLoss Softsign SwiGLU Swish ThresholdedRelu
    """.split()  # noqa: SIM905
)
ARITHMETIC = frozenset(
    name
    for (_, name), entry in TABLE.items()
    if entry.group in ("elementwise", "reductions")
    and "Cast" not in name
    # A value must equal its own rounded copy, such as its pooled maximum.
    and not name.startswith(("Equal", "Less", "Greater", "IsInf"))
)
# These read no element of their inputs.
OF_SHAPE = frozenset(["Shape", "Size", "EyeLike"])
# What a lowering raises for a node that breaks the ONNX specification. Fusile's own Error is a
# ValueError.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError)


def is_supported(domain: str, name: str) -> bool:
    return (domain, name) in TABLE or (not domain and (name in BY_DEFINITION or name == "If"))
