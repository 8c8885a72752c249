"""The instruction sets and GPU architectures that a file is to hold code for."""

from collections.abc import Iterable

from fusile import _core
from fusile._core import Error

Names = str | int | Iterable[str | int] | None


def choose(cpu: Names, cuda: Names) -> dict[str, list[str]]:
    """The targets' names, by kind of device. A kind with no targets is left out."""
    cpus = _core.default_cpu_targets() if cpu is None else _listed(cpu)
    gpus = [f"sm_{name}" if name[:1].isdigit() else name for name in _listed(cuda)]
    _check("CPU instruction set", cpus, _core.cpu_targets())
    _check("CUDA architecture", gpus, _core.cuda_targets())
    if not cpus and not gpus:
        raise Error("the file would hold no code. Name a target in `cpu` or in `cuda`.")
    chosen = {"cpu": cpus, "cuda": gpus}
    return {device: list(dict.fromkeys(names)) for device, names in chosen.items() if names}


def _listed(names: Names) -> list[str]:
    if names is None:
        return []
    is_list = isinstance(names, Iterable) and not isinstance(names, str)
    return [str(name) for name in names] if is_list else [str(names)]  # type: ignore[union-attr]


def _check(kind: str, names: list[str], known: list[str]) -> None:
    for name in names:
        if name not in known:
            raise Error(f"there is no {kind} {name!r}. Give one of {', '.join(known)}.")
