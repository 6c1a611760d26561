"""Moving a live run's records into the database, in the background, and looking for processes that it misses."""

import contextlib
import itertools
import threading
import time
from pathlib import Path

from tracer.errors import TracerError
from tracer.recording.unjoined import ProcessTree, UnjoinedProcesses
from tracer.store.files.spool import Counter, Spool

_LOOK_EVERY_SECONDS = 0.05
_LOOKS_A_SEARCH = 4  # A search for processes reads /proc. One that loads TVM lives far longer than this.
# Larger batches compress better, and smaller ones leave less to wait for at the end.
_BATCH_SECONDS = 2.0
_BATCH_BYTES = 4 << 20


class Ingester:
    def __init__(self, database: Path, spool: Spool, processes: ProcessTree) -> None:
        self._database, self._spool, self._unjoined = database, spool, UnjoinedProcesses(spool, processes)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Let the batch that is under way finish."""
        self._stopping.set()
        self._thread.join()
        with contextlib.suppress(OSError):  # A short run has had no look yet.
            self._unjoined.report()

    def _run(self) -> None:
        moved, moved_at, has_exited = 0, time.monotonic(), False
        looks = itertools.count(1)
        while not self._stopping.wait(_LOOK_EVERY_SECONDS):
            with contextlib.suppress(TracerError, OSError):  # What fails now is tried again, and told, at the end.
                if next(looks) % _LOOKS_A_SEARCH == 0:
                    self._unjoined.report()
                waiting = (lines := sum(path.stat().st_size for path in self._spool.files())) - moved
                # Unloading TVM takes long enough to store the last batch meanwhile.
                is_exiting = not has_exited and bool(self._spool.total(Counter.EXITING))
                is_due = time.monotonic() - moved_at >= _BATCH_SECONDS
                has_calls = (is_due or is_exiting) and bool(self._spool.call_segments())  # A mapping grows unseen.
                has_exited |= is_exiting
                if has_calls or waiting >= _BATCH_BYTES or (waiting and (is_due or has_exited)):
                    moved, moved_at = lines, time.monotonic()
                    self._ingest()

    def _ingest(self) -> None:
        # The relay of a short run ends without ever needing SQLite.
        from tracer.store.database.connection import Connection
        from tracer.store.write import writer

        with contextlib.closing(Connection(self._database)) as connection:
            writer.ingest(connection, self._spool.folder.name, self._spool)
