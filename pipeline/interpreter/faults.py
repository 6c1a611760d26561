"""The two ways in which an evaluation ends without a result."""

from typing import Any, Literal

from tracer.errors import TracerError

HazardKind = Literal["race", "out_of_bounds", "uninitialised", "barrier", "misaligned", "undefined"]
FaultKind = HazardKind | Literal["division_by_zero", "assertion"]

_ADVICE: dict[FaultKind, str] = {
    "out_of_bounds": "check the index, the loop bounds and the size of the buffer",
    "uninitialised": "check that it is written first, on every path that leads here",
    "division_by_zero": "check the inputs, or guard the division with if_then_else",
    "undefined": "check the inputs, or compute in a wider type",
    "assertion": "check the arguments of the call",
    "race": "put a barrier between the two, or use an atomic operation",
    "barrier": "move it out of the branch",
    "misaligned": "use a narrower vector, or pad the buffer",
}


class Fault(TracerError):
    """The program did something that has no defined result. `event` continues a sentence about `function`.

    `place` is the file and line of the statement, if the IR has them.
    """

    place = ""

    def __init__(
        self,
        kind: FaultKind,
        function: str,
        event: str,
        buffer: str | None = None,
        index: tuple[int, ...] | None = None,
    ) -> None:
        super().__init__(f"{function} {event}; {_ADVICE[kind]}.")
        self.kind, self.function, self.event, self.buffer, self.index = kind, function, event, buffer, index

    def __reduce__(self) -> tuple[Any, ...]:
        return Fault, (self.kind, self.function, self.event, self.buffer, self.index), {"place": self.place}

    def locate(self, place: tuple[str, int] | None) -> None:
        """The innermost statement that has a place counts."""
        if place and not self.place:
            self.place = "{}:{}".format(*place)


class Unsupported(TracerError):
    """The interpreter cannot evaluate `construct`, which says nothing about whether the program is right."""

    def __init__(self, construct: str, function: str | None = None) -> None:
        super().__init__(construct)
        self.construct, self.function = construct, function

    def __str__(self) -> str:
        place = f" in {self.function}" if self.function else ""
        return f"the interpreter cannot evaluate {self.construct}{place}; use a compiled back end for this program."
