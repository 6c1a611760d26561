"""The passes of a run, and what each did to the IR."""

from typing import Any

from tracer.errors import TracerError
from tracer.query import lineage
from tracer.render.diff.texts import function_stretches
from tracer.store.format.listings import MODULE, Listing, changed_functions
from tracer.store.read.passes import PassNode, PassTree
from tracer.store.read.reader import Row, RunReader
from tracer.text.model_nodes import nodes_text
from tracer.text.settings import fill_limit_for
from tracer.text.words import duration, printable
from tracer.viewer.diff_rows import DiffRows
from tracer.viewer.request import ApiRequest, ResultCache
from tracer.viewer.routes.findings import mark_rows

_diff_rows: ResultCache[DiffRows] = ResultCache(4)


def listed(request: ApiRequest) -> dict[str, Any]:
    """With the entries of generated code after them."""
    reader = request.reader()
    tree = PassTree(reader)
    passes = [_item(reader, node) for node in tree.by_id.values()]
    return {"passes": [*passes, *(_code_item(row) for row in _code_entries(reader))]}


def diff_rows(request: ApiRequest) -> dict[str, Any]:
    """One `function`, or those that the pass changed if it lacks that; all, if it changed none."""
    reader, function = request.reader(), request.optional("function", str)
    sides = _sides(reader, request.get("pass", int))
    before, after = map(reader.listing, sides)
    changed, names = changed_functions(before, after), list(dict.fromkeys(after.names() + before.names()))
    chosen, limit = [function] if function in names else changed or names, fill_limit_for(reader)

    def make() -> DiffRows:
        functions = ((name, function_stretches(reader, (before, after), name, limit)) for name in chosen)
        return DiffRows(after.language, functions)

    answer = _diff_rows.get((sides, function, limit), make).answer(request)
    if "rows" in answer:
        mark_rows(reader, request.get("pass", int), answer["rows"])
        return answer
    sites = reader.nodes.at(row) if (row := reader.entry(request.get("pass", int))) else None
    nodes = [(name, text) for name in names if sites and (text := nodes_text(sites.of_kernel(name), 60))]
    return answer | {"shown": chosen, "changed": changed, "functions": sorted(names), "nodes": nodes}


def history(request: ApiRequest) -> dict[str, Any]:
    """The passes that changed a function, then the code that was generated for it."""
    reader, function = request.reader(), request.get("function", str)
    passes = [_item(reader, each.node) | {"depth": 1} for each in lineage.versions(reader, PassTree(reader), function)]
    code = (row for row in _code_entries(reader) if _code(reader, row).named(function))
    return {"passes": [*passes, *map(_code_item, code)]}


def origin(request: ApiRequest) -> dict[str, Any]:
    """The pass that wrote a `line` of the IR on one `side` of a pass, and the line's number there."""
    reader, function = request.reader(), request.get("function", str)
    tree = PassTree(reader)
    node = tree.find(request.get("pass", int))
    module = _sides(reader, node.row.id)[request.get("side", str) == "b"]
    found = lineage.origin(reader, tree, function, reader.listing(module), request.get("line", int) - 1, node)
    return {"pass": found and _item(reader, found.node), "line": found and found.line + 1}


def _sides(reader: RunReader, entry: int) -> tuple[bytes, bytes]:
    """Where only one side is in the record, it stands for both."""
    before, after, code = (reader.attachments.get((entry, role)) for role in ("before", "after", "code"))
    if not (known := before or after or code):
        why = "It is not stored yet." if reader.info.is_live else "The tree has a note that says why."
        raise TracerError(f"run {reader.info.id} holds no IR for entry {entry}. {why}")
    return known, after or known


def _item(reader: RunReader, node: PassNode) -> dict[str, Any]:
    return {
        "id": node.row.id,
        "name": printable(node.reference),
        "depth": node.depth,
        "status": node.row.status,
        "took": duration(node.row.seconds),
        "changed": sum(name != MODULE for name in node.changed(reader)),
        "idle": node.is_idle,
        "wrapper": _is_wrapper(reader, node),
        "missing": [side for side in ("before", "after") if getattr(node, side) is None],
    }


def _is_wrapper(reader: RunReader, node: PassNode) -> bool:
    """Whether its inner passes do its work. Those of tilelang's `LowerTileOp` work on functions of their own."""
    inner = [child for child in node.children if child.before != child.after and child.row.parent == node.row.id]
    if not (inner and node.before):
        return bool(inner)
    names = set(reader.listing(node.before).names())
    return any(not child.before or names.intersection(reader.listing(child.before).names()) for child in inner)


def _code_entries(reader: RunReader) -> list[Row]:
    return [row for row in reader.of_kind("codegen") if (row.id, "code") in reader.attachments]


def _code(reader: RunReader, row: Row) -> Listing:
    return reader.listing(reader.attachments[row.id, "code"])


def _code_item(row: Row) -> dict[str, Any]:
    name = f"generated code ({printable(row.text)})"
    return {"id": row.id, "name": name, "depth": 1, "status": row.status, "took": duration(row.seconds), "code": True}
