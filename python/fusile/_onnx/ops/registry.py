"""The table of ops. An op is a function of the context and its inputs, with attributes by name."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from fusile._core import Error
from fusile._onnx.context import Context
from fusile._onnx.tensor import Tensor

Function = Callable[..., Tensor | Sequence[Tensor]]
F = TypeVar("F", bound=Function)


class Entry:
    def __init__(self, function: Function) -> None:
        self._function = function
        self.group = getattr(function, "func", function).__module__.rpartition(".")[2]

    def __call__(
        self, c: Context, inputs: Sequence[Tensor | None], attributes: Mapping[str, Any]
    ) -> Sequence[Tensor]:
        try:
            outputs = self._function(c, *inputs, **attributes)
        except TypeError:
            self._check_signature(c, *inputs, **attributes)
            raise
        return [outputs] if isinstance(outputs, Tensor) else outputs

    def _check_signature(self, /, *inputs: object, **attributes: object) -> None:
        try:
            inspect.signature(self._function).bind(*inputs, **attributes)
        except TypeError as error:
            raise Error(f"its inputs or attributes are not supported: {error}") from None


TABLE: dict[tuple[str, str], Entry] = {}


def op(*names: str, domain: str = "") -> Callable[[F], F]:
    def register(function: F) -> F:
        TABLE.update({(domain, name): Entry(function) for name in names})
        return function

    return register


def choice(setting: str, options: Mapping[str, Any]) -> Any:
    if setting not in options:
        raise Error(f"the setting {setting!r} is not supported, only {', '.join(options)}")
    return options[setting]
