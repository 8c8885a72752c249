"""Identifies this build of Fusile, for cache entries that other builds cannot read."""

import functools
import hashlib

from fusile import _core


@functools.cache
def digest() -> str:
    """Differs between any two builds of the compiler, whatever their version numbers."""
    with open(_core.__file__, "rb") as library:
        return hashlib.file_digest(library, "sha256").hexdigest()


def keep_plans() -> None:
    """From now on, the plans of large graphs go into the kernel cache."""
    _core.cache_plans(digest())
