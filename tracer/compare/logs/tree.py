"""A run's scopes, logs, output and errors as a tree, in which equal subtrees have equal keys.

A *line* is any such entry, known by its position in the run's outline.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tracer.store.format.arrays import Array, mixed
from tracer.store.format.fields import decode_fields, fields_text
from tracer.store.read.outline import Form, Outline
from tracer.store.read.reader import RunReader

# Where the lines without a scope hang. Native output is dated only roughly, so it has roots of its own.
TOP, NATIVE_LOGS, NATIVE_OUTPUT, NATIVE_ERRORS = ROOTS = range(-1, -5, -1)
HOLDS_A_TENSOR = '{"$tensor":'
_UNENDED = '"unended":true'
_DETACHED = -5
_FIRST_SLOT = -2 * _DETACHED
# All of a traceback up to the end of its last frame. The message that follows may have many lines.
_FRAMES = re.compile(r'\A(?:.*\n)*(?:Traceback \(most.*|  File ".*)\n(?:  .*\n)*')


class Keys(NamedTuple):
    """For each line: a key of itself alone, and one of all that is under it too."""

    own: Array
    deep: Array


class Detail(NamedTuple):
    """Whether these are compared: the stream of native output, and the frames of a logged traceback."""

    native_streams: bool
    frames: bool


class LogTree:
    def __init__(self, run: RunReader, outline: Outline, kept: Array, detached: list[int], detail: Detail) -> None:
        """`kept` marks the lines to compare. Those `detached` are left out of their scope's children."""
        self.run, self.outline, self.kept = run, outline, kept
        self._detached, self._detail = detached, detail
        self._has_fields = self.by_form(_has_fields)
        self._on_stderr, self._is_unended = map(self._output_with, ('"stream":"stderr"', _UNENDED))
        if not detail.native_streams:
            self._on_stderr &= self.by_form(lambda form: form.thread)
        self.is_scope = self.by_form(lambda form: form.kind == "scope") & kept
        self.scope_of = self._nearest_scopes()
        self._slot = self._slots()
        lines = np.flatnonzero(kept)
        order = [self._slot[lines]] if outline.started is None else [outline.started[lines], self._slot[lines]]
        self._in_order = lines[np.lexsort(order)]
        self._bounds = np.bincount(self._slot[lines] + 1, minlength=_FIRST_SLOT + 2 * len(kept) + 1).cumsum()
        self._levels = self._bottom_up()
        self.sizes = np.ones(len(kept), np.int64)
        for level in self._levels:
            np.add.at(self.sizes, self.scope_of[level], self.sizes[level])
        forms = self.by_form(lambda form: hash(_compared(form)), np.int64)
        self.form_keys = (forms ^ self._on_stderr ^ self._is_unended << 1).view(np.uint64)
        self.message_keys = mixed(self.form_keys + outline.texts.hashes)
        self.exact = self._keys(mixed(self.message_keys + outline.fields.hashes * self._has_fields))

    def without(self, lines: list[int]) -> "LogTree":
        kept = self.kept.copy()
        kept[lines] = False
        return LogTree(self.run, self.outline, kept, self._detached, self._detail)

    def keys_with(self, lines: Array, contents: Array) -> Keys:
        """The keys, had these lines the hashes `contents` for their text and fields."""
        own = self.exact.own.copy()
        own[lines] = mixed(self.form_keys[lines] + contents)
        return self._keys(own)

    def by_form(self, function: Any, dtype: Any = bool) -> Array:
        return by_form(self.outline, function, dtype)

    def children(self, parent: int, *, ordered: bool) -> Array:
        """The order among children is the program's doing, unless they are of another thread than their parent."""
        slot = _FIRST_SLOT + 2 * parent + (not ordered)
        return self._in_order[self._bounds[slot] : self._bounds[slot + 1]]

    def under(self, line: int) -> Iterator[int]:
        """The line, and all that it holds."""
        waiting = [line]
        while waiting:
            yield (line := waiting.pop())
            for ordered in (False, True) if self.is_scope[line] else ():
                waiting += self.children(line, ordered=ordered)[::-1].tolist()

    def form(self, line: int) -> Form:
        return self.outline.forms[int(self.outline.form[line])]

    def text(self, line: int, *, whole: bool = False) -> str:
        """As it is shown. A traceback is cut down to its exception, since line numbers are no behaviour."""
        fields = decode_fields(self.outline.fields[line]) if self._has_fields[line] else {}
        exception, keeps_frames = fields.get("exception"), whole or self._detail.frames
        if not keeps_frames and isinstance(exception, str) and exception.startswith("Traceback"):
            fields["exception"] = _FRAMES.sub("", exception)
        status = " (failed)" if self.form(line).status == "failed" else ""
        return self.outline.texts[line] + status + (f" {fields_text(fields)}" if fields else "")

    def label(self, line: int) -> str:
        """What sets a line apart from another of the same text."""
        if (form := self.form(line)).kind != "output":
            return f"{form.level or form.kind} {form.logger}".strip()
        stream = "stderr" if self._on_stderr[line] else "stdout"
        return f"{stream}, no line break" if self._is_unended[line] else stream

    def raw_texts(self, lines: Array) -> list[bytes]:
        """With the fields as they are stored, which is far quicker."""
        columns = self.outline.texts.at(lines), self.outline.fields.at(lines), self._has_fields[lines].tolist()
        return [text + b" " + fields if has_fields else text for text, fields, has_fields in zip(*columns, strict=True)]

    def scopes_around(self, line: int) -> tuple[str, ...]:
        scopes = []
        while (line := int(self.scope_of[line])) != TOP:
            scopes.append(self.text(line))
        return tuple(reversed(scopes))

    def _output_with(self, field: str) -> Array:
        found, is_output = np.zeros(len(self.kept), bool), self.by_form(lambda form: form.kind == "output")
        if is_output.any():
            found[self.outline.fields.containing(field)] = True
        return np.asarray(found & is_output)

    def _nearest_scopes(self) -> Array:
        """Passes, calls and the like hold lines too, but are compared elsewhere."""
        ids, parents = self.outline.ids, self.outline.parents
        found = np.searchsorted(ids, parents).clip(max=max(len(ids) - 1, 0))
        above = np.where(ids[found] == parents, found, TOP)
        nearest = np.where(self.kept & self.by_form(lambda form: form.thread), above, TOP)
        climbing = np.arange(len(ids))
        for _ in range(len(ids)):  # A damaged file may hold a cycle.
            climbing = climbing[(nearest[climbing] != TOP) & ~self.is_scope[nearest[climbing]]]
            if not len(climbing):
                break
            nearest[climbing] = above[nearest[climbing]]
        return nearest

    def _slots(self) -> Array:
        """Two for each parent: for its children in order, and for the others."""
        main = self.run.main_threads
        threads = self.by_form(lambda form: -1 if form.thread in main else form.thread, np.int64)
        parents, is_native = self.scope_of.copy(), threads == 0
        roots = self.by_form(lambda form: NATIVE_LOGS if form.kind == "log" else NATIVE_OUTPUT, int)
        parents[is_native] = np.where(self._on_stderr, NATIVE_ERRORS, roots)[is_native]
        parents[self._detached] = _DETACHED
        is_unordered = ~is_native & (threads != np.where(parents < 0, -1, threads[parents.clip(min=0)]))
        return np.asarray(_FIRST_SLOT + 2 * parents + is_unordered)

    def _bottom_up(self) -> list[Array]:
        """The lines inside scopes, in groups such that a scope comes after all that it holds."""
        inside = self.kept & (self._slot >= _FIRST_SLOT)
        scopes = np.flatnonzero(inside & self.is_scope)
        levels = [np.flatnonzero(self.is_scope & ~inside)]
        while len(level := scopes[np.isin(self.scope_of[scopes], levels[-1])]):
            levels.append(level)
        return [np.flatnonzero(inside & ~self.is_scope), *levels[:0:-1]]

    def _keys(self, own: Array) -> Keys:
        ranks = np.zeros(len(own), np.int64)
        slots = self._slot[self._in_order]
        ranks[self._in_order] = np.where(slots & 1, 0, np.arange(1, len(slots) + 1) - self._bounds[slots])
        salts, deep = mixed(ranks.view(np.uint64)), own.copy()
        for level in self._levels:
            np.add.at(deep, self.scope_of[level], mixed(deep[level] + salts[level]))
        return Keys(own, deep)


def by_form(outline: Outline, function: Any, dtype: Any = bool) -> Array:
    """For each entry, what a function gives for its form."""
    return np.asarray(np.array(list(map(function, outline.forms)), dtype)[outline.form])


def _has_fields(form: Form) -> bool:
    """Those of other lines hold only streams and places in the source."""
    return form.kind in ("scope", "log") and bool(form.thread)


def _compared(form: Form) -> tuple[object, ...]:
    return form.kind, form.level, form.logger, form.status == "failed"
