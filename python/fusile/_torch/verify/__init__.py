"""`options={"verify": True}`: the first call of each plan is compared with PyTorch."""

from fusile._torch.verify.calls import verified

__all__ = ["verified"]
