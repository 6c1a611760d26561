"""Keeping each imported model, so that the analyser can run it without TVM."""

import collections
import numbers
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tracer.adapter import events
from tracer.adapter.versions import ir
from tracer.diagnosis.collect.collector import Collector
from tracer.diagnosis.collect.exceptions import error_text
from tracer.diagnosis.collect.lineage import StepRecord
from tracer.diagnosis.collect.step_sources import StepSources
from tracer.diagnosis.references.pytorch import graphs
from tracer.diagnosis.references.source_models import NoReference
from tracer.diagnosis.saved_imports import DeclaredType, SavedImport
from tracer.pipeline.nodes import constant, functions_of

_MOST_UNCALLED = 8


class Imports:
    def __init__(self, collector: Collector, sources: StepSources) -> None:
        self._collector, self._sources, self._folder = collector, sources, collector.journal.folder
        self._open: dict[events.Event, tuple[SavedImport, dict[str, Any]]] = {}
        self._latest: collections.deque[tuple[SavedImport, StepRecord]] = collections.deque(maxlen=_MOST_UNCALLED)
        collector.subscriber.on(events.Import)(self._import)
        collector.subscriber.on(events.NodeImport)(self._import_node)
        collector.when_nothing_was_saved.append(self._save_uncalled)

    def _import(self, collector: Collector, event: events.Import) -> Iterator[None]:
        if collector.open_steps():
            return
        record = collector.begin(event, "import", event.importer, None, event.script_line)
        saved, values = self._open[event] = SavedImport(record.step, os.getcwd()), {}
        try:
            self._save_model(event, saved, saved.model_file(self._folder))
        except Exception as error:
            is_explained = isinstance(error, NoReference)
            saved.obstacle = str(error) if is_explained else f"the model could not be saved ({error_text(error)})"
        saved.write(self._folder)  # Now too, since the importer may crash.
        yield
        del self._open[event]
        saved.parameters = event.parameters
        # PyTorch's importers replace a value that a later node overwrites, so each is taken as it was made.
        made = event.node_values if event.importer == "from_onnx" else event.node_values | values
        record.node_values = {name: each for name, each in made.items() if isinstance(each, ir.Expr)}
        saved.types |= {name: declared for name, each in made.items() if (declared := _declared_type(each))}
        saved.write(self._folder)
        collector.end(event, None if event.error else _without_weights(event.after))
        if record.after:
            self._latest.append((saved, record))

    def _save_model(self, event: events.Import, saved: SavedImport, path: Path) -> None:
        if event.model is None:
            raise NoReference("it was not given a whole model")
        first_option = event.args[0] if event.args else None
        if event.importer != "from_onnx":
            tables = [each for each in [*event.args, *event.kwargs.values()] if isinstance(each, dict)]
            saved.own_converters = [name for table in tables for name in table if isinstance(name, str)]
        match event.importer:
            case "from_onnx":
                saved.options = (self._sources.call("", event.args, event.kwargs) or "()")[1:-1]
                shapes = event.kwargs.get("shape_dict", first_option) or {}
                saved.shapes = {name: list(map(_size, shape)) for name, shape in shapes.items()}
                path.write_bytes(event.model.SerializeToString())  # `onnx.save` may move the model's weights out.
            case "from_exported_program":
                graphs.save(graphs.of_exported_program(event.model), path)
            case "from_fx":
                inputs = event.kwargs.get("input_info", first_option)
                graphs.save(graphs.of_graph_module(event.model, inputs), path)
            case _:
                raise NoReference("blame has no reference for its models")

    def _import_node(self, collector: Collector, event: events.NodeImport) -> Iterator[None]:
        if event.parent not in self._open:  # It is inside another node, or inside a step that is no import.
            return
        outputs = getattr(event.source, "output", [event.node.name])
        collector.at_node(first := next(filter(None, outputs), ""))
        yield
        if event.error is None:
            collector.at_node("")
            saved, values = self._open[event.parent]
            saved.last_converted = first
            if len(outputs) == 1:
                values[outputs[0]] = event.value
                if declared := _declared_type(event.value):
                    saved.types[outputs[0]] = declared
                elif isinstance(event.value, ir.Call) and ir.type_of(event.value) is None:
                    saved.untyped.add(outputs[0])

    def _save_uncalled(self) -> None:
        for saved, record in self._latest:
            if not saved.obstacle:
                saved.history = self._collector.save_alone(record)
                saved.write(self._folder)


def _without_weights(module: Any) -> Any:
    """The weights that wait for `detach_params` would be saved with every history."""
    function = functions_of(module).get("main")
    if function is None or "params" not in function.attrs:
        return module
    lighter = module.clone()
    lighter["main"] = function.without_attr("params")
    return lighter


def _declared_type(value: Any) -> DeclaredType | None:
    declared = ir.type_of(value) if isinstance(value, ir.Expr) else None
    if not isinstance(declared, ir.TensorType):
        return None
    sizes = getattr(declared.shape, "values", None)
    return str(declared.dtype or ""), None if sizes is None else list(map(_size, sizes))


def _size(size: Any) -> int | None:
    found = size if isinstance(size, numbers.Integral) else constant(size) if isinstance(size, ir.Expr) else None
    return None if found is None else int(found)
