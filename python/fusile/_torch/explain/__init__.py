"""`fusile.explain`: `recording` watches a call, `report` gathers it, `summary` and `listing` put it
in words, and `drawing` draws it."""

from fusile._torch.explain.recording import record, take_mode
from fusile._torch.explain.report import Explanation

__all__ = ["Explanation", "record", "take_mode"]
