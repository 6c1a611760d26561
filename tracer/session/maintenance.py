"""What goes on around a recording: the clean-up before it, snapshots during it, and retention after it."""

import contextlib
import os
import subprocess
from pathlib import Path

from tracer.errors import TracerError
from tracer.log.state import RUN_VARIABLE
from tracer.recording.build_versions import clean_up
from tracer.recording.interpreters import python_running
from tracer.recording.opening import OpenRun
from tracer.recording.output.capture import DETACHED
from tracer.session.finishing import Closing, finish
from tracer.store.files.own_files import remove_abandoned_drafts
from tracer.store.files.spool import Counter, Ending, out_of_the_way
from tracer.text.words import path_text


class Maintenance:
    def __init__(self, run: OpenRun, sparing: str | None = None) -> None:
        self._run, self._sparing = run, sparing
        self._snapshots: tuple[int, int] | None = None  # A pipe to stop that process, and one that ends with it.

    def start(self) -> None:
        """Once the run is registered, and before the program begins."""
        run = self._run
        clean_up(run.settings)
        if run.settings.snapshot_every_sec is not None and not run.is_temporary:
            (stop, control), (done, alive) = os.pipe(), os.pipe()
            command = [*DETACHED, *python_running("tracer.api.snapshotting"), str(run.database), str(run.spool.folder)]
            environment = {name: value for name, value in os.environ.items() if name != RUN_VARIABLE}
            subprocess.run(
                [*command, str(stop)], stdout=alive, pass_fds=[stop], env=environment, start_new_session=True
            )
            os.close(stop)
            os.close(alive)
            self._snapshots = out_of_the_way(control), out_of_the_way(done)

    def stop_snapshots(self) -> None:
        if self._snapshots:
            (control, done), self._snapshots = self._snapshots, None
            with contextlib.suppress(OSError):
                os.write(control, b".")
            with contextlib.suppress(OSError):
                os.read(done, 1)
                os.close(control)
                os.close(done)
            for folder in (Path(self._run.settings.log_dir), Path(self._run.settings.log_dir, "snapshots")):
                remove_abandoned_drafts(folder)

    def finish(self, ending: Ending) -> tuple[list[str], Closing]:
        """Close the run, and apply retention. Returns what there is to say of its own, and of the closing."""
        run, remarks, was_told = self._run, [], False
        self.stop_snapshots()
        with contextlib.suppress(OSError, TracerError):  # Closing meets the same trouble, and tells of it.
            was_told = bool(run.spool.total(Counter.FAULTS))
            if run.register_again():
                state = "goes on" if run.spool.total(Counter.REMOVED_SEGMENTS) else "is whole"
                remarks.append(f"{path_text(run.database)} was deleted meanwhile. This run {state} in a new one.")
        closing = finish(run, ending)
        if not run.spool.folder.exists():
            remarks += self._retain() if run.database.exists() else []
        elif closing.trouble and was_told:
            closing = closing._replace(trouble=[f"the next tracer command that can write will close run {run.id}"])
        return remarks, closing

    def _retain(self) -> list[str]:
        run, settings = self._run, self._run.settings
        limits = settings.keep_runs, settings.keep_days, settings.keep_snapshots, settings.max_db_size
        if run.is_temporary or all(limit is None for limit in limits):
            return []
        from tracer.api.retaining import retain  # Most runs have no limits.

        try:
            pruning = retain(run.database, settings, apply=True, sparing={run.key, self._sparing})
        except (TracerError, OSError) as error:
            return [f"old runs could not be removed: {error}"]
        return [line for line in [pruning.summary(), pruning.shortfall()] if line]
