"""Comparing two modules, function by function."""

import enum
import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from rapidfuzz.distance import Indel

from tracer.adapter.pass_names import SHAPE_FUNCTION
from tracer.compare.ir.renaming import may_be_renaming, real_changes, without_names
from tracer.compare.ir.shape_functions import is_reordered
from tracer.compare.ir.spelling import in_common_spelling
from tracer.compare.pair import Pair
from tracer.compare.results import FunctionChange
from tracer.compare.sequences import Stretch
from tracer.store.format.listings import MODULE, Part
from tracer.store.read.reader import RunReader
from tracer.store.read.sources import tensor_type, text_with_constants_in_place

_LEAST_SIMILARITY = 0.6  # Of the lines of a function that was both renamed and changed.
_MOST_CANDIDATE_PAIRS = 10_000

Functions = dict[str, Part]


class Equivalence(enum.Enum):
    SAME = enum.auto()
    RENAMED = enum.auto()
    DIFFERENT = enum.auto()


class FunctionPair(NamedTuple):
    """The names of a function that is not the same in two modules; None in the one that lacks it."""

    a: str | None
    b: str | None
    is_renaming: bool = False

    @property
    def name(self) -> str:
        return self.b or self.a or ""

    def rank(self) -> tuple[object, ...]:
        return self.is_renaming, not self.b, not self.a, self.name != "main", self.name == MODULE, self.name


class ModuleComparer:
    """Modules are given as the hashes of their listings, with None for an empty one."""

    def __init__(self, pair: Pair) -> None:
        self.pair = pair
        self.run_a, self.run_b = pair.runs
        self._fill_limit = min(run.info.setting("limit_constant_fill_size") for run in pair.runs)
        self.lines = functools.lru_cache(maxsize=4096)(self._lines)
        self.constants = functools.lru_cache(maxsize=4096)(lambda run, part: run.constants(part.constants))
        self.equivalence = functools.cache(
            lambda a, b: Equivalence.SAME if a == b else self.compared(a, b).equivalence()
        )
        self.stretches = functools.lru_cache(maxsize=4096)(self._stretches)

    def read_both_from(self, run: RunReader) -> None:
        """For two modules of one run, which the other's database may lack."""
        self.run_a = self.run_b = run

    def compared(self, a: bytes | None, b: bytes | None) -> "ModuleDifference":
        return ModuleDifference(self, self.functions(self.run_a, a), self.functions(self.run_b, b))

    def functions(self, run: RunReader, module: bytes | None) -> Functions:
        return {part.name: part for part in run.listing(module).parts} if module else {}

    def _lines(self, run: RunReader, part: Part) -> list[str]:
        lines = text_with_constants_in_place(run, part, self._fill_limit).splitlines()
        lines = in_common_spelling(lines) if self.pair.spans_versions else lines
        return self.pair.ignore_pattern.lines(lines) if self.pair.ignore_pattern else lines

    def _stretches(self, a: Part, b: Part, renames: frozenset[tuple[str, str]]) -> list[Stretch]:
        return real_changes(self.lines(self.run_a, a), self.lines(self.run_b, b), dict(renames), self.pair.aligner)


class ModuleDifference:
    def __init__(self, comparer: ModuleComparer, a: Functions, b: Functions) -> None:
        self._comparer, self._pair = comparer, comparer.pair
        self._a, self._b = a, b
        self._renames: dict[str, str] = {}
        alike = {name for name in a.keys() & b.keys() if a[name] == b[name] or self._is_ignored(name)}
        self._left_a, self._left_b = ([name for name in each if name not in alike] for each in (a, b))
        self._alike = sorted(alike)

    def equivalence(self) -> Equivalence:
        if self._pair.focus.function in self._alike or not (self._left_a or self._left_b):
            return Equivalence.SAME
        if self._pair.focus.function is None and self._is_plainly_different():
            return Equivalence.DIFFERENT
        if not all(each.is_renaming for each in self.pairs):
            return Equivalence.DIFFERENT
        return Equivalence.RENAMED if self.pairs and not self._pair.spans_versions else Equivalence.SAME

    @functools.cached_property
    def pairs(self) -> list[FunctionPair]:
        """Those changed, added, removed and only renamed, in that order, with `main` first among equals."""
        left_a, left_b = dict.fromkeys(self._left_a), dict.fromkeys(self._left_b)
        found = [*self._renamed(left_a, left_b), *self._changed(left_a, left_b)]
        # Now that every function has its counterpart, a caller may turn out to differ in no more than names; or,
        # though its text is the same, to call another function.
        callers = [FunctionPair(name, name) for name in self._alike if self._calls_a_renamed_function(name)]
        found = [each._replace(is_renaming=each.is_renaming or self._is_renaming(each.a, each.b)) for each in found]
        found += [each for each in callers if not self._is_renaming(each.a, each.b)]
        found += [*(FunctionPair(name, None) for name in left_a), *(FunctionPair(None, name) for name in left_b)]
        chosen = self._pair.focus.function
        return sorted((each for each in found if chosen is None or chosen in (each.a, each.b)), key=FunctionPair.rank)

    def change(self, names: FunctionPair) -> FunctionChange:
        a, b, is_renaming = names
        if a and b and not is_renaming:
            return FunctionChange(a, b, self._stretches(a, b))
        stretches = self._pair.aligner.stretches(self._lines_a(a) if a else [], self._lines_b(b) if b else [])
        return FunctionChange(a, b, stretches, is_renaming)

    def changed_constants(self, names: FunctionPair) -> list[str]:
        """Those that kept their place in the function, their type and their shape, and took other values."""
        if not (names.a and names.b):
            return []
        old = self._comparer.constants(self._comparer.run_a, self._a[names.a])
        new = self._comparer.constants(self._comparer.run_b, self._b[names.b])
        blocks = self._pair.aligner.split(old, new, lambda constant: constant.hash)
        replaced = (zip(a, b, strict=True) for same, a, b in blocks if not same and len(a) == len(b))
        changed = (y for pairs in replaced for x, y in pairs if (x.dtype, x.shape) == (y.dtype, y.shape))
        return [f"{each.reference}: {tensor_type(each.dtype, each.shape)}" for each in changed]

    def _lines_a(self, name: str) -> list[str]:
        return self._comparer.lines(self._comparer.run_a, self._a[name])

    def _lines_b(self, name: str) -> list[str]:
        return self._comparer.lines(self._comparer.run_b, self._b[name])

    def _is_ignored(self, name: str) -> bool:
        if SHAPE_FUNCTION.fullmatch(name) and is_reordered(self._lines_a(name), self._lines_b(name)):
            self._pair.reordered.add(name)
            self._pair.note("the sizes in shape_func are computed in another order, which TVM leaves to chance")
            return True
        if self._pair.spans_versions:
            return self._lines_a(name) == self._lines_b(name)
        if is_ignored := self._pair.ignore_pattern is not None and self._lines_a(name) == self._lines_b(name):
            self._pair.note("some IR differs only in what diff_ignore_pattern_pcre matches")
        return is_ignored

    def _is_plainly_different(self) -> bool:
        """Most passes that carry a difference are settled here, without reading much text."""
        if len(self._left_a) != len(self._left_b):
            return True
        comparer = self._comparer
        old = {each.hash for name in self._left_a for each in comparer.constants(comparer.run_a, self._a[name])}
        new = {each.hash for name in self._left_b for each in comparer.constants(comparer.run_b, self._b[name])}
        if old != new and not self._pair.ignore_pattern:
            return True
        first = self._lines_a(self._left_a[0])
        return not any(may_be_renaming(first, self._lines_b(name)) for name in self._left_b)

    def _stretches(self, a: str, b: str) -> list[Stretch]:
        return self._comparer.stretches(self._a[a], self._b[b], frozenset((self._renames | {a: b}).items()))

    def _is_renaming(self, a: str | None, b: str | None) -> bool:
        if not (a and b and may_be_renaming(self._lines_a(a), self._lines_b(b))):
            return False
        return all(stretch.same for stretch in self._stretches(a, b))

    def _take(self, a: str, b: str, left_a: dict[str, None], left_b: dict[str, None]) -> None:
        del left_a[a], left_b[b]
        if a != b:
            self._renames[a] = b

    def _renamed(self, left_a: dict[str, None], left_b: dict[str, None]) -> Iterator[FunctionPair]:
        """Takes out the functions that differ only in names. A caller can be told only after its callees."""
        if len(left_a) == len(left_b) == 1 and left_a == left_b:
            return
        candidates = defaultdict(list)
        for name in left_b:
            candidates[without_names("\n".join(self._lines_b(name)))].append(name)
        choices = {name: candidates[without_names("\n".join(self._lines_a(name)))] for name in left_a}
        known = -1
        while known < (known := len(self._renames)):
            for a in list(left_a):
                nearest_first = sorted((name for name in choices[a] if name in left_b), key=a.__ne__)
                if b := next((name for name in nearest_first if self._is_renaming(a, name)), None):
                    self._take(a, b, left_a, left_b)
                    yield FunctionPair(a, b, is_renaming=True)

    def _changed(self, left_a: dict[str, None], left_b: dict[str, None]) -> Iterator[FunctionPair]:
        """Takes out those of one name; then those of two that have most of their lines in common."""
        for name in [name for name in left_a if name in left_b]:
            self._take(name, name, left_a, left_b)
            yield FunctionPair(name, name)
        if not 0 < len(left_a) * len(left_b) <= _MOST_CANDIDATE_PAIRS:
            return
        old = {name: _code_lines(self._lines_a(name)) for name in left_a if name != MODULE}
        new = {name: _code_lines(self._lines_b(name)) for name in left_b if name != MODULE}
        scored = [(Indel.normalized_similarity(old[a], new[b]), sorted([a, b]), a, b) for a in old for b in new]
        for similarity, _, a, b in sorted(scored, reverse=True):
            if similarity >= _LEAST_SIMILARITY and a in left_a and b in left_b:
                self._take(a, b, left_a, left_b)
                yield FunctionPair(a, b)

    def _calls_a_renamed_function(self, name: str) -> bool:
        words = re.findall(r"\w+", "\n".join(self._lines_a(name))) if self._renames else []
        return not self._renames.keys().isdisjoint(words)


def _code_lines(lines: list[str]) -> list[str]:
    return [without_names(line) for line in lines if line and line[0] not in "#@"]
