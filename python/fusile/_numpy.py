"""NumPy's types, including those that ml_dtypes adds."""

from typing import Any

import numpy as np


def numpy_type(name: str) -> np.dtype[Any]:
    if name.startswith(("bfloat", "float8")):
        # Importing it takes longer than compiling a kernel, so it waits until it is needed.
        import ml_dtypes  # noqa: F401  (teaches NumPy these names)
    return np.dtype(name)
