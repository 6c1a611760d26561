"""Running a program again at each save."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tracer.api.runs import Run
from tracer.compare.results import Comparison
from tracer.compare.rules import Focus
from tracer.compare.runs import compare_runs
from tracer.errors import TracerError
from tracer.recording.launcher import Child
from tracer.recording.opening import OpenRun
from tracer.recording.source_files import keep_source, sources_read
from tracer.session.experiments import changes_from
from tracer.session.launching import record_program, say
from tracer.session.programs import is_model, program_of
from tracer.settings import process
from tracer.settings.resolve import Configuration, resolve_again
from tracer.store.database import catalog
from tracer.store.database.connection import Connection
from tracer.store.files.spool import SpoolWriter
from tracer.store.read.reader import RunReader
from tracer.text.remarks import settings_lines
from tracer.text.words import counted, listed, path_text
from tracer.watch.hints import Hints
from tracer.watch.saves import Saves

_SYNTAX_ERRORS = ("SyntaxError", "IndentationError", "TabError")
_CHECK_EVERY_SECONDS = 0.03


class Rerun(NamedTuple):
    """A run, and the files whose saving began it.

    There is no `comparison` for the first, nor for one that a save or a syntax error stopped.
    """

    run: Run
    saved: list[Path]
    comparison: Comparison | None = None


def reruns(
    *target: str | Path,
    label: str | None = None,
    db: str | os.PathLike[str] | None = None,
    shapes: Sequence[str] = (),
    inputs: Sequence[str] = (),
    python: str | os.PathLike[str] | None = None,
    skip: Sequence[str] = (),
    replace: Sequence[str] = (),
    poll: bool = False,
    **settings: Any,
) -> Iterator[Rerun]:
    """Record a program now and after each save of its files, without end. `target` is what `tracer run` takes.

    Only the first run raises for bad input. Later, the trouble is printed, and the next save is awaited.
    """
    configuration = process.current().with_arguments(settings)
    with contextlib.closing(Hints(poll=poll)) as hints:
        yield from _Watcher(
            tuple(map(str, target)), shapes, inputs, python, (skip, replace), label, db, configuration, hints
        )


class _Watcher:
    def __init__(
        self,
        target: tuple[str, ...],
        shapes: Sequence[str],
        inputs: Sequence[str],
        python: str | os.PathLike[str] | None,
        experiment: tuple[Sequence[str], Sequence[str]],
        label: str | None,
        db: str | os.PathLike[str] | None,
        configuration: Configuration,
        hints: Hints,
    ) -> None:
        self._target, self._shapes, self._inputs, self._label = target, shapes, inputs, label
        self._python, self._experiment = python, experiment
        self._database = Path(db).absolute() if db else None
        self._configuration, self._hints, self._saves = configuration, hints, Saves(hints, configuration)
        self._folder = Path.cwd()
        self._baseline: str | None = None  # The key of the run to compare with.
        self._was_cut = self._was_interrupted = False

    def __iter__(self) -> Iterator[Rerun]:
        if absent := [path for path in self._configuration.settings.watch_paths if not os.path.exists(path)]:
            raise TracerError(
                f"{self._configuration.source('watch_paths')}: there is no {path_text(absent[0])} to watch."
            )
        program_of(self._target, self._shapes, self._inputs, self._python)  # So that a refusal is the only line.
        changes_from(*self._experiment)
        for line in settings_lines(self._configuration):
            say(line)
        try:
            yield self._run([])
        except TracerError as error:
            if not self._experiment[1]:
                raise
            say(str(error))  # The next save of the edit may mend it.
        while True:
            if not self._was_cut:
                say(f"watching {counted(self._saves.count(), 'file')}; Ctrl-C stops")
            saved, self._was_cut = self._saves.wait(), False
            try:
                os.chdir(self._folder)  # It may have been deleted and made anew.
                say(f"saved {listed(list(map(path_text, saved)))}")
                self._configuration = resolve_again(self._configuration)
                rerun = self._run(saved)
            except (TracerError, OSError) as error:
                say(str(error))
            else:
                yield rerun

    def _run(self, saved: list[Path]) -> Rerun:
        program = program_of(self._target, self._shapes, self._inputs, self._python)
        configuration = self._configuration
        if self._database is None and configuration.settings.log_file_stem == "-":
            raise TracerError("log_file_stem is -, so there would be no run to compare with. Set another, or use --db.")
        files, got_through = self._own_files(), False
        self._saves.use(configuration)
        self._saves.begin_run(files)
        try:
            changes = changes_from(*self._experiment)
            run = OpenRun(
                configuration, self._database, self._label, launched=True, keeps_sources=True, changes=changes
            )
            with contextlib.suppress(OSError), contextlib.closing(SpoolWriter(run.spool)) as writer:
                for path in [*map(str, files), *filter(os.path.isfile, configuration.settings.watch_paths)]:
                    keep_source(run.spool, writer, os.path.abspath(path))
            ending = record_program(run, program, lambda child: self._supervise(run, child), sparing=self._baseline)
            got_through = ending.status == "ok"
        finally:
            self._saves.end_run(got_through=got_through)
        if self._was_interrupted:
            raise KeyboardInterrupt
        return self._compared(Rerun(Run(run.database, run.id), saved), run.key)

    def _own_files(self) -> list[Path]:
        """Those known before the program runs."""
        first = self._target[0]
        names = [os.path.join(first, "__main__.py") if os.path.isdir(first) else first] * (not first.startswith("-"))
        names += [each.partition("=")[2] for each in self._inputs if is_model(first)]
        names += [os.path.expanduser(each.partition("=")[2]) for each in self._experiment[1]]
        return [Path(os.path.abspath(name)) for name in [*names, self._configuration.file] if name]

    def _supervise(self, run: OpenRun, child: Child) -> None:
        def catch_up() -> None:
            self._saves.expect({Path(path): stamp for path, stamp in sources_read(run.spool).items()})

        try:
            while child.poll() is None and not self._was_cut:
                if self._hints.wait(_CHECK_EVERY_SECONDS):
                    catch_up()
                    self._was_cut = bool(self._saves.saved()) and child.poll() is None
        except KeyboardInterrupt:  # The run is closed first.
            self._was_interrupted = True
        catch_up()

    def _compared(self, rerun: Rerun, key: str) -> Rerun:
        """With the run before; but one that a save or a syntax error stopped has nothing to compare."""
        if self._was_cut:
            return rerun
        with contextlib.closing(Connection(rerun.run.path)) as connection:
            if (info := catalog.run_with_key(connection, key)) is None:
                return rerun
            new, earlier = RunReader(connection, info), catalog.run_with_key(connection, self._baseline or "")
            if info.status == "failed" and any(row.text.startswith(_SYNTAX_ERRORS) for row in new.of_kind("error")):
                return rerun
            self._baseline = key
            if earlier is None:
                return rerun
            settings = self._configuration.settings
            return rerun._replace(comparison=compare_runs(RunReader(connection, earlier), new, settings, Focus()))
