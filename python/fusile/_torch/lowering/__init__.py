"""ATen ops as Builder nodes. Importing a module here registers its lowerings.

A lowering takes a Site and then the op's own arguments, with Tensors and Sizes in place of
PyTorch's. It may return a wider type than the op's: the result is rounded afterwards.
"""

from fusile._torch.lowering import (  # noqa: F401
    activations,
    attention,
    convolutions,
    creation,
    elementwise,
    indexing,
    joins,
    losses,
    norms,
    pooling,
    products,
    random,
    reductions,
    sampling,
    sorting,
    storage,
    views,
)
from fusile._torch.lowering.random import SEED, can_take_seed, draw_seed
from fusile._torch.lowering.registry import (
    LOWERINGS,
    Site,
    Unsupported,
    find_lowering,
    is_lowered_view,
)

__all__ = [
    "LOWERINGS",
    "SEED",
    "Site",
    "Unsupported",
    "can_take_seed",
    "draw_seed",
    "find_lowering",
    "is_lowered_view",
]
