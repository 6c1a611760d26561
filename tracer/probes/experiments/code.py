"""Replacing generated code."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from tracer.adapter import edited_code
from tracer.adapter.builds import source_of
from tracer.adapter.events import CodeGeneration
from tracer.adapter.parsing import ParseError
from tracer.log.recorder import Recorder
from tracer.probes.experiments.changes import (
    changes_of,
    experimenting,
    mark_applied,
    progress_file,
    refuse_edit,
    refuse_to_overwrite,
    shared_progress,
)
from tracer.probes.passes.generated_code import code_parts, symbols_of
from tracer.store.format.experiments import CODE
from tracer.store.format.listings import BUILD_MARK, MODULE
from tracer.store.format.records import content_hash
from tracer.text.words import listed


class _Section(NamedTuple):
    """The code of one build, or of some of its functions. `line` is the first in the file."""

    text: str
    line: int
    build: int


@experimenting.on(CodeGeneration)
def _offer_edits(recorder: Recorder, event: CodeGeneration) -> None:
    if any(each.target == CODE for each in changes_of(recorder, "replace")):
        event.replacer = functools.partial(_replace, recorder, event)


def _replace(recorder: Recorder, event: CodeGeneration, library: Any, generate: Callable[[], Any]) -> Any:
    kind, symbols = str(event.target.kind.name), symbols_of(event.module)
    try:
        source = source_of(library, kind)
    except RuntimeError:  # `tracer code` does not show this build either.
        return library
    build = content_hash("".join(text for _, text in code_parts(source, symbols)).encode()).hex()
    with shared_progress(recorder) as progress:
        progress.builds += [] if build in progress.builds else [build]
    for position, change in enumerate(recorder.manifest.changes):
        if (change.kind, change.target) != ("replace", CODE) or kind not in edited_code.KINDS:
            continue
        parts = code_parts(event.edited_source or source, symbols)
        for section in _sections(change.text):
            edited = code_parts(section.text, symbols)
            names = list(dict.fromkeys(name for name, _ in edited if name != MODULE))
            is_for_this_build = names and ("\ndefine " in f"\n{section.text}") == (kind == "llvm")
            if is_for_this_build and _stands_for(recorder, position, section, build):
                if _is_whole(section.text):
                    refuse_to_overwrite(recorder, change)
                before, after = ("", "") if _is_whole(section.text) else _around(parts, names)
                event.edited_source = before + section.text + after
                try:
                    library = edited_code.library_from(
                        event.edited_source, event.target, library, generate, progress_file(recorder)
                    )
                except ParseError as error:
                    line = error.line and error.line - before.count("\n")
                    is_in_edit = line is not None and 0 < line <= section.text.count("\n") + 1
                    error.line = section.line + line - 1 if line and is_in_edit else None
                    refuse_edit(recorder, change, error)
                mark_applied(recorder, change, f"replaces the {kind} code of {listed(names)}")
                break
    return library


def _stands_for(recorder: Recorder, change: int, section: _Section, build: str) -> bool:
    """A section stands for the first build that fits it, from its own number on, and for all that equal that one."""
    with shared_progress(recorder) as progress:
        is_too_early = progress.builds.index(build) + 1 < section.build
        return not is_too_early and progress.edited_builds.setdefault(f"{change}:{section.line}", build) == build


def _sections(text: str) -> list[_Section]:
    text = "\n".join(map(str.rstrip, text.split("\n")))  # Functions are found by the braces that end their lines.
    marks = list(BUILD_MARK.finditer(text))
    starts, ends = [0, *(each.end() for each in marks)], [*(each.start() for each in marks), len(text)]
    builds = [1, *(int(each[0].split()[2][:9]) for each in marks)]
    return [
        _Section(text[start:end].rstrip() + "\n", text.count("\n", 0, start) + 1, build)
        for start, end, build in zip(starts, ends, builds, strict=True)
    ]


def _is_whole(code: str) -> bool:
    return "\ntarget triple" in code or "#include" in code or "#if" in code.partition("{")[0]


def _around(parts: list[tuple[str, str]], names: list[str]) -> tuple[str, str]:
    """The rest of the code. The functions go where the last of them was, so all that they use is declared."""
    last = max((at for at, (name, _) in enumerate(parts) if name in names), default=len(parts))
    before, after = ("".join(text for name, text in side if name not in names) for side in (parts[:last], parts[last:]))
    return before, after
