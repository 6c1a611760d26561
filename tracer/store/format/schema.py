"""The tables, as migrations. A released migration is never edited; a change is a new one."""

import sqlite3
import time

from sqlite_utils import Database, Migrations

migrations = Migrations("tracer")


def migrate(connection: sqlite3.Connection, application_id: int, timeout_seconds: float) -> None:
    """Bring a database, which may be empty, to the newest format. Several processes may do so at once."""
    db = Database(connection, execute_plugins=False)
    deadline = time.monotonic() + timeout_seconds
    while db.journal_mode != "wal" and time.monotonic() < deadline:
        try:
            db.execute("PRAGMA auto_vacuum = INCREMENTAL")
            db.enable_wal()
            break
        except sqlite3.OperationalError as error:  # SQLite does not wait for its lock on this one statement.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            time.sleep(0.01)
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        migrations.apply(db)
        db.execute(f"PRAGMA application_id = {application_id}")


@migrations()
def format_1(db: Database) -> None:
    db.executescript(
        """
        CREATE TABLE runs (
            id        INTEGER PRIMARY KEY AUTOINCREMENT,
            key       TEXT NOT NULL UNIQUE,  -- a UUID, the same in every copy of the run
            label     TEXT,
            program   TEXT NOT NULL,         -- the script, module or model
            command   TEXT NOT NULL,
            status    TEXT NOT NULL,         -- running, ok, failed, crashed or killed
            exit_code INTEGER,
            started   TEXT NOT NULL,         -- ISO 8601, in UTC
            seconds   REAL,
            settings  TEXT NOT NULL,         -- JSON: {name: {value, source}}
            facts     TEXT NOT NULL          -- JSON: versions, host, folder, git commit
        );

        CREATE TABLE entries (
            run     INTEGER NOT NULL,
            id      INTEGER NOT NULL,
            parent  INTEGER NOT NULL,        -- 0 at the top
            kind    TEXT NOT NULL,
            started INTEGER NOT NULL,        -- nanoseconds since the run began
            thread  INTEGER NOT NULL,        -- 0 for output of native code
            place   INTEGER NOT NULL,        -- 0 where unknown
            text    TEXT NOT NULL,
            fields  TEXT NOT NULL,           -- JSON
            level   TEXT NOT NULL,
            logger  TEXT NOT NULL,
            status  TEXT NOT NULL,           -- ok, failed or unfinished; empty for an instant
            ended   INTEGER,
            PRIMARY KEY (run, id)
        ) WITHOUT ROWID;
        CREATE INDEX entries_in_tree ON entries (run, parent, started);
        CREATE INDEX entries_by_kind ON entries (run, kind, started) WHERE kind != 'log';

        CREATE TABLE threads (
            run     INTEGER NOT NULL,
            id      INTEGER NOT NULL,
            process INTEGER NOT NULL,
            name    TEXT NOT NULL,
            main    INTEGER NOT NULL,        -- the main thread of the program's first process
            PRIMARY KEY (run, id)
        ) WITHOUT ROWID;

        CREATE TABLE places (
            run        INTEGER NOT NULL,
            id         INTEGER NOT NULL,
            file       TEXT NOT NULL,
            function   TEXT NOT NULL,
            line       INTEGER NOT NULL,
            end_line   INTEGER NOT NULL,
            "column"   INTEGER NOT NULL,
            end_column INTEGER NOT NULL,
            PRIMARY KEY (run, id)
        ) WITHOUT ROWID;

        CREATE TABLE packs (
            id   INTEGER PRIMARY KEY,
            data BLOB NOT NULL               -- one zstd frame of blobs, end to end
        );

        CREATE TABLE blobs (                 -- texts and tensors, shared by all runs
            hash  BLOB PRIMARY KEY,          -- the first 16 bytes of the content's SHA-256
            pack  INTEGER NOT NULL,
            start INTEGER NOT NULL,
            size  INTEGER NOT NULL
        ) WITHOUT ROWID;

        CREATE TABLE attachments (
            run     INTEGER NOT NULL,
            entry   INTEGER NOT NULL,
            role    TEXT NOT NULL,           -- before, after or code
            listing BLOB NOT NULL,           -- a blob that lists functions and their texts
            PRIMARY KEY (run, entry, role)
        ) WITHOUT ROWID;

        CREATE TABLE tensors (
            run      INTEGER NOT NULL,
            entry    INTEGER NOT NULL,
            role     TEXT NOT NULL,          -- input, output or field
            position INTEGER NOT NULL,
            name     TEXT NOT NULL,
            label    TEXT NOT NULL,          -- the graph variable that it holds, if known
            dtype    TEXT NOT NULL,
            shape    TEXT NOT NULL,          -- JSON
            hash     BLOB NOT NULL,
            sample   BLOB,                   -- set when the tensor was not kept whole
            summary  TEXT NOT NULL,          -- JSON: min, max, mean, nan, inf
            address  INTEGER NOT NULL,       -- where it lay in memory; ties a read to the write before it
            PRIMARY KEY (run, entry, role, position)
        ) WITHOUT ROWID;

        CREATE TABLE chunks (                -- routine logs
            run    INTEGER NOT NULL,
            call   INTEGER NOT NULL,
            first  INTEGER NOT NULL,
            count  INTEGER NOT NULL,
            sites  BLOB NOT NULL,            -- a blob that describes the kernel's store statements
            bounds TEXT NOT NULL,            -- JSON: what each site wrote here, for skipping chunks
            data   BLOB NOT NULL,
            UNIQUE (run, call, first)
        );

        CREATE TABLE spool_offsets (         -- how far a live run's files have been read
            run  INTEGER NOT NULL,
            file TEXT NOT NULL,
            done INTEGER NOT NULL,
            PRIMARY KEY (run, file)
        ) WITHOUT ROWID;

        CREATE VIEW passes AS
        SELECT e.run, e.id, e.parent, e.text AS name, e.status, (e.ended - e.started) / 1e9 AS seconds,
               b.listing != a.listing AS changed
        FROM entries e
        LEFT JOIN attachments b ON (b.run, b.entry, b.role) = (e.run, e.id, 'before')
        LEFT JOIN attachments a ON (a.run, a.entry, a.role) = (e.run, e.id, 'after')
        WHERE e.kind = 'pass';

        CREATE VIEW logs AS
        SELECT e.run, e.id, e.parent, e.started / 1e9 AS time, e.level, e.logger, e.text, e.fields,
               p.file, p.line
        FROM entries e LEFT JOIN places p ON (p.run, p.id) = (e.run, e.place)
        WHERE e.kind = 'log';
        """
    )
    db.execute("PRAGMA user_version = 1")


@migrations()
def format_2(db: Database) -> None:
    db.execute(
        """
        CREATE TABLE call_blocks (           -- repeated calls with their kernels and tensors, thousands to a row
            run             INTEGER NOT NULL,
            id              INTEGER NOT NULL,
            first_id        INTEGER NOT NULL,  -- of its entries; other entries may have ids in between
            last_id         INTEGER NOT NULL,
            last_call       INTEGER NOT NULL,
            least_parent    INTEGER NOT NULL,
            greatest_parent INTEGER NOT NULL,
            thread          INTEGER NOT NULL,  -- that of its first call
            started         INTEGER NOT NULL,
            last_started    INTEGER NOT NULL,
            ended           INTEGER NOT NULL,
            calls           INTEGER NOT NULL,
            entries         INTEGER NOT NULL,  -- the calls and their kernels
            eventful        INTEGER NOT NULL,  -- calls that failed or have not ended; only in a live run
            hashed          INTEGER NOT NULL,  -- tensors of which only the fingerprint was kept
            length          INTEGER NOT NULL,  -- its records
            patterns        TEXT NOT NULL,     -- JSON: [[key, example, name, fields, count, [nanoseconds]]]
            tensors         BLOB NOT NULL,     -- the hashes of the blobs that it needs, end to end
            listings        BLOB NOT NULL,
            declarations    BLOB NOT NULL,     -- a zstd frame of JSON
            records         BLOB NOT NULL,     -- a zstd frame
            data            BLOB NOT NULL,     -- a zstd frame of the values that were kept
            UNIQUE (run, id)
        )
        """
    )
    db.execute("PRAGMA user_version = 2")
