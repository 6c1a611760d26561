"""Following the model's nodes from its import through the passes, and recording them beside the IR."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import tvm

from tracer.adapter.dispatch import Subscriber
from tracer.adapter.events import Compile, Import, ModelExport, NodeImport, PassRun, RuleChoice
from tracer.adapter.kernels import Build
from tracer.adapter.origins import models
from tracer.adapter.origins.functions import NamedFunction
from tracer.adapter.origins.known import KnownFunctions, Transformation, graphs_among
from tracer.adapter.origins.schedules import KnownSchedules
from tracer.adapter.pass_names import NAMES_ALL_OUTPUTS_ALLOC
from tracer.log.recorder import Recorder
from tracer.probes.subscribers import active_recorder
from tracer.store.format import model_nodes, records
from tracer.store.format.listings import Listing, Part
from tracer.store.format.model_nodes import ModuleNodes

# It comes after the subscriber that records, so an event's own entry is open in both halves of a handler.
_following = Subscriber(active_recorder)
_known, _schedules = KnownFunctions(), KnownSchedules()


@dataclasses.dataclass
class _Progress:
    """Of a compile or an outermost pass. Once it `is_lowered`, the calls of kernels no longer change."""

    functions: Any
    transformation: Transformation = dataclasses.field(default_factory=lambda: Transformation(_known))
    named: dict[str, NamedFunction] = dataclasses.field(default_factory=dict)
    rules: dict[int, str] = dataclasses.field(default_factory=dict)
    is_lowered: bool = False


def listing_of_nodes(recorder: Recorder, build: Build) -> bytes | None:
    if build.nodes is None:
        return None
    run, listing = build.attachments.get(_following, (None, b""))
    if run != recorder.run_key:
        _, listing = build.attachments[_following] = recorder.run_key, _listing(recorder, build.nodes)
    return bytes(listing)


def attach_nodes_of(recorder: Recorder, entry: int, build: Build) -> None:
    with recorder.guard:
        if listing := listing_of_nodes(recorder, build):
            recorder.writer.write(records.Attachment(entry, model_nodes.ROLE, listing))


def rename_cached(build: Build, source: Any) -> None:
    """The cache takes two modules with the same IR for the same, though their lines and names may differ."""
    if build.nodes and (recorder := active_recorder()):
        saved, build.nodes = build.nodes, ModuleNodes({}, build.nodes.schedules)
        with recorder.guard:
            for name, now in Transformation(_known).named(graphs_among(source.functions)).items():
                if name in saved.functions and [n.op for n in saved.functions[name][0]] == [n.op for n in now.model]:
                    build.nodes.functions[name] = now.model, saved.functions[name][1]


@_following.on(Import)
def _name_imported(recorder: Recorder, event: Import) -> Iterator[None]:
    _following.attach(event, imports := list[NodeImport]())
    yield
    if event.error is None and isinstance(event.after, tvm.IRModule):
        with recorder.guard:
            for function in models.imported(event, imports):
                _known.add(function)


@_following.on(NodeImport)
def _keep_node(_: Recorder, event: NodeImport) -> Iterator[None]:
    yield
    if (imports := _innermost(list)) is not None:
        imports.append(event)


@_following.on(ModelExport)
def _name_exported(recorder: Recorder, event: ModelExport) -> None:
    with recorder.guard:
        for function in models.exported(event):
            _known.add(function)


@_following.on(RuleChoice)
def _keep_rule(_: Recorder, event: RuleChoice) -> None:
    if progress := _innermost(_Progress):
        progress.rules[event.function.__chandle__()] = event.rule


@_following.on(Compile)
def _follow_compile(recorder: Recorder, event: Compile) -> Iterator[None]:
    if event.is_folded:
        return
    functions = event.source.functions if isinstance(event.source, tvm.IRModule) else {}
    _following.attach(event, progress := _Progress(functions, is_lowered=event.name == "tirx.build"))
    yield
    _following.detach(event)
    with recorder.guard:
        event.build.nodes = _recorded(progress) or event.build.nodes
    attach_nodes_of(recorder, recorder.parent(), event.build)


@_following.on(PassRun)
def _follow_pass(recorder: Recorder, event: PassRun) -> Iterator[None]:
    enclosing = _innermost(_Progress)
    progress = enclosing or _Progress(None)
    if progress.is_lowered:
        return
    if not enclosing:
        _following.attach(event, progress)
    functions, entry = event.before.functions, recorder.parent()
    before: dict[str, NamedFunction] = {}
    with recorder.guard:
        if not enclosing and (imports := _innermost(list)):  # An importer runs a pass before it returns.
            made = [(each.node, each.value) for each in imports]
            for function in models.named(event.before, lambda _: (), made):
                _known.add(function)
        is_first = not progress.named
        before = progress.named = progress.transformation.named(graphs_among(functions))
        progress.functions, progress.is_lowered = functions, event.name == NAMES_ALL_OUTPUTS_ALLOC
        if is_first:
            _attach(recorder, entry, model_nodes.ROLE_BEFORE, before)
    yield
    if not enclosing:
        _following.detach(event)
    if event.error is None and not progress.is_lowered:
        with recorder.guard:
            _end_pass(recorder, entry, event, progress, functions, before)
            for function in () if enclosing else progress.named.values():
                _known.add(function)


def _end_pass(
    recorder: Recorder,
    entry: int,
    event: PassRun,
    progress: _Progress,
    functions: Any,
    before: dict[str, NamedFunction],
) -> None:
    latest, progress.functions = progress.named, event.after.functions
    progress.named = progress.transformation.follow(before, graphs_among(progress.functions))
    _schedules.follow(event.name, functions, progress.functions, progress.rules)
    if any(function is not latest.get(name) for name, function in progress.named.items()):
        _attach(recorder, entry, model_nodes.ROLE, progress.named)


def _innermost(kind: type) -> Any:
    return next((each for each in reversed(_following.attached_to_open_events()) if isinstance(each, kind)), None)


def _recorded(progress: _Progress) -> ModuleNodes | None:
    functions, schedules = (
        {name: each.as_recorded() for name, each in progress.named.items()},
        _schedules.of(progress.functions),
    )
    return ModuleNodes(functions, schedules) if functions or schedules else None


def _attach(recorder: Recorder, entry: int, role: str, named: dict[str, NamedFunction]) -> None:
    if named:
        nodes = ModuleNodes({name: each.as_recorded() for name, each in named.items()}, {})
        recorder.writer.write(records.Attachment(entry, role, _listing(recorder, nodes)))


def _listing(recorder: Recorder, nodes: ModuleNodes) -> bytes:
    store = recorder.blob_writer.json
    parts = [Part(name, store(half)) for name in sorted(nodes.functions) for half in nodes.functions[name]]
    parts += [Part(model_nodes.SCHEDULES, store(nodes.schedules))] if nodes.schedules else []
    return store(Listing(model_nodes.ROLE, tuple(parts)))
