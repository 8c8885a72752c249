"""Questions about sizes whose answers shape the graph, such as whether an extent broadcasts."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from fusile import _core
from fusile._core import Builder, Cond, Size

Arguments = list[list[int]]  # as `evaluate_sizes` takes them


class NeedsCall(Exception):
    """The graph cannot be finished without the sizes or values of an actual call."""


class Guard(NamedTuple):
    size: Size
    question: Literal["zero", "positive"]
    answer: bool

    def holds_at(self, value: int) -> bool:
        return (value == 0 if self.question == "zero" else value > 0) == self.answer


class Guards:
    """Answers questions from the sizes of `call`. Without a call, gives each question's default."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._answers: dict[Guard, None] = {}
        self.call: Arguments | None = None

    def are_equal(self, a: Size, b: Size | int) -> bool:
        """The default is True."""
        return self._ask(Guard(a - b, "zero", True))

    def is_positive(self, size: Size) -> bool:
        """The default is True."""
        return self._ask(Guard(size, "positive", True))

    def pin(self, size: Size) -> int:
        """Returns the size's value in the call, and guards the graph on that value."""
        if size.constant is not None:
            return size.constant
        if self.call is None:
            raise NeedsCall("the value of a size that is dynamic")
        value = self._values([size], self.call)[0]
        self.are_equal(size, value)
        return value

    def hold_for(self, call: Arguments) -> bool:
        values = self._values([guard.size for guard in self._answers], call)
        return all(map(Guard.holds_at, self._answers, values))

    def require_usual(self) -> None:
        """Turns the default answers into requirements. This is for a graph that was built without a
        call and will be the only variant."""
        for size, question, _ in self._answers:
            if question == "positive":  # The ops themselves require extents to be equal.
                self._builder.require(Cond.less(0, size), "a size of {} must be positive.", [size])

    def _ask(self, usual: Guard) -> bool:
        if usual.size.constant is not None:
            return usual.holds_at(usual.size.constant)
        if usual in self._answers:
            return True
        answer = self.call is None or usual.holds_at(self._values([usual.size], self.call)[0])
        self._answers[usual._replace(answer=answer)] = None
        return answer

    def _values(self, sizes: Sequence[Size], call: Arguments) -> list[int]:
        return _core.evaluate_sizes(self._builder, call, sizes) if sizes else []
