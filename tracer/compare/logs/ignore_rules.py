"""Why two lines that are not equal may yet be no difference."""

import re
from collections import Counter
from collections.abc import Iterator

import msgspec
import numpy as np

from tracer.compare.logs.tree import HOLDS_A_TENSOR, Keys, LogTree
from tracer.compare.logs.volatile_text import (
    TIMING_COLUMN,
    TIMING_HEADER,
    VolatileText,
    without_timings,
    without_volatile_text,
)
from tracer.compare.pair import Pair
from tracer.compare.results import LineChange, ValueDifference
from tracer.compare.values.tensors import tensor_difference
from tracer.store.format.arrays import Array
from tracer.store.read.tensors import tensors_of
from tracer.text.words import counted, counted_with

# Not the digits of a name, a hash or a version. Blanks around it count to it, since columns are padded.
_NUMBER = re.compile(r" *(?<![\w.#])([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(?!\.?\w)(?: +(?=[],)]))?")
_TENSOR = re.compile(r"\b[a-z]\w*(\[[\d, ]*\])#[0-9a-f]{8}\b")

_VOLATILE = "only in times, addresses or temporary paths"
_IGNORED = "only in what diff_ignore_pattern_pcre matches"
_TOLERATED = "only within the tolerance"


class IgnoreRules:
    """Gives lines keys that are equal wherever a rule might apply, then judges the lines that were paired."""

    def __init__(self, pair: Pair, a: LogTree, b: LogTree) -> None:
        self._pair = pair
        self._volatile = VolatileText(pair.a.info.temporary_names | pair.b.info.temporary_names)
        self._has_rules = bool(pair.ignore_pattern or pair.tolerance)
        self.trees = a, b
        self._timings = set(_timings(a).tolist() if pair.masks else ())
        self._counts: Counter[str] = Counter()

    def may_apply_to(self, a: Array, b: Array) -> bool:
        """Whether any of these lines might be ignored."""
        if self._has_rules or not self._pair.masks:
            return self._has_rules
        return any(
            len(np.intersect1d(lines, np.union1d(_timings(tree), _tracebacks(tree))))
            or self._volatile.may_be_in(tree.raw_texts(lines))
            for tree, lines in zip(self.trees, (a, b), strict=True)
        )

    def prepare(self) -> tuple[Keys, Keys]:
        """The keys of the normalised lines. Those that the ignore pattern empties are taken out of `trees`."""
        (a, self._keys_a), (b, self._keys_b) = map(self._with_normalised_keys, self.trees)
        if dropped := sum(int(old.kept.sum() - new.kept.sum()) for old, new in zip(self.trees, (a, b), strict=True)):
            self._pair.note(f"diff_ignore_pattern_pcre matches the whole of {counted(dropped, 'line')}")
        self.trees = a, b
        return self._keys_a, self._keys_b

    def ignores(self, a: int, b: int) -> bool:
        """Whether the difference between two paired lines is to be ignored. If so, it is counted."""
        if (reason := self._reason(a, b)) is None:
            return False
        self._counts[reason] += 1
        if self._pair.focus.everything and self._pair.focus.covers("logs"):
            self._keep_if_masked(a, b, reason)
        return True

    def numbers(self, tree: LogTree, line: int) -> list[float]:
        return list(map(float, _NUMBER.findall(self._masked(tree.text(line)) or "")))

    def report(self) -> None:
        for reason, count in self._counts.items():
            self._pair.note(f"{counted_with(count, 'line', 'differs', 'differ')} {reason}")

    def logged_tensor_differences(self, a: int, b: int) -> Iterator[ValueDifference]:
        rows = [
            (tree.run, tree.run.entry(int(tree.outline.ids[at]))) for tree, at in zip(self.trees, (a, b), strict=True)
        ]
        old, new = (tensors_of(run, row) if row else [] for run, row in rows)
        for x, y in zip(old, new, strict=False):
            if (found := tensor_difference(self._pair, x, y)) and not found.is_tolerated:
                yield msgspec.structs.replace(found, tensors=(x.key, y.key))

    def _keep_if_masked(self, a: int, b: int, reason: str) -> None:
        old, new = self.trees
        texts = old.text(a, whole=True), new.text(b, whole=True)
        # Beside the tolerance or the ignore pattern, a mask may have done a part of the work.
        masks = (without_volatile_text(text, self._volatile.names) != text for text in texts)
        if reason == _VOLATILE or (self._pair.masks and all(masks)):
            self._pair.result.masked.append(LineChange(*texts, new.scopes_around(b)))

    def _with_normalised_keys(self, tree: LogTree) -> tuple[LogTree, Keys]:
        lines = np.flatnonzero(tree.kept)
        contents: list[str | bytes | None]
        if self._has_rules:
            contents = [self._normalised(tree.text(line)) for line in lines.tolist()]
        else:
            contents = list(map(self._volatile.masked, tree.raw_texts(lines)))
            for line in _tracebacks(tree).tolist():
                contents[np.searchsorted(lines, line)] = without_volatile_text(tree.text(line), self._volatile.names)
        for line in _timings(tree).tolist() if self._pair.masks else ():
            contents[np.searchsorted(lines, line)] = without_timings(tree.text(line))
        if self._pair.ignore_pattern:
            emptied = lines[[content is None for content in contents]]
            tree = tree.without(emptied[~tree.is_scope[emptied]].tolist())
        return tree, tree.keys_with(lines, np.fromiter(map(hash, contents), np.int64).view(np.uint64))

    def _masked(self, text: str) -> str | None:
        rest = self._pair.ignore_pattern.line(text) if self._pair.ignore_pattern else text
        if not self._pair.masks:
            return rest
        return rest and self._volatile.masked(rest.encode(errors="replace")).decode(errors="replace")

    def _normalised(self, text: str) -> str | None:
        """Whole numbers stay, since they tell which step a line belongs to."""
        if (rest := self._masked(text)) is None or not self._pair.tolerance:
            return rest
        return _NUMBER.sub(lambda found: found[1] if found[1].isdecimal() else "#", _TENSOR.sub(r"\1", rest))

    def _reason(self, a: int, b: int) -> str | None:
        if not self._has_rules:  # With masks alone, the keys say it all.
            return _VOLATILE if self._keys_a.own[a] == self._keys_b.own[b] else None
        old, new = self.trees
        if old.form_keys[a] != new.form_keys[b]:
            return None
        texts = old.text(a), new.text(b)
        if a in self._timings and self._keys_a.own[a] == self._keys_b.own[b]:
            return _VOLATILE
        holds_tensors = HOLDS_A_TENSOR in old.outline.fields[a]
        if texts[0] == texts[1] and not holds_tensors:
            # A traceback with other line numbers; or values of two types that print alike.
            return _VOLATILE if self._pair.masks and "exception=" in texts[0] else None
        x, y = (self._masked(text) or "" for text in texts)
        if x == y and texts[0] != texts[1]:
            is_volatile = (
                self._pair.masks and len({without_volatile_text(text, self._volatile.names) for text in texts}) == 1
            )
            return _VOLATILE if is_volatile else _IGNORED
        if not self._pair.tolerance or not self._numbers_agree(_TENSOR.sub(r"\1", x), _TENSOR.sub(r"\1", y)):
            return None
        return None if holds_tensors and any(self.logged_tensor_differences(a, b)) else _TOLERATED

    def _numbers_agree(self, a: str, b: str) -> bool:
        old, new = _NUMBER.split(a), _NUMBER.split(b)
        return old[::2] == new[::2] and all(
            x == y or self._pair.tolerance.allows(x, y) for x, y in zip(old[1::2], new[1::2], strict=True)
        )


def _tracebacks(tree: LogTree) -> Array:
    lines = tree.outline.fields.containing('"exception":')
    return np.asarray(lines[tree.kept[lines]])


def _timings(tree: LogTree) -> Array:
    """The lines after the header of time_evaluator's table."""
    texts = tree.outline.texts
    headers = [line for line in texts.containing(TIMING_COLUMN) if TIMING_HEADER.fullmatch(texts[line])]
    lines = np.array(headers, int) + 1
    lines = lines[lines < len(tree.kept)]
    return np.asarray(lines[tree.kept[lines]])
