"""What `tracer run` does once its program has ended: closing the run, and saying what it holds."""

import contextlib
from collections.abc import Iterator

from tracer.errors import TracerError
from tracer.recording.endings import ending_of
from tracer.recording.launcher import has_processes_left
from tracer.recording.opening import OpenRun
from tracer.session import experiments
from tracer.session.maintenance import Maintenance
from tracer.store.database import catalog
from tracer.store.database.connection import Connection
from tracer.store.files.spool import Ending
from tracer.store.read.gaps import gaps_in, unknown_tvm_notes
from tracer.store.read.reader import RunReader
from tracer.store.write import writer
from tracer.text.remarks import next_command, settings_lines
from tracer.text.words import counted, duration, outcome_text, path_text, place_text

_FLUSH_FAILED = 120  # Python's exit status when it cannot write the last of its output.


def end_program(run: OpenRun, maintenance: Maintenance, ending: Ending, *, is_brief: bool) -> tuple[Ending, list[str]]:
    """Returns how the run ended, and what there is to say of it."""
    maintenance.stop_snapshots()
    run.capture.finish()
    if run.capture.lost_output and ending.status == "ok":
        ending = ending_of(_FLUSH_FAILED, ending.seconds or 0)
    with contextlib.suppress(OSError, TracerError):
        ending = run.spool.ending() or ending  # A model that was refused has set the ending itself.
        run.spool.set_ending(ending)
        if has_processes_left(run):
            with contextlib.closing(Connection(run.database)) as connection:
                writer.ingest(connection, run.key, run.spool)
                text = "processes that the program left running are not recorded from here on"
                writer.add_note(connection, run.key, text, gap="record")
    unmade = experiments.unmade_changes(run)
    remarks, closing = maintenance.finish(ending)
    if ending.refusal is not None:
        raise TracerError(ending.refusal)
    if unmade and ending.status == "ok":
        raise experiments.unmatched(run, unmade)
    remarks += [f"the program ended before {each} could take effect" for each in unmade]
    with contextlib.suppress(TracerError):
        remarks.extend(closing.trouble or _summary(run, closing.verdict, is_brief=is_brief))
    return ending, remarks


def _summary(run: OpenRun, verdict: list[str], *, is_brief: bool) -> Iterator[str]:
    if not is_brief:
        yield from settings_lines(run.configuration)
    if run.is_temporary:
        yield from verdict
        return
    with contextlib.closing(Connection(run.database)) as connection:
        if (info := catalog.run_with_key(connection, run.key)) is None:
            return
        reader = RunReader(connection, info)
        counts = {"pass": reader.count("pass"), "call": reader.count("call"), "store": reader.store_count()}
        content = "".join(f", {counted(count, noun)}" for noun, count in counts.items() if count)
        name = f"run {run.id}, an experiment," if run.changes else f"run {run.id}"
        yield f"{name} {outcome_text(info)} after {duration(info.seconds)}{content}; saved in {path_text(run.database)}"
        if run.report_file:
            yield f"report: {path_text(run.report_file)}"
        if last := reader.last_unfinished():
            yield (
                f"it ended inside the {last.kind} {last.text}, from "
                f"{place_text(reader.places.get(last.place)) or 'TVM'}"
            )
        yield from unknown_tvm_notes(reader)
        if gaps := gaps_in(reader):
            yield gaps[0] + (f" (and {counted(len(gaps) - 1, 'more note')})" if len(gaps) > 1 else "")
        if verdict or is_brief:
            yield from verdict
            return
        before = catalog.run_before(connection, info)
        yield next_command(run.database, "diff" if before and before.program == info.program else "show")
