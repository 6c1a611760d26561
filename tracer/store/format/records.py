"""What a recorded process writes to its spool, one JSON line each.

Times are nanoseconds since the run began. Hashes name blobs. An entry's id is final from the start,
so a record can move into the database without reference to any other.
"""

from typing import Any, TypeVar

import msgspec
import xxhash

from tracer.errors import TracerError
from tracer.settings.secrets import Secrets

TEMPORARY_NAMES = "temporary_names"  # A key among the facts of a run.
CPU_SECONDS = "cpu_seconds"  # A field of a pass, a code generation or a call: the processor time of its thread.
MEASURED = "measured"  # A field of a timed call: the time evaluator's results, each in seconds a call.
LAUNCH_ONLY = "launch_only"  # A field of a call on a device, which may go on after the call has returned.
CALL_LOGGER = "runtime"
TOP = 0  # The parent of the entries at depth 1.


class Record(msgspec.Struct, array_like=True, gc=False):
    pass


class EntryRecord(Record, tag="entry"):
    """A node of the run's tree. With a status of `unfinished`, it is a span that an `End` will close."""

    id: int
    parent: int
    kind: str
    started: int
    thread: int
    place: int
    text: str = ""
    fields: str = "{}"
    level: str = ""
    logger: str = ""
    status: str = ""


class End(Record, tag="end"):
    """The end of a span. `fields` are added to those that it began with; `started` corrects its start."""

    entry: int
    ended: int
    status: str
    started: int | None
    fields: str = "{}"


class Thread(Record, tag="thread"):
    """`main` is true for the main thread of the program's first process."""

    id: int
    process: int
    name: str
    main: bool


class Place(Record, tag="place"):
    id: int
    file: str
    function: str
    line: int
    end_line: int
    column: int
    end_column: int


class Blob(Record, tag="blob"):
    hash: bytes
    is_text: bool
    data: bytes
    is_in_a_file: bool = False  # In the spool, a large one has a file of its own, and no `data`.


class Attachment(Record, tag="attachment"):
    """Ties a listing to an entry, in the role `before` or `after` a pass, or as generated `code`."""

    entry: int
    role: str
    listing: bytes


class TensorRecord(Record, tag="tensor"):
    """A tensor in the role `input`, `output` or `field`. Its blob is `hash`, unless only a `sample` was kept.

    If not even that was, `sample` is empty and `hash` is its fingerprint.
    """

    entry: int
    role: str
    position: int
    name: str
    label: str
    dtype: str
    shape: str
    hash: bytes
    sample: bytes | None
    summary: str
    address: int


class Chunk(Record, tag="chunk"):
    """`count` stores of one call, from its store number `first` on. `sites` is the blob that describes them."""

    call: int
    first: int
    count: int
    sites: bytes
    bounds: str
    data: bytes


class Facts(Record, tag="facts"):
    """Something learnt about the run as a whole, such as the version of TVM that it loaded."""

    facts: dict[str, Any]


AnyRecord = EntryRecord | End | Thread | Place | Blob | Attachment | TensorRecord | Chunk | Facts


def content_hash(data: bytes | memoryview) -> bytes:
    import hashlib  # It loads OpenSSL, which a program that records no text or tensor need not wait for.

    return hashlib.sha256(data).digest()[:16]


# What tells one tensor from another as the program runs. It is fifteen times as quick, but anyone can forge it.
fingerprint_of = xxhash.xxh3_128_digest


def masked(record: Record, secrets: Secrets) -> Record:
    """Without the secrets that the program has repeated in its output, its logs or an error."""
    if isinstance(record, EntryRecord):
        return msgspec.structs.replace(
            record, text=secrets.masked(record.text), fields=secrets.masked_json(record.fields)
        )
    if isinstance(record, End):
        return msgspec.structs.replace(record, fields=secrets.masked_json(record.fields))
    return record


T = TypeVar("T")


def decoded(data: str | bytes, form: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=form)
    except (ValueError, RecursionError) as error:
        raise damaged_record(str(error)) from None


def damaged_record(detail: str) -> TracerError:
    return TracerError(f"a record of this run is damaged ({detail}). Restore it from a copy, or record again.")
