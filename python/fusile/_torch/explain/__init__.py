"""`fusile.explain`: `recording` watches a call, `report` tabulates it and `drawing` draws it."""

from fusile._torch.explain.recording import record
from fusile._torch.explain.report import Explanation

__all__ = ["Explanation", "record"]
