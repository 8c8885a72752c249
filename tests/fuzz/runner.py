"""Runs cases in a child process, so that a crash or an endless loop is one more kind of failure."""

import multiprocessing
import signal
from collections import Counter
from dataclasses import dataclass

import fusile

CPU_SECONDS_PER_CASE = 60


@dataclass
class Failure:
    kind: str  # the name of the exception or signal
    message: str


def _serve(connection):
    while True:
        try:
            case = connection.recv()
        except EOFError:
            return
        before = Counter(fusile.stats())
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_PER_CASE)
        try:
            counts = case.run()
        except Exception as error:
            connection.send(Failure(type(error).__name__, str(error)))
        else:
            spent = Counter(fusile.stats()) - before
            connection.send(counts + Counter({name: spent[name] for name in ("plans", "compiles")}))


class Runner:
    def __init__(self):
        self._child = None

    def __call__(self, case):
        """Counts of what was checked, or a Failure."""
        if self._child is None:
            context = multiprocessing.get_context("spawn")
            self._connection, theirs = context.Pipe()
            self._child = context.Process(target=_serve, args=(theirs,), daemon=True)
            self._child.start()
            theirs.close()
        self._connection.send(case)
        try:
            return self._connection.recv()
        except EOFError:
            child, self._child = self._child, None
            child.join()
            name = signal.Signals(-child.exitcode).name if child.exitcode < 0 else "exit"
            return Failure(name, "it ran too long" if name == "SIGPROF" else "the process died")
