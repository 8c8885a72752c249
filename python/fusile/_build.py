"""Tells this build of Fusile from others, for the caches whose entries only it can read."""

import functools
import hashlib
from pathlib import Path

from fusile import _core


@functools.cache
def digest() -> str:
    """Differs between any two builds, whatever their version numbers."""
    files = [*sorted(Path(__file__).with_name("_torch").rglob("*.py")), Path(_core.__file__)]
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def keep_plans() -> None:
    """From now on, the plans of large graphs go into the kernel cache."""
    _core.cache_plans(digest())
