"""From `--skip` and `--replace` to the changes of an experiment, and the check that each was made."""

import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from tracer.errors import TracerError, suggestion
from tracer.recording.opening import OpenRun
from tracer.settings import secrets
from tracer.store.database import catalog
from tracer.store.database.connection import Connection
from tracer.store.files.spool import SpoolWriter
from tracer.store.format import records
from tracer.store.format.experiments import APPLIED, CODE, EDIT_ROLE, REPLACED, Change
from tracer.store.format.fields import clean_text
from tracer.store.format.listings import Listing, Part
from tracer.store.read.reader import RunReader

_LARGEST_EDIT = 256 << 20


def changes_from(skipped: Iterable[str], replacements: Iterable[str]) -> tuple[Change, ...]:
    """A replacement reads `PASS=FILE` or `code=FILE`."""
    changes = [Change("skip", name.strip()) for name in skipped]
    for each in replacements:
        target, _, file = each.partition("=")
        if not (target and file):
            raise TracerError(f"--replace cannot be {each!r}. It takes PASS=FILE or code=FILE.")
        changes.append(replacement(CODE if target.strip().lower() == CODE else target.strip(), file))
    for change in changes:
        if change.kind == "replace" and Change("skip", change.target) in changes:
            raise TracerError(f"{change.target} is both left out and replaced. Choose one.")
    return tuple(dict.fromkeys(changes))


def replacement(target: str, file: str) -> Change:
    try:
        if (path := Path(file).expanduser()).stat().st_size > _LARGEST_EDIT:
            raise TracerError(f"{file} has over {_LARGEST_EDIT >> 20} MiB. Edit one function, with --function.")
        text = path.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise TracerError(f"cannot read the edit {file}: {reason}. Check the path, and save it as UTF-8.") from None
    if not text.strip():
        printer = "code" if target == CODE else f"ir --after {target}"
        raise TracerError(f"the edit {file} is empty. Start from what `tracer {printer}` prints.")
    return Change("replace", target, file, text)


def keep_edits(run: OpenRun) -> None:
    with contextlib.closing(SpoolWriter(run.spool)) as writer:
        for change in (each for each in run.changes if each.text):
            text = secrets.known().masked(change.text).encode()
            listing = msgspec.json.encode(
                Listing("source", (Part(clean_text(change.file), records.content_hash(text)),))
            )
            for blob in (text, listing):
                writer.write(records.Blob(records.content_hash(blob), True, blob))
            writer.write(records.Attachment(records.TOP, _role_of(change), records.content_hash(listing)))


def kept_changes(reader: RunReader) -> list[Change]:
    """Those of a run, with their texts."""
    changes = []
    replaced = dict(row.values()[REPLACED] for row in reader.of_kind("note") if REPLACED in row.values())
    for position, change in enumerate(experiment.changes if (experiment := reader.info.experiment) else ()):
        listing = reader.attachments.get((records.TOP, _role_of(change)))
        text = reader.text(reader.listing(listing).parts[0].text) if listing else ""
        functions = tuple((name, digest) for name, digest in replaced.get(position, ()))
        changes.append(msgspec.structs.replace(change, text=text, builds_on_earlier=True, functions=functions))
    return changes


def unmade_changes(run: OpenRun) -> list[Change]:
    made: list[str] = []
    with contextlib.suppress(OSError):
        made = (run.spool.folder / APPLIED).read_text().split()
    return [each for position, each in enumerate(run.changes) if str(position) not in made]


def unmatched(run: OpenRun, changes: Sequence[Change]) -> TracerError:
    change, names = changes[0], list[str]()
    with contextlib.suppress(TracerError), contextlib.closing(Connection(run.database)) as connection:
        if info := catalog.run_with_key(connection, run.key):
            names = [row.text for row in RunReader(connection, info).of_kind("pass")]
    name = change.target.rpartition("#")[0] or change.target
    uses = sum(name in (each, each.rpartition(".")[2]) for each in names)
    if change.target == CODE:
        reason = f"no LLVM IR, C or CUDA that the program generated has a function of {change.file}."
    elif uses and change.kind == "replace" and any(change.names(each, uses) or name == change.target for each in names):
        reason = f"no module after {change.target} has a function of {change.file}."
    elif uses:
        reason = f"the last use of that pass is {name}#{uses}."
    else:
        reason = f"the program ran no such pass.{suggestion(name, set(names))}"
    return TracerError(f"{change} matched nothing, so run {run.id} lacks that change: {reason}")


def _role_of(change: Change) -> str:
    return clean_text(f"{EDIT_ROLE}{change.target}={change.file}")
