"""What a comparison finds. Side `a` is the earlier run, and `b` the later."""

from typing import Any, Literal

import msgspec

from tracer.store.catalog import RunInfo

Side = Literal["a", "b"]


class Change(msgspec.Struct, frozen=True):
    """A setting or a version that differs."""

    name: str
    a: Any
    b: Any


class Excerpt(msgspec.Struct, frozen=True):
    """The first stretch of lines that differs, and the count of all that do."""

    removed: list[str] = []
    added: list[str] = []
    changed_lines: int = 0


class IRDifference(msgspec.Struct, frozen=True):
    """`pass_name` is None if the modules differed on their way into a top-level pass.

    `reference` names the pass in the run `shown_in`, `inside` the passes around it, and `agreeing`
    counts those before it.
    """

    pass_name: str | None
    function: str | None
    reference: str
    shown_in: Side
    agreeing: int
    excerpt: Excerpt
    other_functions: list[str]
    inside: list[str]
    only_in: Side | None = None
    failed_in: Side | None = None


class CodeDifference(msgspec.Struct, frozen=True):
    function: str
    excerpt: Excerpt


class ValueDifference(msgspec.Struct, frozen=True):
    """With no `index`, the tensors could not be compared by element, and `a` and `b` describe them.

    `role` is `input`, `output`, `store` or `field`.
    """

    kernel: str
    buffer: str
    index: tuple[int, ...] | None
    a: Any
    b: Any
    role: str
    differing: int | None = None
    size: int | None = None
    greatest_error: float | None = None
    logged_call: int | None = None  # The call in run `b`, if that run has routine logs.


class LogDifference(msgspec.Struct, frozen=True):
    """A side that lacks the line is None. `differing` counts all the lines that differ."""

    a: str | None
    b: str | None
    differing: int


class Findings(msgspec.Struct):
    """What the parts of a comparison gather on the way."""

    not_compared: list[str] = []
    notes: list[str] = []
    compared: dict[str, int] = {}

    def count(self, noun: str, count: int) -> None:
        self.compared[noun] = self.compared.get(noun, 0) + count


class Comparison(msgspec.Struct, frozen=True):
    """`same` is None when no difference was found but something was not compared, or nothing was.

    `ir`, `code`, `value` and `log` are each the first difference of their kind, or None.
    """

    a: RunInfo
    b: RunInfo
    same: bool | None
    settings: list[Change]
    versions: list[Change]
    outcome: Change | None
    ir: IRDifference | None
    code: CodeDifference | None
    value: ValueDifference | None
    log: LogDifference | None
    not_compared: list[str]
    notes: list[str]
    compared: dict[str, int]

    def as_dict(self) -> dict[str, Any]:
        """What `tracer diff --json` prints."""

        def keys(found: Any, *names: str) -> dict[str, Any] | None:
            return found and {name: getattr(found, name) for name in names}

        return {
            "same": self.same,
            "settings": [keys(each, "name", "a", "b") for each in self.settings],
            "ir": self.ir and {"pass": self.ir.pass_name, "function": self.ir.function},
            "code": keys(self.code, "function"),
            "value": keys(self.value, "kernel", "buffer", "index", "a", "b"),
            "log": keys(self.log, "a", "b"),
            "not_compared": self.not_compared,
            "runs": {"a": self.a.id, "b": self.b.id},
            "versions": [keys(each, "name", "a", "b") for each in self.versions],
            "outcome": keys(self.outcome, "a", "b"),
            "notes": self.notes,
        }
