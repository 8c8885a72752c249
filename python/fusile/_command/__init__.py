"""The `fusile` command. It exits with 0, with 1 after an error, and with 2 for wrong usage."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence

from fusile import _core
from fusile._command import bench, export, info, inspect
from fusile._command.text import printable


def _parser() -> argparse.ArgumentParser:
    about = "Exports, inspects and times models. With no command, shows `info`."
    parser = argparse.ArgumentParser("fusile", description=about)
    parser.add_argument("--version", action="version", version=f"fusile {_core.VERSION}")
    parser.set_defaults(run=info.show, prefix=False)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, run, add_arguments in (
        ("export", export.run, export.add_arguments),
        ("inspect", inspect.run, inspect.add_arguments),
        ("bench", bench.run, bench.add_arguments),
        ("info", info.show, info.add_arguments),
        ("clear-cache", info.clear_cache, None),
    ):
        command = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
        command.set_defaults(run=run)
        if add_arguments:
            add_arguments(command)
    return parser


def main(words: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(words)
    try:
        options.run(options)
        sys.stdout.flush()
    except _core.InternalError:
        raise
    except BrokenPipeError:  # The reader has closed the pipe, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (_core.Error, OSError, MemoryError, ModuleNotFoundError) as error:
        lines = (str(error) or "out of memory").split("\n")
        print("fusile: " + "\n".join(map(printable, lines)), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
