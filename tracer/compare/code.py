"""The first function whose generated code differs."""

import re

from tracer.compare.pair import Pair, split_by_thread
from tracer.compare.results import CodeDifference
from tracer.compare.sequences import excerpt, paired_in_any_order, paired_in_order
from tracer.store.listings import MODULE, Listing, changed_functions
from tracer.store.reader import Row, RunReader
from tracer.store.sources import function_text

# LLVM numbers these across the module, so a change in one function renumbers them in all that follow.
_MODULE_WIDE_NUMBER = re.compile(r"(?<=[!#])\d+|(?<=@\.str)\.\d+|(?<=_lambda)\.\d+")

_Build = tuple[Row, bytes]


def compare_code(pair: Pair) -> CodeDifference | None:
    (main_a, others_a), (main_b, others_b) = (
        split_by_thread(run, _builds(pair, run), lambda build: build[0]) for run in (pair.a, pair.b)
    )
    # Equal builds are set aside first, so that an extra one does not shift the rest.
    aligned = [
        *paired_in_order(main_a, main_b, lambda build: build[1]),
        *paired_in_any_order(others_a, others_b, lambda build: build[1]),
    ]
    only_a, only_b = [a for a, b in aligned if a and not b], [b for a, b in aligned if b and not a]
    pair.findings.count("build", len(aligned) - max(len(only_a), len(only_b)))
    if len(only_a) != len(only_b):
        run = pair.a if len(only_a) > len(only_b) else pair.b
        pair.not_compared(f"{pair.name(run)} has the generated code of {abs(len(only_a) - len(only_b))} more builds")
    for (_, a), (_, b) in zip(only_a, only_b, strict=False):
        if a != b:
            return _difference(pair, pair.a.listing(a), pair.b.listing(b))
    return None


def _builds(pair: Pair, run: RunReader) -> list[_Build]:
    builds = []
    for row in run.of_kind("codegen"):
        if pair.level < 3 <= run.info.setting("log_level") and _is_inside_a_pass(run, row):
            continue
        if listing := run.attachments.get((row.id, "code")):
            builds.append((row, listing))
        elif row.status == "ok":
            pair.not_compared(f"generated code is missing from {pair.name(run)}")
    return builds


def _is_inside_a_pass(run: RunReader, row: Row) -> bool:
    return any(above.kind == "pass" for above in run.ancestors(row))


def _difference(pair: Pair, a: Listing, b: Listing) -> CodeDifference:
    changed = sorted(changed_functions(a, b), key=lambda name: name == MODULE)
    for key in (_unnumbered, str):
        for name in changed:
            text_a, text_b = function_text(pair.a, a, name, 0), function_text(pair.b, b, name, 0)
            if key(text_a) != key(text_b):
                return CodeDifference(name, excerpt(text_a, text_b, key))
    return CodeDifference(MODULE, excerpt("\n".join(a.names()), "\n".join(b.names())))


def _unnumbered(text: str) -> str:
    return _MODULE_WIDE_NUMBER.sub("", text)
