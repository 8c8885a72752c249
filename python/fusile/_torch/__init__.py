"""The `torch.compile` backend.

`aot` has PyTorch trace a model into ATen graphs. `split` cuts each graph into regions, usually just
one, and the Python around them (`host`). `region` turns a region into one Program, by the
functions in `lowering` and, for other ops, by calls back into PyTorch (`library`).
"""

from fusile._torch.aot import backend

__all__ = ["backend"]
