"""nvFuser's decorator for functions that make definitions."""

import functools
from collections.abc import Callable
from typing import ParamSpec

from fusile._definition.cache import LRUCache
from fusile._definition.definition import FusionDefinition

_Parameters = ParamSpec("_Parameters")


class LruFusionCache(LRUCache):
    """Decorates a function that makes a FusionDefinition, and counts what it makes."""

    def __call__(
        self, define: Callable[_Parameters, FusionDefinition]
    ) -> Callable[_Parameters, FusionDefinition]:
        @functools.wraps(define)
        def cached(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> FusionDefinition:
            fd = define(*args, **kwargs)
            fd.fec = self.cache_compile(fd.fusion)
            return fd

        vars(cached).update(stats=self.stats, num_fusions=self.num_fusions)
        return cached
