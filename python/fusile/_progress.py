"""Reports of long work, on stderr."""

import math
import sys
import time

_SECONDS_BETWEEN_LINES = 2.0


class Lines:
    """Prints the first line passed to `show`, and after that at most one every few seconds."""

    def __init__(self, *, is_on: bool = True) -> None:
        self._shown = -math.inf if is_on else math.inf

    def show(self, line: str) -> None:
        if time.monotonic() - self._shown >= _SECONDS_BETWEEN_LINES:
            self._shown = time.monotonic()
            print(line, file=sys.stderr)


def on_a_terminal() -> Lines:
    return Lines(is_on=sys.stderr is not None and sys.stderr.isatty())
