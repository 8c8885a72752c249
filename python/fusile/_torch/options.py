"""What `torch.compile(..., options={...})` may say, and PyTorch's own settings that matter."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch

from fusile._core import Error

# Inductor's modes, which libraries pass to any backend.
_MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
_CHOICES: dict[str, tuple[object, ...]] = {
    "fallback": (True, False),
    "freezing": (True, False),
    "matmul": ("auto", "fusile", "torch"),
    "max_autotune": (True, False),
    "triton.cudagraphs": (True, False),  # Inductor's name
    "verify": (True, False),
}


@dataclass(frozen=True)
class Options:
    fallback: bool = True
    matmul: str = "auto"
    freezing: bool = False
    deterministic: bool = False  # Dynamo traces again when this changes
    autotunes: bool = False
    verifies: bool = False
    replays: bool = False

    @staticmethod
    def parse(given: Mapping[str, object] | None, mode: str | None = None) -> "Options":
        if mode is not None and mode not in _MODES:
            raise Error(f"there is no mode {mode!r}. Give one of {list(_MODES)}.")
        given = given or {}
        for name, value in given.items():
            if name not in _CHOICES:
                raise Error(f"Fusile has no option {name!r}. Its options are {list(_CHOICES)}.")
            if value not in _CHOICES[name]:
                raise Error(f"option {name!r} is {value!r}. Give one of {list(_CHOICES[name])}.")
        return Options(
            bool(given.get("fallback", True)),
            str(given.get("matmul", "auto")),
            bool(given.get("freezing", False)),
            torch.are_deterministic_algorithms_enabled(),
            autotunes=bool(given.get("max_autotune", "max-autotune" in (mode or ""))),
            verifies=bool(given.get("verify", False)),
            replays=bool(
                given.get("triton.cudagraphs", mode in ("reduce-overhead", "max-autotune"))
            ),
        )

    @property
    def may_time_libraries(self) -> bool:
        return self.autotunes and self.fallback and self.matmul == "auto"

    def allow_fallback(self, op: str, reason: str) -> None:
        if not self.fallback:
            raise Error(
                f"{op} would run in PyTorch, because {reason}. "
                'Remove options={"fallback": False} to allow that.'
            )
