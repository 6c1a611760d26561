"""Printing: data to standard output, and tracer's own words to standard error."""

import io
import itertools
import os
import select
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import click

from tracer.text.as_json import dumps
from tracer.text.lines import Line, line_text

_pipe_broke = False


def print_lines(lines: Iterable[Line]) -> None:
    _write(_texts(lines))


def page_lines(lines: Iterable[Line], *, may_page: bool = True) -> None:
    """Through the user's pager, if they are more than a terminal's screen holds."""
    texts, height = _texts(lines), shutil.get_terminal_size().lines
    first = list(itertools.islice(texts, height))
    if may_page and len(first) == height and sys.stdout.isatty():
        click.echo_via_pager(f"{text}\n" for text in itertools.chain(first, texts))
    else:
        _write(itertools.chain(first, texts))


def diff_width() -> int:
    return max(shutil.get_terminal_size((160, 0)).columns, 80)


def write_text(lines: Iterable[str], path: str | Path | None, databases: Sequence[Path]) -> None:
    """To a file that is no more readable than the databases, or else to standard output."""
    if path is None:
        return _write(lines)
    from tracer.api.reporting import save

    return save(lines, Path(path), databases)


def print_json(value: Any) -> None:
    _write([dumps(value, indent=2)])


def print_json_lines(values: Iterable[Any]) -> None:
    _write(map(dumps, values))


def program_output_to_stderr() -> TextIO:
    """Returns the true standard output, which is for the JSON alone."""
    output = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    return output


def say(message: str) -> None:
    sys.stdout.flush()
    print(line_text([f"tracer: {message}"]), file=sys.stderr)


def has_no_reader() -> bool:
    """Whether standard output was a pipe whose other end has gone."""
    poll = select.poll()
    poll.register(1, 0)
    return _pipe_broke or bool(poll.poll(0))


def _texts(lines: Iterable[Line]) -> Iterator[str]:
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return (line_text(line, colour=colour) for line in lines)


def _write(lines: Iterable[str]) -> None:
    global _pipe_broke
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.stdout.writelines(f"{line}\n" for line in lines)
        sys.stdout.flush()
    except BrokenPipeError:  # No fault. Without this, Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        _pipe_broke = True
