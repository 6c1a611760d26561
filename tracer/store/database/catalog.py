"""The runs of a database."""

import sqlite3
import uuid
from typing import Any

import msgspec

from tracer.errors import TracerError
from tracer.settings import secrets
from tracer.settings.declarations import DECLARATIONS
from tracer.settings.schema import Settings
from tracer.store.database.connection import Connection, Damaged, damaged
from tracer.store.files.spool import Ending, Spool
from tracer.store.format import experiments
from tracer.store.format.records import TEMPORARY_NAMES

PINNED = "pinned"  # A key among the facts of a run.
LIVE = "status = 'running' AND seconds IS NULL"


class RunInfo(msgspec.Struct, frozen=True):
    id: int
    key: str
    label: str | None
    program: str
    command: str
    status: str
    exit_code: int | None
    started: str
    seconds: float | None
    settings: dict[str, dict[str, Any]]
    facts: dict[str, Any]
    temporary_names: frozenset[str]
    pinned: bool = False
    # Of a run that is over, but that nobody who may write has closed: the bytes still waiting in its spool.
    unread: int = 0

    @property
    def is_live(self) -> bool:
        return self.status == "running" and self.seconds is None

    @property
    def is_snapshot(self) -> bool:
        """Whether this is a copy of the run as it was after `seconds`, while it was live."""
        return self.status == "running" and self.seconds is not None

    @property
    def experiment(self) -> experiments.Experiment | None:
        """The changes that tracer made to the program, if it made any."""
        try:
            return msgspec.convert(self.facts.get(experiments.FACT), experiments.Experiment | None)
        except msgspec.ValidationError as error:
            raise TracerError(f"the experiment of run {self.id} cannot be read: {error}.") from None

    def setting(self, name: str) -> Any:
        """The value that the run was recorded with; the default, for a setting that came later."""
        return self.settings[name]["value"] if name in self.settings else DECLARATIONS[name].default

    def recorded_with(self) -> Settings:
        return msgspec.convert({name: self.setting(name) for name in DECLARATIONS}, Settings)


def all_runs(connection: Connection) -> list[RunInfo]:
    return _select(connection, "ORDER BY id")


def readable_runs(connection: Connection) -> tuple[list[RunInfo], list[int]]:
    """The runs whose headers can be read, and the numbers of the others."""
    try:
        return all_runs(connection), []
    except Damaged:
        runs, unreadable = [], []
    for number in _numbers(connection):
        try:
            runs += _select(connection, "WHERE id = ?", number)
        except Damaged:
            unreadable.append(number)
    return runs, unreadable


def live_runs(connection: Connection) -> list[RunInfo]:
    try:
        return _select(connection, f"WHERE {LIVE} ORDER BY id")
    except Damaged:
        return [run for run in readable_runs(connection)[0] if run.is_live]


def run_with_key(connection: Connection, key: str) -> RunInfo | None:
    return _newest(connection, "key = ?", key)


def stored_secrets(connection: Connection, run: int) -> secrets.Secrets:
    """Those in a command that was stored unmasked. The run's entries may repeat them."""
    row = connection.row("SELECT command FROM runs WHERE id = ?", [run])
    return secrets.in_command(row[0] if row else "")


def progress(connection: Connection, run: int) -> int:
    """How many bytes of a live run's spool are in the database."""
    return int(connection.row("SELECT total(done) FROM spool_offsets WHERE run = ?", [run])[0])


def run_numbered(connection: Connection, number: int) -> RunInfo | None:
    return _newest(connection, "id = ?", number) if number < 2**63 else None


def run_labelled(connection: Connection, label: str) -> RunInfo | None:
    return _newest(connection, "label = ?", label)


def last_run(connection: Connection) -> RunInfo | None:
    return _newest(connection, "true")


def run_before(connection: Connection, run: RunInfo) -> RunInfo | None:
    """The newest earlier run of the same program, else simply the run before. It is never an experiment."""
    earlier = f"id < ? AND json_type(facts, '$.{experiments.FACT}') IS NULL"
    same_program = _newest(connection, f"{earlier} AND program = ?", run.id, run.program)
    return same_program or _newest(connection, earlier, run.id)


def judged_runs(connection: Connection) -> set[int]:
    """Those that may have a note with the verdict of blame or of the sanitizer. Of a damaged file, none."""
    query = """
        SELECT DISTINCT runs.id FROM runs CROSS JOIN entries INDEXED BY entries_by_kind ON run = runs.id
        WHERE kind = 'note' AND kind != 'log' AND (instr(fields, '"blame":') OR instr(fields, '"sanitize":'))
    """
    try:
        return {number for (number,) in connection.rows(query)}
    except Damaged:
        return set()


def mark_pinned(sql: sqlite3.Connection, run: int, pinned: bool) -> None:
    patch = msgspec.json.encode({PINNED: pinned or None}).decode()
    sql.execute("UPDATE runs SET facts = json_patch(facts, ?) WHERE id = ?", [patch, run])


def _numbers(connection: Connection) -> list[int]:
    """Without reading the table itself: from the index of keys, or else all that were ever given out."""
    try:
        return sorted(row[0] for row in connection.rows("SELECT id FROM runs INDEXED BY sqlite_autoindex_runs_1"))
    except Damaged:
        return list(range(1, connection.row("SELECT seq FROM sqlite_sequence WHERE name = 'runs'")[0] + 1))


def _newest(connection: Connection, condition: str, *parameters: Any) -> RunInfo | None:
    return next(iter(_select(connection, f"WHERE {condition} ORDER BY id DESC LIMIT 1", *parameters)), None)


def _select(connection: Connection, clauses: str, *parameters: Any) -> list[RunInfo]:
    runs = _stored(connection, clauses, *parameters)
    return runs if connection.writable and not connection.is_behind else [_as_it_is(connection, run) for run in runs]


def _stored(connection: Connection, clauses: str, *parameters: Any) -> list[RunInfo]:
    columns = "id, key, label, program, command, status, exit_code, started, seconds, settings, facts"
    try:
        return list(map(_run_info, connection.rows(f"SELECT {columns} FROM runs {clauses}", parameters)))
    except (ValueError, TypeError, AttributeError) as error:
        raise damaged(connection.path, f"the header of a run cannot be read: {error}") from None


def _run_info(row: Any) -> RunInfo:
    uuid.UUID(row[1])
    settings, facts = (msgspec.json.decode(text, type=dict) for text in row[-2:])
    temporary_names, pinned = frozenset(facts.pop(TEMPORARY_NAMES, ())), bool(facts.pop(PINNED, False))
    values: list[Any] = [*row[:-2], secrets.masked_table(settings), facts, temporary_names, pinned]
    run = RunInfo(*values)
    return msgspec.structs.replace(run, command=secrets.masked_command(run.command))


def _as_it_is(connection: Connection, run: RunInfo) -> RunInfo:
    """A reader that cannot close a run whose processes have gone still tells how it ended."""
    if not run.is_live or (spool := Spool.of(connection.location, run.key)).is_held():
        return run
    try:
        ending, unread = spool.ending() or Ending("killed"), spool.size() - progress(connection, run.id)
    except OSError:
        ending, unread = Ending("killed"), 0
    for again in _stored(connection, "WHERE key = ? AND status != 'running'", run.key):
        return again  # Its owner has closed it meanwhile.
    outcome = {"status": ending.status, "exit_code": ending.exit_code, "seconds": ending.seconds}
    return msgspec.structs.replace(run, **outcome, unread=max(unread, 0))
