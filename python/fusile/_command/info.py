"""`fusile info` and `fusile clear-cache`."""

import itertools
import textwrap
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

from fusile import _core


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--prefix",
        action="store_true",
        help="print only the folder that holds the C runtime, in include/ and lib/",
    )


def show(options: Namespace) -> None:
    """Show what Fusile found on this machine."""
    if options.prefix:
        print(Path(_core.__file__).resolve().parent)
        return
    for title, text in [*_devices(), ("export", _targets()), ("cache", _cache())]:
        _print_section(title, text)


def clear_cache(options: Namespace) -> None:
    """Empty the cache of compiled kernels."""
    _core.clear_cache()
    _print_section("cache", _cache())


def _print_section(title: str, text: str) -> None:
    print(f"{title}\n{textwrap.indent(text, '  ')}")


def _devices() -> Iterator[tuple[str, str]]:
    yield "cpu", _core.describe_cpu()
    for ordinal in itertools.count():
        try:
            yield f"cuda:{ordinal}", _core.describe_gpu(ordinal)
        except _core.Error as error:
            if ordinal == 0:
                yield "cuda", f"none: {error}"
            return


def _targets() -> str:
    usual = " ".join(_core.default_cpu_targets())
    return (
        f"--cpu {' '.join(_core.cpu_targets())} (by default {usual})\n"
        f"--cuda {' '.join(_core.cuda_targets())}"
    )


def _cache() -> str:
    usage = _core.cache_usage()
    return (
        f"{usage.folder or 'none: set FUSILE_CACHE_DIR'}\n"
        f"{usage.entries} kernels, {usage.bytes / 2**20:.1f} of {usage.limit_bytes >> 20} MiB"
    )
