"""A module's history, as the analyser reads it."""

import contextlib
import itertools
import json
import textwrap
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tvm

from tracer.diagnosis.evidence import SavedHistory, Step, StepSource
from tracer.diagnosis.modules import with_functions
from tracer.diagnosis.saved_ir import load_ir
from tracer.diagnosis.tilelang_modules import callable_modules
from tracer.pipeline.nodes import functions_of, has_graph


class Revision(NamedTuple):
    """The `module` after a step. In `whole`, kernels that were split off to be lowered are back with their graph."""

    step: Step
    module: Any
    whole: Any


class LoadedHistory:
    def __init__(self, folder: Path, saved: SavedHistory, graph: Any) -> None:
        self.folder, self.context, self.idle_passes = folder, saved.context, saved.idle_passes
        self.target = json.loads(saved.target) if saved.target else {"kind": "llvm"}
        *modules, nodes = load_ir((folder / saved.file).read_text())
        self.steps, self.built_by = saved.steps, saved.built_by
        self.nodes = {str(name): value for name, value in nodes.items()}
        self.revisions: list[Revision] = []
        for step, module in zip(saved.steps, modules, strict=True):
            graph = module if has_graph(module) else graph
            whole = module if graph is None or graph is module else with_functions(graph, functions_of(module))
            self.revisions.append(Revision(step, module, whole))
        self.tilelang = saved.tilelang
        if self.tilelang is not None:
            wholes = callable_modules(saved.steps, modules, self.target["kind"], self.tilelang)
            self.revisions = list(map(Revision, saved.steps, modules, wholes))
        # The last revision before the kernels were split off; -1 if there never was a graph.
        self.last_graph = max((at for at, module in enumerate(modules) if has_graph(module)), default=-1)

    def __getitem__(self, at: int) -> Revision:
        return self.revisions[at]

    def __len__(self) -> int:
        return len(self.revisions)

    def start_of(self, at: int) -> int:
        """The revision to which the source of this one's step applies."""
        owner = self[at].step.owner
        while at > 1 and self[at - 1].step.number >= owner > 0:
            at -= 1
        return max(at - 1, 0)

    def sources(self, first: int, last: int) -> list[StepSource] | None:
        """What leads from one revision to a later one. None if some step cannot be made again by TVM alone."""
        found = []
        while last > first:
            if (source := self[last].step.source) is None or source.imports_tracer:
                return None
            found.append(source)
            last = self.start_of(last)
        return found[::-1] if last == first else None

    def input_and_sources(self, at: int) -> tuple[Any, list[StepSource] | None]:
        """A module, and what repeats the step of this revision on it."""
        return self[self.start_of(at)].module, self.sources(self.start_of(at), at)

    def replay(self, sources: Sequence[StepSource], module: Any, context: str = "") -> Any:
        with self.as_in_the_program(context) as scope:
            for source in sources:
                exec(f"def make():\n{textwrap.indent(source.definitions, ' ')}\n return {source.expression}", scope)
                module = scope["make"]()(module.clone())
        return module

    def arguments_in(self, source: StepSource) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Those with which the program made a pass of TVM's."""
        with self.as_in_the_program() as scope:
            exec(source.definitions, scope)
            _, _, arguments = source.expression.partition("(")
            args, kwargs = eval(f"(lambda *args, **kwargs: (args, kwargs))({arguments}", scope)
        return args, kwargs

    @contextlib.contextmanager
    def as_in_the_program(self, context: str = "") -> Iterator[dict[str, Any]]:
        def load(name: str) -> Any:
            path = self.folder / name
            return np.load(path) if path.suffix == ".npy" else tvm.ir.load_json(path.read_text())

        assert not self.built_by, "the IR of an earlier run is never compiled"
        scope = {"tvm": tvm, "np": np, "load": load}
        with eval(context or self.context, scope), tvm.target.Target(self.target):
            yield scope


def holds_from(count: int, holds: Callable[[int], Any]) -> int:
    """The least position from which something holds to the end; `count` if it does not hold at the end."""
    return count - sum(1 for _ in itertools.takewhile(holds, reversed(range(count))))
