"""Printing: data to standard output, and tracer's own words to standard error."""

import io
import os
import sys
from collections.abc import Iterable
from typing import Any

from tracer.render.as_json import dumps
from tracer.render.lines import Line, line_text


def print_lines(lines: Iterable[Line]) -> None:
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    _write(line_text(line, colour=colour) for line in lines)


def print_json(value: Any) -> None:
    _write([dumps(value, indent=2)])


def print_json_lines(values: Iterable[Any]) -> None:
    _write(map(dumps, values))


def say(message: str) -> None:
    sys.stdout.flush()
    print(line_text([f"tracer: {message}"]), file=sys.stderr)


def _write(lines: Iterable[str]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.stdout.writelines(f"{line}\n" for line in lines)
        sys.stdout.flush()
    except BrokenPipeError:  # No fault. Without this, Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
