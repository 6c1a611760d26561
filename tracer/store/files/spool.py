"""A live run's folder beside the database. Each process appends its records to a file of its own there.

A record is with the operating system when `write` returns, so no crash or kill of the process loses it.
"""

import binascii
import contextlib
import enum
import errno
import fcntl
import os
import re
import resource
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import msgspec

from tracer.settings import secrets
from tracer.settings.resolve import Configuration
from tracer.store.files import permissions
from tracer.store.format.experiments import Change
from tracer.store.format.records import AnyRecord, Blob, Record, masked

CALL_RECORDS = ".calls"  # The suffix of the main file of a segment of the call log.
_READ_BYTES = 1 << 20
_LEAST_FILE_BYTES = 256 << 10  # Writing such a blob as base64 would take longer than making a file.
_BLOB = b'["blob","'
_LARGEST_ID_BLOCK = 8192
_encode = msgspec.json.Encoder().encode
_decoder = msgspec.json.Decoder(AnyRecord)


def out_of_the_way(descriptor: int) -> int:
    """Move a descriptor to a high number. If the program closes it, none of its own files will get that number."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, (limit if 0 < limit < 1024 else 1024) * 7 // 8)
    finally:
        os.close(descriptor)


class Channel(msgspec.Struct, frozen=True):
    """The pipe or pseudo-terminal that stands in for one of the program's output descriptors.

    If that descriptor led to a file or a device, `file` is a copy of it that the program inherits.
    """

    descriptor: int
    device: int
    inode: int
    file: "Channel | None" = None


class Manifest(msgspec.Struct, frozen=True):
    """What a process needs to know to join the run.

    `origin` is the run's start on the monotonic clock, and `owner` the process that began it.
    `launched` is true under `tracer run`, where the owner is not the program but its parent.
    """

    configuration: Configuration
    origin: int
    owner: int
    launched: bool
    channels: tuple[Channel, ...] = ()
    magic: bytes = b""
    keeps_sources: bool = False
    changes: tuple[Change, ...] = ()


class Ending(msgspec.Struct, frozen=True):
    """How a run ended. With a `refusal`, the program turned its input down, and the run is taken back."""

    status: str
    exit_code: int | None = None
    seconds: float | None = None
    refusal: str | None = None


class Counter(enum.IntEnum):
    """Totals that all the processes of a run share."""

    ENTRIES = 0
    LABELS = 1
    FAULTS = 2
    TENSOR_BYTES = 3
    STORES = 4
    REGISTERED = 5
    EXITING = 6  # The program has written its last record, and Python is shutting down.
    REMOVED_SEGMENTS = 7  # Some of the call log is in the database alone.


class Spool:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def of(cls, database: Path, key: str) -> "Spool":
        # Through UUID, so that a key read from a database can never name another folder.
        return cls(Path(f"{database.resolve()}-spool", uuid.UUID(key).hex))

    @property
    def database(self) -> Path:
        return self.folder.parent.with_name(self.folder.parent.name.removesuffix("-spool"))

    def create(self, manifest: Manifest) -> None:
        self.folder.parent.mkdir(
            permissions.allowed_mode(self.folder.parent, [self.database]), parents=True, exist_ok=True
        )
        self.folder.mkdir(permissions.allowed_mode(self.folder, [self.database]), parents=True)
        # Written now, so that a fault and the ending can still be told when the disk has filled up.
        self.append("counters", bytes(8 * len(Counter)))
        self.append("ending", b" " * 256)
        configuration = secrets.masked_configuration(manifest.configuration)
        self.append("manifest", _encode(msgspec.structs.replace(manifest, configuration=configuration)))

    def open(self, name: str, flags: int) -> int:
        """A descriptor of one of its files. A new one is no more readable than the folder."""
        return permissions.opener_like(self.folder)(self.folder / name, flags | os.O_CREAT)

    def append(self, name: str, content: bytes) -> None:
        with open(self.open(name, os.O_WRONLY | os.O_APPEND), "ab") as file:
            file.write(content)

    def manifest(self) -> Manifest:
        stored = msgspec.json.decode((self.folder / "manifest").read_bytes(), type=Manifest)
        return msgspec.structs.replace(stored, configuration=secrets.unmasked_configuration(stored.configuration))

    def set_ending(self, ending: Ending) -> None:
        """For whichever process closes the run."""
        with (self.folder / "ending").open("r+b") as file:
            file.write(_encode(ending).ljust(256))

    def ending(self) -> Ending | None:
        text = (self.folder / "ending").read_bytes()
        with contextlib.suppress(ValueError):  # It is blank until the end, and after a power cut it may be anything.
            return msgspec.json.decode(text, type=Ending)
        return None

    def hold(self) -> int:
        """Keep the run alive for as long as the returned descriptor stays open."""
        descriptor = out_of_the_way(os.open(self.folder / "manifest", os.O_RDONLY))
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        return descriptor

    @contextlib.contextmanager
    def start_lock(self, *, exclusive: bool = False) -> Iterator[None]:
        """The launcher holds it `exclusive` until the run is registered, and the program waits for it."""
        with (self.folder / "ending").open(
            "r+b" if exclusive else "rb"
        ) as file:  # NFS locks exclusively only for writers.
            fcntl.flock(file, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
            yield

    def is_held(self) -> bool:
        """Also where this user cannot find out, since a live run must never be taken for dead."""
        manifest = self.folder / "manifest"
        try:
            # NFS locks exclusively only for writers, and answers others with EBADF.
            with manifest.open("r+b" if os.access(manifest, os.W_OK) else "rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except OSError as error:
            if error.errno not in (errno.EWOULDBLOCK, errno.EACCES, errno.EBADF):
                raise
            return True
        return False

    def count_fault(self) -> bool:
        """Mark the run as incomplete, with a descriptor of its own. Returns whether it was whole until now."""
        with (self.folder / "counters").open("r+b") as file:
            before = os.pread(file.fileno(), 8, 8 * Counter.FAULTS)
            os.pwrite(file.fileno(), (1).to_bytes(8), 8 * Counter.FAULTS)
        return not any(before)

    def set_flag(self, counter: Counter) -> None:
        with (self.folder / "counters").open("r+b") as file:
            os.pwrite(file.fileno(), (1).to_bytes(8), 8 * counter)

    def set_registered(self) -> None:
        self.set_flag(Counter.REGISTERED)

    def is_registered(self) -> bool:
        """Whether the run has been entered in the database."""
        return bool(self.total(Counter.REGISTERED))

    def total(self, counter: Counter) -> int:
        return int.from_bytes((self.folder / "counters").read_bytes()[8 * counter : 8 * counter + 8])

    def files(self) -> list[Path]:
        return sorted(self.folder.glob("*.jsonl"))

    def call_segments(self) -> list[Path]:
        return sorted(self.folder.glob(f"*{CALL_RECORDS}"))

    def blob_path(self, blob_hash: bytes) -> Path:
        return self.folder / f"{blob_hash.hex()}.blob"

    def unrecorded_processes(self) -> list[str]:
        """Why some processes of the program are not in the run."""
        reasons = {path.read_text(errors="replace") for path in self.folder.glob("*.unrecorded")}
        return [f"a process ran unrecorded: {reason}" for reason in sorted(reasons)]

    def store_buffers(self) -> list[Path]:
        return list(self.folder.glob("*.tray"))  # The suffix is part of the format, as a spool can outlive a release.

    def store_buffer_path(self, thread: int) -> Path:
        return self.folder / f"{thread}.tray"

    def stream_name(self, store_buffer: str) -> str:
        """The file for one thread's routine lines, named after the database, the run and the thread."""
        return f"{Path(self.folder.parent.name).stem}-{self.folder.name[:8]}-{store_buffer}.log"

    def blob_hashes(self) -> Iterator[bytes]:
        """Those of all the blobs that the run has sent so far."""
        for path in self.files():
            with path.open("rb") as file:
                starts = (line[len(_BLOB) : len(_BLOB) + 24] for line in file if line.startswith(_BLOB))
                for start in starts:
                    with contextlib.suppress(ValueError):
                        yield binascii.a2b_base64(start)

    def cut_files(self) -> Iterator[Path]:
        """Those that do not end with a whole line."""
        for path in self.files():
            with path.open("rb") as file:
                if (size := file.seek(0, os.SEEK_END)) and os.pread(file.fileno(), 1, size - 1) != b"\n":
                    yield path

    def size(self) -> int:
        size = sum(path.stat().st_size for path in self.files())
        for path in self.call_segments():
            with contextlib.suppress(FileNotFoundError):  # It has just been moved into the database.
                size += path.stat().st_size
        return size

    def remove(self) -> None:
        import shutil  # It loads three libraries of compression, and only the process that closes a run needs it.

        shutil.rmtree(self.folder, ignore_errors=True)
        with contextlib.suppress(OSError):  # Other runs may be live.
            self.folder.parent.rmdir()


class SpoolWriter:
    """One process's file in a spool. Threads may share it; a forked child needs a new one."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._counters = out_of_the_way(os.open(spool.folder / "counters", os.O_RDWR))
        self._counter_lock = threading.RLock()
        name = f"{time.monotonic_ns():020}-{os.getpid()}.jsonl"
        self._file = out_of_the_way(spool.open(name, os.O_WRONLY | os.O_EXCL | os.O_APPEND))
        self._line_start = b""
        self._ids = iter(range(0))
        self._id_block = 8
        self._secrets = secrets.known()

    def write(self, record: Record) -> None:
        if self._secrets.values:
            record = masked(record, self._secrets)
        line = self._line_start + _encode(record) + b"\n"
        if os.write(self._file, line) != len(line):
            self._line_start = b"\n"  # If there is room again, no record must run on from the cut one.
            raise OSError("the disk is full")

    def write_blob(self, blob_hash: bytes, data: bytes | memoryview, *, is_text: bool) -> None:
        if len(data) < _LEAST_FILE_BYTES:
            return self.write(Blob(blob_hash, is_text, data))  # type: ignore[arg-type]
        # Not truncated: if another process has sent the same blob, this writes the same bytes again.
        with open(self._spool.open(self._spool.blob_path(blob_hash).name, os.O_WRONLY), "wb") as file:
            file.write(data)
        return self.write(Blob(blob_hash, is_text, b"", is_in_a_file=True))

    def add(self, counter: Counter, amount: int) -> int:
        """Add to a shared total, and return what it was before."""
        with self._counter_lock:
            fcntl.lockf(self._counters, fcntl.LOCK_EX)
            try:
                before = int.from_bytes(os.pread(self._counters, 8, 8 * counter))
                os.pwrite(self._counters, (before + amount).to_bytes(8), 8 * counter)
            finally:
                fcntl.lockf(self._counters, fcntl.LOCK_UN)
        return before

    def new_id(self) -> int:
        """An entry id that no other process of the run will use."""
        for entry_id in self._ids:
            return entry_id
        # Blocks start small, so that the ids of a short run stay short.
        size = self._id_block = min(2 * self._id_block, _LARGEST_ID_BLOCK)
        first = self.add(Counter.ENTRIES, size) + 1
        self._ids = iter(range(first + 1, first + size))
        return first

    def close(self) -> None:
        descriptors = self._file, self._counters
        # A thread that is still logging must fail, not write to whatever reuses the number.
        self._file = self._counters = -1
        for descriptor in descriptors:
            os.close(descriptor)


class RecordBatch(msgspec.Struct):
    records: list[AnyRecord]
    end: int
    damaged: int = 0


def read_batches(path: Path, start: int, stop: int) -> Iterator[RecordBatch]:
    """The whole lines of a spool file from byte `start`, until `stop` is passed."""
    with path.open("rb") as file:
        file.seek(start)
        while start < stop:
            data = file.read(_READ_BYTES) + file.readline()
            data = data[: data.rfind(b"\n") + 1]
            if not data:
                return
            start += len(data)
            file.seek(start)
            yield _decoded(data, start)


def _decoded(data: bytes, end: int) -> RecordBatch:
    with contextlib.suppress(ValueError, RecursionError):
        return RecordBatch(_decoder.decode_lines(data), end)
    batch = RecordBatch([], end)
    # A power cut can leave zeros in place of a stretch of the file, line ends and all.
    for line in filter(None, re.sub(rb"\0+", b"\0\n", data).split(b"\n")):
        try:
            batch.records.append(_decoder.decode(line))
        except (ValueError, RecursionError):
            batch.damaged += 1
    return batch
