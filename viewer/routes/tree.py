"""A run's tree, a page at a time."""

import itertools
import re
from typing import Any

import msgspec

from tracer.errors import TracerError
from tracer.render.run.descriptions import Describer
from tracer.render.run.view import Marks, View
from tracer.settings.schema import DEFAULTS, Settings
from tracer.store.format.fields import value_text
from tracer.store.format.records import TOP
from tracer.store.read.reader import Row, RunReader
from tracer.store.read.stores import StoreLog
from tracer.store.read.tree_order import entries_after, entries_before
from tracer.text.items import Item, Omission, Page, Shown
from tracer.text.model_nodes import node_text
from tracer.text.settings import shown_settings
from tracer.text.stores import naming_for
from tracer.text.words import duration, place_text, printable, shortened
from tracer.viewer.links import entry_links
from tracer.viewer.request import ApiRequest, ResultCache, edition_of, pieces
from tracer.viewer.searching import SearchedContents

_PAGE = 100
_MOST_LINES = 200
_MOST_HITS = 20
_LONGEST_PIECE = 1000

_highlights: ResultCache[Marks] = ResultCache(4)


def children(request: ApiRequest) -> dict[str, Any]:
    """The first of a `parent`; or those at the `end`, `after`, `before`, `around` or `since` a child."""
    view, parent = _view(request), request.get("parent", int, TOP)
    if (since := request.optional("since", int)) is not None:
        earlier = view.page(parent, 1, before=since)
        beside = _last_id(earlier.items[-1]) if earlier.items else None
        page = view.page(parent, _PAGE, after=beside)
    elif (around := request.optional("around", int)) is not None:
        page = _page_around(view, parent, around)
    else:
        after, before = request.optional("after", int), request.optional("before", int)
        page = view.page(parent, _PAGE, after=after, before=before, from_end=request.get("end", bool, False))
    describer = Describer(view, most_lines=_MOST_LINES)
    items = [_item(describer, each) for each in page.items]
    return page._asdict() | {"items": items, "matches": len(view.highlights.own)}


def stores(request: ApiRequest) -> dict[str, Any]:
    """A page of a `call`'s routine lines, `from` a number on; by default the first that truncation leaves."""
    reader = request.reader()
    call = _row(reader, request.get("call", int))
    count = reader.store_count(call.id)
    first = request.get("from", int, max(count - request.get("truncate", int, count), 0))
    naming = naming_for(reader, labelled=False)
    lines = [printable(naming.store(each)) for each in StoreLog(reader).numbered(call, range(first, first + _PAGE))]
    return {"first": first, "count": count, "page": _PAGE, "lines": lines}


def entry(request: ApiRequest) -> dict[str, Any]:
    """All about one `entry`, with the `path` of ids that leads to it, and the lines inside it that match `text`."""
    reader = request.reader()
    settings = _settings(request, reader, request.optional("text", str))
    row = _plain_view(reader).drawn_entry(_row(reader, request.get("entry", int)))
    thread = reader.threads.get(row.thread)
    schedules = reader.nodes.schedules().get(row.text, []) if row.kind == "call" else []
    facts = {
        "nodes": "\n".join(map(node_text, reader.nodes.of_call(row))),
        "schedule": " or ".join(each or "none" for each in schedules),
        "status": row.status,
        "began": f"{row.started / 1e9:.6f} s into the run",
        "took": duration(row.seconds),
        "level": row.level,
        "logger": row.logger,
        "thread": thread and f"{thread.name}, process {thread.process}",
        "place": place_text(reader.place(row.place)),
    }
    fields = {name: value if isinstance(value, str) else value_text(value) for name, value in row.values().items()}
    return {
        "id": row.id,
        "kind": row.kind,
        "text": _lines(row.text),
        "path": [above.id for above in reader.ancestors(row)][::-1],
        "facts": [(printable(str(name)), _lines(text)) for name, text in [*facts.items(), *fields.items()] if text],
        "has_ir": any(reader.attachment(row.id, role) for role in ("before", "code")),
        "links": entry_links(reader, row),
        "hits": list(itertools.islice(SearchedContents(reader, settings).hits(row), _MOST_HITS + 1)),
        "most_hits": _MOST_HITS,
    }


def links(request: ApiRequest) -> dict[str, Any]:
    """Where an `entry` leads in the other views."""
    reader = request.reader()
    return {"links": entry_links(reader, _row(reader, request.get("entry", int)))}


def search(request: ApiRequest) -> dict[str, Any]:
    """The next entry after one, or with `back` before it, that a highlight of `text` would match."""
    reader, start = request.reader(), request.optional("entry", int)
    contents = SearchedContents(reader, _settings(request, reader, request.get("text", str)))
    walk = entries_before if request.get("back", bool, False) else entries_after
    rows = _plain_view(reader).drawn(walk(reader, None if start is None else _row(reader, start)))
    return {"entry": next((row.id for row in rows if contents.matches(row)), None)}


def controls(reader: RunReader) -> dict[str, Any]:
    """How the tree starts out: as the settings of `tracer view`, or else those of the run, have it."""
    settings = shown_settings(reader)
    terms, pattern = settings.debug_highlights, settings.debug_highlight_pcre
    either = "|".join([*(re.escape(term) for term in (terms or "").split("|") if term), f"(?:{pattern})"])
    found = {
        "highlight": either if terms and pattern else terms or pattern,
        "regex": bool(pattern) or None,
        "prune": settings.debug_log_prune_upto,
        "truncate": settings.debug_log_truncate_children,
    }
    return {name: value for name, value in found.items() if value is not None}


def _plain_view(reader: RunReader) -> View:
    """Without highlights, which would read the whole run."""
    return View(reader, DEFAULTS)


def _view(request: ApiRequest) -> View:
    reader = request.reader()
    settings = _settings(request, reader, request.optional("highlight", str))
    found = None
    if any(pattern := (settings.debug_highlights, settings.debug_highlight_pcre)):
        matches = filter(SearchedContents(reader, settings).matches, _plain_view(reader).drawn(reader.in_any_order()))
        found = _highlights.get((edition_of(reader), pattern), lambda: Marks(reader, matches))
    return View(reader, settings, fold=not request.get("unfold", bool, False), highlights=found)


def _settings(request: ApiRequest, reader: RunReader, sought: str | None) -> Settings:
    """Unless it is a `regex`, `|` separates literal terms."""
    is_regex = request.get("regex", bool, False)
    prune, truncate = (request.optional(name, int) for name in ("prune", "truncate"))
    if min(prune or 0, truncate or 0) < 0:
        raise TracerError("prune and truncate cannot be negative. Clear them, or give a count.")
    return msgspec.structs.replace(
        shown_settings(reader),
        debug_highlights=None if is_regex else sought,
        debug_highlight_pcre=sought if is_regex else None,
        debug_log_prune_upto=prune,
        debug_log_truncate_children=truncate,
    )


def _item(describer: Describer, item: Item) -> dict[str, Any]:
    line = [each._replace(text=shortened(each.text, _LONGEST_PIECE)) for each in pieces(describer.line(item))]
    found: dict[str, Any] = {"line": line, "highlight": item.highlight}
    if isinstance(item, Omission):
        return found | {"omitted": item.reason, "first": item.first, "folded": item.is_fold}
    row, reader = item.row, describer.view.reader
    store_count = reader.store_count(row.id) if row.kind == "call" else 0
    lines = () if store_count and not item.is_match else describer.lines_under(item)
    return found | {
        "id": row.id,
        "match": item.is_match,
        "time": describer.wording.time_tag(row.started).strip(),
        "status": row.status,
        "opens": bool(row.status and reader.child_count(row.id, most=1)),
        "stores": store_count,
        "under": list(map(pieces, itertools.islice(lines, _MOST_LINES + 1))),
    }


def _page_around(view: View, parent: int, child: int) -> Page:
    """The first page if that shows the child, since a page that is read backward folds other calls."""
    first = view.page(parent, _PAGE)
    if any(isinstance(item, Shown) and item.row.id == child for item in first.items):
        return first
    earlier, later = view.page(parent, _PAGE // 2, before=child), view.page(parent, _PAGE, after=child)
    middle = view.item(view.drawn_entry(_row(view.reader, child)))
    return Page([*earlier.items, middle, *later.items], earlier.before, later.after)


def _last_id(item: Item) -> int | None:
    return item.stored_as or item.last if isinstance(item, Omission) else item.row.id


def _lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def _row(reader: RunReader, entry: int) -> Row:
    if (row := reader.entry(entry)) is None:
        raise TracerError(f"run {reader.info.id} has no entry {entry}. It may have been pruned; choose another.")
    return row
