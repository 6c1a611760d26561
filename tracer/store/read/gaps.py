"""What a run's notes say that its record lacks."""

from collections.abc import Collection

from tracer.store.read.reader import RunReader


def dropped_text(count: int) -> str:
    return f"{count:,} {'store' if count == 1 else 'stores'} past routine_max_stores, counted and not kept"


def why_no_stores(reader: RunReader) -> str:
    run = reader.info
    if run.recorded_with().logs_stores:
        return f"run {run.id} holds no such store"
    return f"run {run.id} has no routine logs. Record with --log-level=2 --debug-log-from-routines, or TRACER=T"


def cache_notes(reader: RunReader) -> list[str]:
    """Those which say that the content of a cache is not recorded. That is no gap, since all reads of it are."""
    return [note.text for note in reader.of_kind("note") if "opaque_cache" in note.values()]


def unknown_tvm_notes(reader: RunReader) -> list[str]:
    """Those which say what is off with the program's TVM, where that leaves no gap."""
    notes = ((note.text, note.values()) for note in reader.of_kind("note"))
    return list(dict.fromkeys(text for text, fields in notes if "unknown_tvm" in fields and "gap" not in fields))


def gaps_in(reader: RunReader, kinds: Collection[str] | None = None) -> list[str]:
    """Each gap once, or those of some kinds. The stores that the calls dropped are added up."""
    texts, dropped = [], 0
    for note in reader.of_kind("note"):
        fields = note.values()
        if "gap" in fields and (kinds is None or fields["gap"] in kinds):
            if "dropped" in fields:
                dropped += fields["dropped"]
            else:
                texts.append(note.text)
    if (kinds is None or "record" in kinds) and (
        cut := sum(row.values()["count"] for row in reader.of_kind("truncated"))
    ):
        texts.append(
            f"{cut:,} {'entry' if cut == 1 else 'entries'} that tracer prune removed; a difference may begin there"
        )
    if (unread := reader.info.unread) and (kinds is None or "record" in kinds):
        texts.append(
            f"{unread:,} bytes of the record wait in its spool, until a tracer command can write to the database"
        )
    return [*dict.fromkeys(texts), *([dropped_text(dropped)] if dropped else [])]
