"""Keeping each imported model, so that the analyser can run it without TVM."""

import contextlib
from collections.abc import Iterator

from tracer.adapter import events
from tracer.diagnosis.collect.collector import Collector
from tracer.diagnosis.collect.step_sources import StepSources


class Imports:
    def __init__(self, collector: Collector, sources: StepSources) -> None:
        self._sources = sources
        collector.subscriber.on(events.Import)(self._import)
        collector.subscriber.on(events.NodeImport)(self._import_node)

    def _import(self, collector: Collector, event: events.Import) -> Iterator[None]:
        if collector.open_steps() or event.importer != "from_onnx":
            return
        import onnx

        options = self._sources.call("", event.args, event.kwargs) or "()"
        record = collector.begin(event, "import", "from_onnx", None, event.script_line)
        with contextlib.suppress(Exception):  # Above 2 GB. The analyser then says that it has no model.
            onnx.save(event.model, collector.journal.folder / f"model-{record.step.use}.onnx")
            (collector.journal.folder / f"model-{record.step.use}.options").write_text(options[1:-1])
        yield
        record.node_values = event.node_values
        collector.end(event, event.after)

    def _import_node(self, collector: Collector, event: events.NodeImport) -> Iterator[None]:
        collector.at_node(f"{event.node.name}\n{event.node.op}")
        yield
        if event.error is None:
            collector.at_node("")
