"""Where a run's time went, and how its IR grew."""

import functools
from typing import Any

from tracer.store.read.passes import PassTree
from tracer.store.read.timeline import TimeSpan, last_moment, spans_between
from tracer.text.model_nodes import last_node_text
from tracer.text.words import phrases, printable
from tracer.viewer.request import ApiRequest

_RESOLUTION = 1500


def spans(request: ApiRequest) -> dict[str, Any]:
    """Those between `from` and `to`, in nanoseconds."""
    reader = request.reader()
    whole = last_moment(reader)
    start, end = request.get("from", int, 0), request.get("to", int, whole)
    found = sorted(spans_between(reader, start, end, (end - start) // _RESOLUTION), key=lambda s: (s.started, -s.ended))
    busy = {span.thread for span in found}
    threads = sorted(reader.threads.values(), key=lambda thread: (not thread.main, thread.id))

    def text(span: TimeSpan) -> str:
        row = reader.entry(span.id) if span.kind == "call" and span.merged == 1 else None
        name = f"launch of {span.text}" if row and row.is_launch else span.text
        return printable(phrases([row and last_node_text(reader.nodes.of_call(row)), name], ": ")[:200])

    return {
        "end": whole,
        "threads": [
            {"id": each.id, "name": printable(f"{each.name}, process {each.process}")}
            for each in threads
            if each.id in busy
        ],
        "spans": [span._asdict() | {"text": text(span)} for span in found],
    }


def sizes(request: ApiRequest) -> dict[str, Any]:
    """The lines of IR after each pass that changed it."""
    reader = request.reader()
    nodes = [node for node in PassTree(reader).by_id.values() if node.after and node.after != node.before]
    leaves = [node for node in nodes if not any(child.after == node.after for child in node.children)]
    count_lines = functools.cache(lambda text: len(reader.text(text).splitlines()))
    functions: dict[str, int] = {}
    total, passes = 0, []
    for node in sorted(leaves, key=lambda node: node.row.ended or 0):
        before, after = (reader.listing(module or b"") for module in (node.before, node.after))
        # A pass of TVM's holds the whole module, and one in another compiler's dump only the functions that it saw.
        replaced = list(functions) if after.language == "tvmscript" else before.names() + after.names()
        total -= sum(functions.pop(name, 0) for name in replaced)
        for part in after.parts:
            functions[part.name] = functions.get(part.name, 0) + count_lines(part.text)
            total += count_lines(part.text)
        passes.append({"id": node.row.id, "name": printable(node.reference), "lines": total})
    return {"passes": passes}
