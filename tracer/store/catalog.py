"""The runs of a database."""

from typing import Any

import msgspec

from tracer.settings.schema import DECLARATIONS, Settings
from tracer.store.connection import Connection
from tracer.store.records import TEMPORARY_NAMES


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

    def setting(self, name: str) -> Any:
        """The value that the run was recorded with; the default, for a setting that came later."""
        return self.settings[name]["value"] if name in self.settings else DECLARATIONS[name].default

    def recorded_with(self) -> Settings:
        return msgspec.convert({name: self.setting(name) for name in DECLARATIONS}, Settings)


def all_runs(connection: Connection) -> list[RunInfo]:
    return _select(connection, "ORDER BY id")


def live_runs(connection: Connection) -> list[RunInfo]:
    return _select(connection, "WHERE status = 'running' ORDER BY id")


def run_numbered(connection: Connection, number: int) -> RunInfo | None:
    return _newest(connection, "id = ?", number) if number < 2**63 else None


def run_labelled(connection: Connection, label: str) -> RunInfo | None:
    return _newest(connection, "label = ?", label)


def last_run(connection: Connection) -> RunInfo | None:
    return _newest(connection, "true")


def run_before(connection: Connection, run: RunInfo) -> RunInfo | None:
    """The newest earlier run of the same program, else simply the run before."""
    same_program = _newest(connection, "id < ? AND program = ?", run.id, run.program)
    return same_program or _newest(connection, "id < ?", run.id)


def _newest(connection: Connection, condition: str, *parameters: Any) -> RunInfo | None:
    return next(iter(_select(connection, f"WHERE {condition} ORDER BY id DESC LIMIT 1", *parameters)), None)


def _select(connection: Connection, clauses: str, *parameters: Any) -> list[RunInfo]:
    columns = "id, key, label, program, command, status, exit_code, started, seconds, settings, facts"
    return list(map(_run_info, connection.rows(f"SELECT {columns} FROM runs {clauses}", parameters)))


def _run_info(row: Any) -> RunInfo:
    settings, facts = map(msgspec.json.decode, row[-2:])
    temporary_names = frozenset(facts.pop(TEMPORARY_NAMES, ()))
    values: list[Any] = [*row[:-2], settings, facts, temporary_names]
    return RunInfo(*values)
