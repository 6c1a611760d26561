"""Where the time went in a run, or in two, and how its IR grew."""

import functools
from collections.abc import Iterator
from typing import Any

from tracer.query.stats import stats_of
from tracer.store.read.passes import PassTree
from tracer.store.read.reader import RunReader
from tracer.store.read.timeline import TimeSpan, extent, last_moment, spans_between
from tracer.text.model_nodes import last_node_text
from tracer.text.words import phrases, printable
from tracer.viewer.links import ir_link, node_links
from tracer.viewer.request import ApiRequest

_RESOLUTION = 1500
_MARGIN = 0.02
_MOST_COSTS = 12  # Of each kind, from each run.


def spans(request: ApiRequest) -> dict[str, Any]:
    """Those between `from` and `to`, in nanoseconds; by default, from the first span to the last.

    Those of the run `with` are moved, so that the first spans of both begin together.
    """
    readers = _readers(request)
    extents = {name: found for name, reader in readers.items() if (found := extent(reader))}
    first = next(iter(extents.values()), (0, 0))[0]
    length = max((ended - started for started, ended in extents.values()), default=0)
    margin = max(int(length * _MARGIN), 500)
    start, end = request.get("from", int, max(first - margin, 0)), request.get("to", int, first + length + margin)
    lanes = [
        lane | {"run": name}
        for name, (started, _) in extents.items()
        for lane in _lanes(readers[name], start, end, first - started)
    ]
    last = max(first + length + margin, *map(last_moment, readers.values()))
    return {"range": [start, end], "end": last, "is_timed": bool(extents), "lanes": lanes}


def costs(request: ApiRequest) -> dict[str, Any]:
    """The costliest functions, kernels and passes. Each has its figures in the run `with`, if any, and in the run."""
    runs = [dict(_costs(reader)) for reader in _readers(request).values()][::-1]
    found = []
    for kind in ("function", "kernel", "launch", "pass"):
        names = (name for run in runs[::-1] for name in [key[1] for key in run if key[0] == kind][:_MOST_COSTS])
        found += [
            {"kind": kind, "name": printable(name), "runs": [run.get((kind, name)) for run in runs]}
            for name in dict.fromkeys(names)
        ]
    return {"costs": found}


def _readers(request: ApiRequest) -> dict[str, RunReader]:
    """By their names in the address."""
    names = ["run", "with"] if request.optional("with", str) else ["run"]
    return {request.get(name, str): request.reader(name) for name in names}


def _lanes(reader: RunReader, start: int, end: int, shift: int) -> Iterator[dict[str, Any]]:
    """One for each thread. Its spans come in the order they began, outer ones first."""

    def described(span: TimeSpan) -> dict[str, Any]:
        row = reader.entry(span.id) if span.kind == "call" and span.merged == 1 else None
        name = f"launch of {span.text}" if row and row.is_launch else span.text
        text = printable(phrases([row and last_node_text(reader.nodes.of_call(row)), name], ": ")[:200])
        return span._replace(text=text, started=span.started + shift, ended=span.ended + shift)._asdict()

    by_thread: dict[int, list[dict[str, Any]]] = {}
    found = spans_between(reader, start - shift, end - shift, (end - start) // _RESOLUTION)
    for span in sorted(found, key=lambda span: (span.started, -span.ended, span.id)):
        by_thread.setdefault(span.thread, []).append(described(span))
    for thread in sorted(reader.threads.values(), key=lambda thread: (not thread.main, thread.id)):
        if thread.id in by_thread:
            yield {"name": printable(f"{thread.name}, process {thread.process}"), "spans": by_thread[thread.id]}


def _costs(reader: RunReader) -> Iterator[tuple[tuple[str, str], dict[str, Any]]]:
    """By kind and name, the costliest first. A pass has its own time, without that of the passes inside it."""
    stats = stats_of(reader)
    for kind, calls in [("function", stats.functions), ("kernel", stats.kernels), ("launch", stats.launches)]:
        for call in calls:
            figures = {"count": call.count, "seconds": call.seconds, "nodes": last_node_text(call.nodes)}
            yield (kind, call.name), figures | {"link": next(iter(node_links(call.nodes)), None)}
    slowest = {row.text: row.id for row in sorted(reader.of_kind("pass"), key=lambda row: row.seconds or 0.0)}
    for each in stats.passes:
        to = ir_link(each.name, slowest[each.name], None)
        yield ("pass", each.name), {"count": each.count, "seconds": each.own_seconds, "link": to}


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
