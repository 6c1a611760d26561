"""The clean-up when a recording starts. Only the ledgers say what may go, so the cache and reproducers never do."""

import contextlib

from tracer.settings.schema import Settings
from tracer.store.own_files import Kind, OwnFile, OwnFiles


def clean_up(settings: Settings) -> None:
    with contextlib.suppress(OSError):  # What cannot be removed does no harm.
        if settings.clean_up_log_files_on_startup:
            files = OwnFiles(settings.log_dir)
            files.remove(_of_finished_runs(files, "report"))
    with contextlib.suppress(OSError):
        files = OwnFiles(settings.build_dir)
        if settings.clean_up_build_files_on_startup and (going := _of_finished_runs(files, "build")):
            from tracer.recording.build_versions import is_watched, keep_versions  # Most runs have no build files.

            if is_watched(settings):  # The watcher may not have come to them yet.
                keep_versions(settings, map(files.path, going))
            files.remove(going)


def _of_finished_runs(files: OwnFiles, kind: Kind) -> list[OwnFile]:
    listed = files.listed(kind)
    one_of_each_run = {file.spool: file for file in listed}
    live = {spool for spool, file in one_of_each_run.items() if file.is_of_a_live_run()}
    return [file for file in listed if file.spool not in live]
