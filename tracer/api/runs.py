"""One recorded run."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tracer.api.reporting import format_of, report_text, save, view_of
from tracer.errors import TracerError
from tracer.query.listings import code_text, ir_at, listing_text, with_line_counts
from tracer.query.search import Match, search
from tracer.query.stats import Stats, stats_of
from tracer.query.why import Cause, why
from tracer.recording.closing import settle
from tracer.render.diff.texts import listing_diff_lines
from tracer.render.html.markup import cell_html
from tracer.render.run.descriptions import Describer
from tracer.render.run.tree import tree_lines
from tracer.settings.patterns import compile_pattern
from tracer.store.database import catalog
from tracer.store.database.catalog import RunInfo
from tracer.store.database.connection import Connection
from tracer.store.read.entries import Entry, entry_of
from tracer.store.read.model_nodes import NodeFilter
from tracer.store.read.passes import Pass, PassTree
from tracer.store.read.reader import RunReader
from tracer.store.read.stores import Stores, select_stores
from tracer.store.read.tensor_search import all_tensors
from tracer.store.read.tensors import Tensor
from tracer.text.lines import plain_text
from tracer.text.settings import fill_limit_for, shown_settings


def _header_field(name: str, doc: str | None = None) -> Any:
    """A property that reads the run's header anew, since that of a live run changes."""
    return property(lambda run: getattr(reader_of(run).info, name), doc=doc)


class Run:
    """A run, from `Database.run()` or `tracer.record()`. While it is live, each use shows it as it is then."""

    label: str | None = _header_field("label")
    status: str = _header_field("status", "`running`, `ok`, `failed`, `crashed` (by a fault signal) or `killed`.")
    exit_code: int | None = _header_field("exit_code")
    command: str = _header_field("command")
    started: str = _header_field("started", "In ISO 8601.")
    seconds: float | None = _header_field("seconds")
    settings: dict[str, dict[str, Any]] = _header_field("settings", '`{name: {"value": …, "source": …}}`.')
    facts: dict[str, Any] = _header_field(
        "facts", "The versions of `tvm`, `python` and `tracer`; `host`, `platform`, `folder` and `git_commit`."
    )

    @property
    def experiment(self) -> list[str]:
        """The changes that tracer made to the program, such as `--skip FuseOps`. A plain run has none."""
        return list(map(str, experiment.changes)) if (experiment := reader_of(self).info.experiment) else []

    def __init__(self, path: Path, id: int, connection: Connection | None = None, info: RunInfo | None = None) -> None:
        self.id = id
        self.path = path
        self._connection = connection
        self._reader = RunReader(connection, info) if connection and info else None

    def entries(self) -> Iterator[Entry]:
        """The whole tree, each entry before its children."""
        reader = reader_of(self)
        return (entry_of(reader, depth, row) for depth, row in reader.walk())

    def passes(self, *, changed: bool = False, lines: bool = False) -> list[Pass]:
        """The passes in the order they began. With `changed`, not those known to have changed nothing.

        With `lines`, each has the counts of lines that it added and removed, for which all the IR is read.
        """
        tree = PassTree(reader := reader_of(self))
        found = [(node, tree.describe(node)) for node in tree.by_id.values() if not (changed and node.is_idle)]
        return [with_line_counts(reader, node, each) if lines else each for node, each in found]

    def ir(
        self,
        *,
        after: str | int | None = None,
        before: str | int | None = None,
        function: str | None = None,
        diff: bool = False,
    ) -> str:
        """The IR at one point; with `diff`, what that pass changed.

        A pass is given by name, as `name#2` for its second use, or by its entry id.
        """
        reader = reader_of(self)
        _, listings = ir_at(reader, after, before, function, diff)
        if diff:
            return plain_text(listing_diff_lines(reader, listings, function, fill_limit_for(reader)))
        return listing_text(reader, listings[0], function)

    def code(self, *, function: str | None = None) -> str:
        """The generated code of every build, or of one function in each build that has it."""
        return code_text(reader_of(self), function)

    def stores(
        self,
        *,
        kernel: str | None = None,
        buffer: str | None = None,
        index: Sequence[int] | None = None,
        nonfinite: bool = False,
    ) -> Stores:
        """The routine logs, or those that match all that is given."""
        return select_stores(reader_of(self), kernel, buffer, None if index is None else tuple(index), nonfinite)

    def tensors(self, *, nonfinite: bool = False, node: str | None = None) -> list[Tensor]:
        """The tensors of calls and log events, in order. With `nonfinite`, only those with a NaN or an inf.

        With `node`, only those that a node or module of the model made or read.
        """
        reader = reader_of(self)
        chosen = NodeFilter.checked(node, reader)
        tensors = all_tensors(reader, nonfinite=nonfinite)
        return [tensor for tensor in tensors if not chosen or chosen.finds(tensor.nodes + tensor.call_nodes)]

    def why(
        self,
        *,
        buffer: str | None = None,
        index: Sequence[int],
        kernel: str | None = None,
        call: int | None = None,
        node: str | None = None,
        depth: int | None = None,
    ) -> Cause:
        """The stores that led to one element, as a tree. It starts from the last call that matches.

        With a `node` or module of the model, `buffer` is by default the result of the last call behind that.
        With no `depth`, it goes back 8 stores, but follows a NaN or an inf to where it began.
        """
        return why(reader_of(self), buffer, tuple(index), kernel, call, node, depth)

    def search(self, pattern: str, *, node: str | None = None) -> Iterator[Match]:
        """The model's nodes, the log entries and then the lines of IR in which a regular expression matches.

        With `node`, only the nodes and the IR behind that node or module.
        """
        reader = reader_of(self)
        return search(
            reader, compile_pattern(pattern, "search"), fill_limit_for(reader), NodeFilter.checked(node, reader)
        )

    def stats(self, *, node: str | None = None) -> Stats:
        """The passes and kernels by name, costliest first. With `node`, only the calls behind that node or module."""
        reader = reader_of(self)
        return stats_of(reader, NodeFilter.checked(node, reader))

    def report(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        format: str | None = None,
        everything: bool = False,
        node: str | None = None,
        **settings: Any,
    ) -> str | None:
        """Write a report to `path`, or without one return it. `settings` are such as `debug_highlights`.

        `format` is `text`, `markdown` or `html`; by default, what the path's suffix suggests, or text.
        With `everything`, nothing is folded, and no IR diff or routine log is cut short. With `node`, it has
        only the calls behind that node or module of the model.
        """
        reader, file = reader_of(self), None if path is None else Path(path).expanduser()
        chosen = shown_settings(reader, settings, uncut=everything)
        folder = file.parent if file else Path.cwd()
        lines = report_text(reader, chosen, format or format_of(file), folder, everything=everything, node=node)
        if file is None:
            return "".join(f"{line}\n" for line in lines)
        save(lines, file, [self.path])
        return None

    def export(self, path: str | os.PathLike[str], *, format: str) -> list[str]:
        """Write the run as `jsonl`, `chrome`, `parquet` or `dumpir`. Returns what the export lacks, in words."""
        from tracer.exchange.exports.formats import export

        reader = reader_of(self)
        return export(reader, Path(path).expanduser(), format, fill_limit_for(reader))

    def _repr_html_(self) -> str:
        reader = reader_of(self)
        view = view_of(reader, shown_settings(reader), fold=True)
        lines = tree_lines(Describer(view, most_lines=5), view.walk())
        return cell_html(lines, 'run.report("run.html") has the rest')

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self.path}>"


def reader_of(run: Run, *, fresh: bool = False) -> RunReader:
    """With `fresh`, a reader that no other caller has."""
    if fresh or run._reader is None or run._reader.info.status == "running":
        connection = run._connection = run._connection or Connection(run.path)
        settle(connection)
        if (info := catalog.run_numbered(connection, run.id)) is None:
            raise TracerError(f"run {run.id} is no longer in {run.path}.")
        run._reader = RunReader(connection, info)
    return run._reader
