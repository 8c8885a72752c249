"""`python -m fusile` shows what Fusile found on this machine, and can clear its kernel cache."""

import argparse
import itertools
import textwrap
from collections.abc import Iterator

from fusile import _core


def _devices() -> Iterator[tuple[str, str]]:
    yield "cpu", _core.describe_cpu()
    for ordinal in itertools.count():
        try:
            yield f"cuda:{ordinal}", _core.describe_gpu(ordinal)
        except _core.Error as error:
            if ordinal == 0:
                yield "cuda", f"none: {error}"
            return


def _cache() -> str:
    usage = _core.cache_usage()
    return (
        f"{usage.folder or 'none: set FUSILE_CACHE_DIR'}\n"
        f"{usage.entries} kernels, {usage.bytes / 2**20:.1f} of {usage.limit_bytes >> 20} MiB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fusile", description=__doc__)
    parser.add_argument("command", nargs="?", choices=["info", "clear-cache"], default="info")
    try:
        if parser.parse_args().command == "clear-cache":
            _core.clear_cache()
            sections = [("cache", _cache())]
        else:
            sections = [*_devices(), ("cache", _cache())]
    except _core.Error as error:
        parser.exit(1, f"{error}\n")
    for title, text in sections:
        print(f"{title}\n{textwrap.indent(text, '  ')}")


if __name__ == "__main__":
    main()
