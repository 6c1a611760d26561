"""The user's model, with each part's kernels, time, NaNs and error against another run."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from tracer.compare.results import Comparison, ValueDifference
from tracer.query.model_tree import ModelPart, Path, model_tree, path_of
from tracer.render.nonfinite import unchecked_notes
from tracer.store.format.records import MEASURED
from tracer.store.read.reader import RunReader
from tracer.store.read.tensor_search import first_made, first_nonfinite_tensors
from tracer.store.read.tensors import Tensor
from tracer.text.model_nodes import node_text
from tracer.text.words import element, printable
from tracer.viewer.comparing import compared, tolerance_of
from tracer.viewer.links import link, node_id
from tracer.viewer.request import ApiRequest
from tracer.viewer.verdicts import accused_nodes
from tracer.viewer.wording import in_page_words

_MOST_KERNELS = 12


def described(request: ApiRequest) -> dict[str, Any]:
    """Its `parts`, each before those inside it. `focus` is the id of the one most worth a look."""
    reader = request.reader()
    result = compared(request, only="values")[1] if request.optional("with", str) else None
    model = _Model(reader, result)
    if result:
        model.add_times_of(request.reader("with"))
    return {
        "parts": list(model.rows(model.root, 0)),
        "seconds": model.root.seconds,
        "focus": model.focus and node_id(model.focus.path),
        "notes": [printable(in_page_words(note)) for note in model.notes()],
        "tolerance": result and tolerance_of(request),
    }


class _Model:
    def __init__(self, reader: RunReader, result: Comparison | None) -> None:
        self._reader, self._result = reader, result
        self._facts: defaultdict[Path, dict[str, Any]] = defaultdict(dict)
        accused, nonfinite = accused_nodes(reader), first_nonfinite_tensors(reader)
        self._unchecked = list(unchecked_notes(reader, nonfinite))
        # What a whole function returns may have gone wrong anywhere inside it, so it counts for no node.
        tensors = [each for each in nonfinite.tensors if each.role == "input" or each.call_nodes or not each.nodes]
        values = result.tensors if result else []
        values = [each for each in values if each.role != "output" or each.caller or not each.nodes]
        groups = [list(accused), *(each.nodes for each in tensors), *(each.nodes for each in values)]
        self.root = model_tree(reader, [node for nodes in groups for node in nodes])
        self._untied = self.root.kernels_without_nodes()
        self._has_timed_calls = any(reader.calls_with(MEASURED))
        for node, who in accused.items():
            self._note(self.root.around([node]), accused=who)
        made = first_made([each for each in tensors if self._parts_of(each)])
        parting = next((each for each in values if self._parts_of(each) and not each.is_tolerated), None)
        self._add_nonfinite(tensors, made)
        self._add_differences(values, parting)
        leads = [list(self.root.around(accused)), *(self._parts_of(each) for each in (parting, made) if each)]
        self.focus = next((parts[-1] for parts in leads if parts), None)

    def add_times_of(self, other: RunReader) -> None:
        others = dict(_without_lines(model_tree(other)))
        for key, part in _without_lines(self.root):
            if key in others:
                self._facts[part.path]["other_seconds"] = others[key].seconds if others[key].calls else None

    def rows(self, parent: ModelPart, depth: int) -> Iterator[dict[str, Any]]:
        for first in parent.children.values():
            part = first
            while not part.node and len(inner := list(part.children.values())) == 1 and inner[0].children:
                part = inner[0]  # A module that holds only another shares its row.
            yield self._row(part, _dotted(part.path[len(first.path) - 1 :]), depth)
            yield from self.rows(part, depth + 1)

    def notes(self) -> Iterator[str]:
        """What the figures do not cover."""
        reader = self._reader
        if not any(part.node for part in self.root.walk()):
            yield "the model's names are unknown, so these are its kernels"
        if self.root.calls and reader.info.setting("log_level") < 2:
            yield "NaNs and errors inside a function are not checked; record with `--log-level=2` to see them"
        yield from self._unchecked
        if self._has_timed_calls:
            yield "what the kernels computed under `time_evaluator` is not checked"
        if any(part.node and self._untied & part.kernels.keys() for part in self.root.walk()):
            yield "some calls, such as those of a saved function, are tied to no node, and count only for their kernel"
        if any(each.is_launch for each in reader.call_totals()):
            yield "calls on a device have no time here, since only their launch was timed"
        yield from (f"not compared: {text}" for text in (self._result.not_compared if self._result else []))

    def _row(self, part: ModelPart, name: str, depth: int) -> dict[str, Any]:
        calls, result = sorted(part.calls, key=lambda each: -each.seconds), self._result
        has_all_calls = not (self._has_timed_calls or (part.has_nodes and self._untied & part.kernels.keys()))
        has_tensors = bool(calls) and has_all_calls and self._reader.info.setting("log_level") >= 2
        inside = len(part.path)
        return {
            "id": node_id(part.path),
            "name": printable(name),
            "depth": depth,
            "about": printable(node_text(part.node) if part.node else _dotted(part.path)),
            "op": part.node and part.node.op and printable(part.node.op),
            "kernels": list(map(printable, part.kernels)),
            "seconds": part.seconds if calls else None,
            "is_shared": any(path_of(node)[:inside] != part.path for each in calls for node in each.nodes),
            "calls": [
                {"id": each.first, "kernel": printable(each.kernel), "count": each.number, "seconds": each.seconds}
                for each in calls[:_MOST_KERNELS]
            ],
            "more_calls": max(len(calls) - _MOST_KERNELS, 0),
            "is_checked": has_tensors and not self._unchecked,
            "is_compared": has_tensors and result is not None and not result.not_compared,
            **self._facts[part.path],
        }

    def _parts_of(self, value: Tensor | ValueDifference) -> list[ModelPart]:
        if value.nodes:
            return list(self.root.around(value.nodes))
        return self.root.around_kernel(value.kernel) if value.role in ("output", "store") else []

    def _note(self, parts: Iterable[ModelPart], **facts: object) -> None:
        """What a part has already stays."""
        for part in parts:
            self._facts[part.path] = facts | self._facts[part.path]

    def _add_nonfinite(self, tensors: list[Tensor], first: Tensor | None) -> None:
        for tensor in sorted(tensors, key=lambda each: (each is not first, not each.nan, not each.makes_nonfinite)):
            kind = "NaN" if tensor.nan else "inf"
            to = link(f"Its {kind}", "values", tensor=tensor.key)
            self._note(self._parts_of(tensor), nonfinite={"kind": kind, "is_made": tensor.makes_nonfinite, "link": to})

    def _add_differences(self, values: list[ValueDifference], first: ValueDifference | None) -> None:
        if first:
            self._note(self._parts_of(first), parts_here=True)
        for value in sorted(values, key=_severity, reverse=True):
            figures = {"error": value.greatest_error, "nonfinite": value.nonfinite, "is_tolerated": value.is_tolerated}
            against, tensor = value.tensors or (None, None)
            label = f"Its greatest error, in {element(value.buffer, value.worst and value.worst.at)}"
            at = value.worst and ",".join(map(str, value.worst.at))
            to = tensor and link(label, "values", tensor=tensor, against=against, at=at, cell=bool(at))
            self._note(self._parts_of(value), difference=figures | {"link": to})


def _dotted(path: Path) -> str:
    return ".".join(name.text for name in path)


def _without_lines(root: ModelPart) -> Iterator[tuple[Hashable, ModelPart]]:
    """Each part with a key that stays when the model's source moves in its file."""
    turns: Counter[Hashable] = Counter()
    for part in root.walk():
        key = tuple((name.text, name.op) for name in part.path)
        turns[key] += 1
        yield (key, turns[key]), part


def _severity(value: ValueDifference) -> tuple[bool, bool, float]:
    return not value.is_tolerated, value.nonfinite > 0, value.greatest_error or 0.0
