"""Equal definitions share their plans, so a script may define its fusion anew for every call."""

from __future__ import annotations

import itertools
import json
import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

from fusile._core import Error
from fusile._definition.fusion import Fusion
from fusile._definition.inspection import ExecutorCache
from fusile._definition.recording import Recording

MAX_FUSIONS = 16384  # as in nvFuser


class LRUCache:
    """Holds the `max_fusions` most recently used definitions, keyed by their source."""

    def __init__(self, max_fusions: int = MAX_FUSIONS) -> None:
        self._max_fusions = max_fusions
        self._fusions: OrderedDict[str, Fusion] = OrderedDict()
        self._lock = threading.Lock()
        self._lookups = self._hits = 0

    def _find(self, source: str, make: Callable[[], Fusion]) -> Fusion:
        with self._lock:
            self._lookups += 1
            self._hits += source in self._fusions
            fusion = self._fusions[source] = self._fusions.get(source) or make()
            self._fusions.move_to_end(source)
            while len(self._fusions) > self._max_fusions:
                self._fusions.popitem(last=False)
            return fusion

    def cache_compile(self, fusion: Fusion) -> ExecutorCache:
        """The plans of `fusion`, or of an equal one that came earlier."""
        return ExecutorCache(self._find(fusion._recording.source, lambda: fusion))

    def num_fusions(self) -> int:
        """How many different definitions it holds."""
        return len(self._fusions)

    def stats(self) -> str:
        """Its size and its hits, as a line of text."""
        return f"{len(self._fusions)} fusions; {self._hits} hits in {self._lookups} lookups"


class FusionCache(LRUCache):
    """The definitions of this process, each with its id. `FusionCache.get()` returns it."""

    _instance: ClassVar[FusionCache]

    def __init__(self) -> None:
        super().__init__()
        self._next_ids = itertools.count()
        self._restored_ids: dict[str, int] = {}

    @classmethod
    def get(cls, max_fusions: int | None = None) -> FusionCache:
        """Returns the process's cache. If `max_fusions` is given, it becomes the new size limit."""
        if max_fusions is not None:
            cls._instance._max_fusions = max_fusions
        return cls._instance

    @classmethod
    def reset(cls) -> None:
        """Forgets every definition. Existing definitions keep working, and kernels stay on disk."""
        cache = cls._instance
        with cache._lock:
            cache._fusions.clear()
            cache._restored_ids.clear()
            cache._next_ids = itertools.count()
            cache._lookups = cache._hits = 0

    def _add(self, recording: Recording) -> Fusion:
        def make() -> Fusion:
            restored = self._restored_ids.pop(recording.source, None)
            return Fusion(recording, next(self._next_ids) if restored is None else restored)

        return self._find(recording.source, make)

    def _with_id(self, id: int) -> Fusion:
        with self._lock:
            for fusion in self._fusions.values():
                if fusion._id == id:
                    return fusion
        raise Error(f"no definition in this process has the id {id}. Define it again.")

    def serialize(self, filename: str | os.PathLike[str]) -> None:
        """Saves the definitions' ids. Their kernels are in the disk cache already."""
        with self._lock:
            ids = self._restored_ids | {source: f._id for source, f in self._fusions.items()}
        Path(filename).write_text(json.dumps(ids))

    def deserialize(self, filename: str | os.PathLike[str]) -> None:
        """Resets the cache. A saved definition gets its old id when it is made again."""
        ids = json.loads(Path(filename).read_text())
        self.reset()
        self._restored_ids = ids
        self._next_ids = itertools.count(max(ids.values(), default=-1) + 1)


FusionCache._instance = FusionCache()


def enable_automatic_serialization() -> None:
    """Changes nothing: compiled kernels are always kept on disk, in `FUSILE_CACHE_DIR`."""


def disable_automatic_serialization() -> None:
    """Changes nothing: compiled kernels are always kept on disk, in `FUSILE_CACHE_DIR`."""
