"""Leaving a pass out, and replacing the functions that one has made."""

import re
from collections.abc import Collection, Iterator
from typing import Any

import tvm
import tvm_ffi

from tracer.adapter import parsing, passes
from tracer.adapter.events import PassRequest, PassRun
from tracer.adapter.parsing import FunctionText, ParseError
from tracer.adapter.versions import ir, making
from tracer.errors import suggestion
from tracer.log.recorder import Recorder
from tracer.probes.experiments.changes import (
    changes_of,
    experimenting,
    is_applied,
    mark_applied,
    refuse,
    refuse_edit,
    refuse_to_overwrite,
    shared_progress,
)
from tracer.store.format.experiments import CODE, REPLACED, Change
from tracer.store.format.records import content_hash
from tracer.text.words import listed


def install() -> None:
    passes.allow_skipping()
    passes.allow_replacing()


def _skip_of(recorder: Recorder, name: str, use: int) -> Change | None:
    return next((each for each in changes_of(recorder, "skip") if each.names(name, use)), None)


@experimenting.on(PassRequest)
def _skip(recorder: Recorder, event: PassRequest) -> None:
    with shared_progress(recorder) as progress:
        use = progress.uses.get(event.name, 0) + 1
        if change := _skip_of(recorder, event.name, use):
            progress.uses[event.name] = use
    if change:
        event.is_skipped = True
        mark_applied(recorder, change, f"leaves out {event.name}")


@experimenting.on(PassRun)
def _change_result(recorder: Recorder, event: PassRun) -> Iterator[None]:
    with shared_progress(recorder) as progress:
        use = progress.uses[event.name] = progress.uses.get(event.name, 0) + 1
    functions = event.before.functions
    yield
    if event.error is not None:
        return
    if change := _skip_of(recorder, event.name, use):  # TVM does not ask about a pass in `required_pass`.
        for variable in list(event.after.functions.keys()):
            del event.after[variable]
        for variable, function in functions.items():
            event.after[variable] = function
        mark_applied(recorder, change, f"undoes what {event.name} did")
    for change in changes_of(recorder, "replace"):
        if change.target != CODE and change.names(event.name, use) and not is_applied(recorder, change):
            try:
                if replaced := _replace(recorder, change, event):
                    fields = {REPLACED: [recorder.manifest.changes.index(change), list(replaced.items())]}
                    mark_applied(recorder, change, f"replaces {listed(list(replaced))} after {event.name}", **fields)
            except ParseError as error:
                refuse_edit(recorder, change, error)


def _replace(recorder: Recorder, change: Change, event: PassRun) -> dict[str, str]:
    """Returns a hash of what each function was. There are none if another module than this one was edited."""
    module, in_file = event.after, parsing.functions_in(change.text)
    variables = {str(each.name_hint): each for each in module.functions}
    if variables.keys().isdisjoint(in_file):
        return {}
    chosen = (name for name in in_file if name in (dict(change.functions) or in_file))
    texts = {name: in_file[name] for name in chosen if name in variables or in_file[name].is_tvmscript}
    _check_added(texts, variables)
    printed = {name: str(module[variables[name]].script(name=name)) for name in texts if name in variables}
    edited = [name for name in texts if name not in printed or _is_edited(name, texts[name], printed[name], variables)]
    digests = {name: content_hash(printed.get(name, "").encode()).hex() for name in texts}
    _check_unchanged(recorder, change, digests)
    if edited:
        if len(texts) > 1:
            refuse_to_overwrite(recorder, change)
        with shared_progress(recorder) as progress:
            progress.last_edit = recorder.manifest.changes.index(change)
    # Parsing renames variables, which diff would show beside the edit. A file with no edit is a test of the parser.
    obstacles = {}
    for name in edited or texts:
        text = texts[name]
        if name not in variables:
            variables[name] = tvm.ir.GlobalVar(name)
            _put(module, variables[name], parsing.parse(text, variables, {}))
            continue
        metadata = parsing.metadata_of(module[variables[name]], printed[name])
        if (obstacle := parsing.obstacle(name, printed[name], variables, metadata)) is None:
            _put(module, variables[name], parsing.parse(text, variables, metadata))
        else:
            obstacles[name] = obstacle
    replaced = [name for name in edited or texts if name not in obstacles]
    if obstacles and (edited or not replaced):
        name, obstacle = next(iter(obstacles.items()))
        refuse(
            recorder,
            f"TVM cannot parse {name} as it is after {event.name}, even unedited: {obstacle}. "
            f"`tracer edit --after {event.name} --function {name}` names the nearest pass at which it can.",
        )
    if obstacles:
        recorder.note(f"the experiment leaves {listed(list(obstacles))} as they are, since TVM cannot parse them")
    return {name: digests[name] for name in replaced}


def _check_added(texts: dict[str, FunctionText], known: Collection[str]) -> None:
    """One that nothing calls has a misspelt name, and the run would be a plain one."""
    for name in texts.keys() - known:
        if not any(re.search(rf"\b{name}\b", text.body) for other, text in texts.items() if other != name):
            line = texts[name].source.count("\n") - texts[name].body.count("\n")
            raise ParseError(
                f"the module has no function {name}, and the file never calls it.{suggestion(name, known)}", line
            )


def _check_unchanged(recorder: Recorder, change: Change, digests: dict[str, str]) -> None:
    """An edit that is made again must not overwrite what a newer one has done to the same function."""
    changes = recorder.manifest.changes
    with shared_progress(recorder) as progress:
        newer = progress.last_edit if (progress.last_edit or 0) > changes.index(change) else None
    altered = [name for name, digest in change.functions if digests.get(name, digest) != digest]
    if newer and altered:
        what = f"what {changes[newer]} does to {listed(altered)}"
        refuse(recorder, f"{change} would overwrite {what}. Make both edits after one pass.")


def _is_edited(name: str, text: FunctionText, printed: str, variables: dict[str, Any]) -> bool:
    original = parsing.functions_in(printed).get(name)
    return original is None or original.statements(variables) != text.statements(variables)


def _put(module: Any, variable: Any, function: Any) -> None:
    if (known := ir.type_of(variable)) is None or not tvm_ffi.structural_equal(known, ir.type_of(function), True):
        making.set_type(variable, ir.type_of(function))
    module[variable] = function
