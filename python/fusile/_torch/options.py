"""What `torch.compile(..., options={...})` may say."""

from collections.abc import Mapping
from dataclasses import dataclass

from fusile._core import Error

_CHOICES: dict[str, tuple[object, ...]] = {
    "fallback": (True, False),
    "matmul": ("auto", "fusile", "torch"),
}


@dataclass(frozen=True)
class Options:
    fallback: bool = True
    matmul: str = "auto"

    @staticmethod
    def parse(given: Mapping[str, object] | None) -> "Options":
        given = given or {}
        for name, value in given.items():
            if name not in _CHOICES:
                raise Error(f"Fusile has no option {name!r}. Its options are {list(_CHOICES)}.")
            if value not in _CHOICES[name]:
                raise Error(f"option {name!r} is {value!r}. Give one of {list(_CHOICES[name])}.")
        return Options(bool(given.get("fallback", True)), str(given.get("matmul", "auto")))

    def allow_fallback(self, op: str, reason: str) -> None:
        if not self.fallback:
            raise Error(
                f"{op} would run in PyTorch, because {reason}. "
                'Remove options={"fallback": False} to allow that.'
            )
