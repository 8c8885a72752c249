"""The parts of nvFuser's API that Fusile does not have yet, and the error that says so."""

from typing import Any, NoReturn

BLOCK_SCALING = "Float4 and block-scaled types and products are"
SCHEDULING = "Manual scheduling is"
MULTI_DEVICE = "Multi-device execution is"

_REMEDIES = {
    BLOCK_SCALING: "Run that step in PyTorch, between definitions.",
    SCHEDULING: "Remove the schedule: Fusile schedules every definition itself.",
    MULTI_DEVICE: "Run a definition on each device's own tensors, with torch.distributed between.",
}


def refuse(name: str, feature: str) -> NoReturn:
    raise NotImplementedError(f"{name}: {feature} not supported yet. {_REMEDIES[feature]}")


class Later:
    """Stands for a missing function, class or module: it can be imported, but not used."""

    def __init__(self, name: str, feature: str) -> None:
        self._name = name
        self._feature = feature

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        refuse(self._name, self._feature)

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # a probe by `inspect`, `copy` or the like
            raise AttributeError(attribute)
        refuse(f"{self._name}.{attribute}", self._feature)


multidevice = Later("multidevice", MULTI_DEVICE)
execute_with_dtensors = Later("execute_with_dtensors", MULTI_DEVICE)
DeviceMesh = Later("DeviceMesh", MULTI_DEVICE)
ParallelType = Later("ParallelType", SCHEDULING)
MemoryType = Later("MemoryType", SCHEDULING)
SchedulerType = Later("SchedulerType", SCHEDULING)
