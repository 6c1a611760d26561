"""Where a run's time went, and how its IR grew."""

from typing import Any

from tracer.render.words import printable
from tracer.store.passes import PassTree
from tracer.store.timeline import last_moment, spans_between
from tracer.viewer.questions import Question

_GRAINS = 1500


def spans(question: Question) -> dict[str, Any]:
    """Those between `from` and `to`, in nanoseconds."""
    reader = question.reader()
    whole = last_moment(reader)
    start, end = question.get("from", int, 0), question.get("to", int, whole)
    found = sorted(spans_between(reader, start, end, (end - start) // _GRAINS), key=lambda s: (s.started, -s.ended))
    busy = {span.thread for span in found}
    threads = sorted(reader.threads.values(), key=lambda thread: (not thread.main, thread.id))
    return {
        "end": whole,
        "threads": [
            {"id": each.id, "name": printable(f"{each.name}, process {each.process}")}
            for each in threads
            if each.id in busy
        ],
        "spans": [span._asdict() | {"text": printable(span.text[:200])} for span in found],
    }


def sizes(question: Question) -> dict[str, Any]:
    """The lines of IR after each pass that changed it."""
    reader = question.reader()
    nodes = [node for node in PassTree(reader).by_id.values() if node.after and node.after != node.before]
    leaves = [node for node in nodes if not any(child.after == node.after for child in node.children)]
    lines: dict[bytes, int] = {}

    def size(module: bytes) -> int:
        texts = [part.text for part in reader.listing(module).parts]
        lines.update((text, len(reader.text(text).splitlines())) for text in texts if text not in lines)
        return sum(map(lines.__getitem__, texts))

    return {
        "passes": [
            {"id": node.row.id, "name": printable(node.reference), "lines": size(node.after or b"")}
            for node in sorted(leaves, key=lambda node: node.row.ended or 0)
        ]
    }
