"""Blame's answer, and how it reads in a terminal, a notebook and a bug report."""

import html
import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import msgspec

from tracer.diagnosis.redaction import Redactor
from tracer.store.format.model_nodes import ChosenCalls, ModelNode
from tracer.text.as_json import plain
from tracer.text.lines import Line, Styled, dim, plain_text
from tracer.text.model_nodes import nodes_text
from tracer.text.words import counted, element, listed, path_text, printable, with_tilde

FailureKind = Literal["wrong_result", "exception", "crash", "hang"]
CulpritStage = Literal["importer", "function", "schedule", "pass", "codegen", "runtime"]
CheckKind = Literal["kept_inputs", "kept_module", "seeded", "model", "node", "rerun"]

VERBS = {"wrong_result": "breaks", "exception": "raises on", "crash": "crashes on", "hang": "stalls on"}
_CHECKS = {
    "kept_inputs": "the kept module gives the right result for the kept inputs",
    "kept_module": "the kept module compiles, though no result was checked",
    "seeded": "the kernel, compiled again, shows no fault on seeded arguments",
    "model": "the model, compiled again, gives the right result",
    "node": "the operator alone gives PyTorch's result",
    "rerun": "the program was run again, came to the same calls and steps, and was right",
}
_PROSE = "summary", "error", "details", "change", "not_evaluated", "workaround"
_STATUSES = {"nothing_wrong": 0, "culprit": 1, "unknown": 3}
_COLOURS = {"nothing_wrong": "green", "culprit": "red", "unknown": "yellow"}
_TITLE_WIDTH, _WIDTH = 12, 120


class Drift(msgspec.Struct):
    """A step that changed only the rounding, and the most that it moved an element of the result."""

    step: str
    error: float


class Verdict(msgspec.Struct, rename={"pass_name": "pass"}):
    """The fields are the keys of `tracer blame --json`, with `pass_name` for `pass`."""

    outcome: Literal["nothing_wrong", "culprit", "unknown"]
    summary: str
    failure: FailureKind | None = None
    stage: CulpritStage | None = None
    pass_name: str | None = None
    pass_use: str | None = None
    culprit: str | None = None
    place: str | None = None
    function: str | None = None
    binding: str | None = None
    nodes: list[ModelNode] = []
    exposed_by: str | None = None
    exposure_check: CheckKind | None = None
    output: str | None = None
    index: list[int] | None = None
    expected: Any = None
    actual: Any = None
    wrong_elements: int | None = None
    elements: int | None = None
    ended_in: str | None = None
    error: str | None = None
    details: list[str] = []
    change: list[str] = []
    drift: list[Drift] = []
    range: list[str] = []
    not_evaluated: list[str] = []
    workaround: str | None = None
    workaround_check: CheckKind | None = None
    reruns: int = 0
    reproducer: str | None = None
    run: int | None = None
    calls: ChosenCalls | None = None  # By these, the `nodes` are found in the record. It is no key of the JSON.
    build_run: int | None = None
    python: str | None = None  # The interpreter after `--python`, for the reproducer. It is no key of the JSON.

    @property
    def status(self) -> int:
        """The exit status of `tracer blame`."""
        return _STATUSES[self.outcome]

    def add_unjudged(self, notes: Iterable[str]) -> None:
        """That nothing is wrong is a claim about everything, so it stands only while nothing was left unjudged."""
        self.not_evaluated += notes
        if self.outcome == "nothing_wrong" and self.not_evaluated:
            self.details.append(self.summary.replace("nothing is wrong", "no fault was found"))
            self.outcome, self.summary = "unknown", "could not tell whether the program is right"

    def as_json(self) -> dict[str, Any]:
        return {key: value for key, value in plain(self).items() if key not in ("calls", "python")}

    def redacted(self, redactor: Redactor) -> "Verdict":
        """`place` and `reproducer` stay paths that a program can open."""
        return msgspec.structs.replace(self, **{name: redactor.values(getattr(self, name)) for name in _PROSE})

    def lines(self) -> Iterator[Line]:
        yield [Styled(self.summary, f"bold {_COLOURS[self.outcome]}")]
        for number, (title, texts) in enumerate(self._sections()):
            yield from [[]] * (number == 0)
            is_prose = title not in ("change", "reproducer")
            rows = [row for text in texts for row in (_wrapped(text) if is_prose else [text])]
            for at, row in enumerate(rows):
                style = {"-": "red", "+": "green"}.get(row[:1], "") if title == "change" else ""
                yield [dim(("" if at else title).ljust(_TITLE_WIDTH)), Styled(row, style)]

    def markdown(self) -> str:
        parts = [f"# {_escaped(self.summary)}"]
        for title, texts in self._sections():
            if title == "change":
                code = "\n".join(map(printable, texts))
                fence = "`" * max([3, *(len(each) + 1 for each in re.findall("`+", code))])
                parts.append(f"**Change**\n\n{fence}diff\n{code}\n{fence}")
            elif title not in ("reproducer", "at"):
                parts.append(f"**{title.capitalize()}**: {'. '.join(map(_escaped, texts))}")
        return "\n\n".join(parts) + "\n"

    def __str__(self) -> str:
        return plain_text(self.lines()).removesuffix("\n")

    def __repr__(self) -> str:
        return f"<Verdict: {printable(self.summary)}>"

    def _repr_html_(self) -> str:
        rows = "".join(
            f'<tr><th style="vertical-align: top">{title}</th><td style="text-align: left">'
            f'<pre style="margin: 0; white-space: pre-wrap">{"<br>".join(map(_as_html, texts))}</pre></td></tr>'
            for title, texts in self._sections()
        )
        return f"<p><strong>{_as_html(self.summary)}</strong></p><table>{rows}</table>"

    def _sections(self) -> list[tuple[str, list[str]]]:
        python = with_tilde(path_text(self.python)) if self.python else "python"
        found: dict[str, Any] = {
            "in model": self.nodes and [nodes_text(self.nodes, 2 * (_WIDTH - _TITLE_WIDTH))],
            "result": self.index is not None and [self._wrong_element()],
            "error": self.error and [f"{self.error}, in {self.ended_in}" if self.ended_in else self.error],
            "why": self.details,
            "binding": self.binding and [self.binding],
            "at": self.place and [with_tilde(path_text(self.place))],
            "exposed by": self.exposed_by and [f"{self.exposed_by}; without it, {_passed(self.exposure_check)}"],
            "change": self.change,
            "range": self.range and [listed(self.range, 400)],
            "drift": self.drift and [", ".join(f"{each.step} (up to {each.error:.1e})" for each in self.drift)],
            "not judged": self.not_evaluated,
            "workaround": self.workaround and [f"{self.workaround}; with that, {_passed(self.workaround_check)}"],
            "runs": self._runs(),
            "reproducer": self.reproducer and [f"{python} {with_tilde(path_text(self.reproducer))}"],
        }
        return [(title, texts) for title, texts in found.items() if texts]

    def _runs(self) -> list[str]:
        if self.reruns:
            return [f"blame ran the program again {counted(self.reruns, 'time')}"]
        if {self.workaround_check, self.exposure_check} & {"kept_inputs", "kept_module"}:
            return ["the program ran once, and blame made these checks in its own processes; --rerun tries the program"]
        return []

    def _wrong_element(self) -> str:
        for digits in range(7, 18):  # As many as it takes to tell them apart.
            values = self.actual, self.expected
            actual, expected = (f"{each:.{digits}g}" if isinstance(each, float) else each for each in values)
            if actual != expected:
                break
        share = f"{self.wrong_elements:,} of {self.elements:,} elements wrong"
        return f"{element(self.output or '', self.index)} is {actual}, not {expected} ({share})"


def _passed(check: CheckKind | None) -> str:
    return _CHECKS[check] if check else "the fault does not show"


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(printable(text), _WIDTH - _TITLE_WIDTH, break_long_words=False, break_on_hyphens=False)


def _as_html(text: str) -> str:
    return html.escape(printable(text))


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>&|~$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", printable(text))
