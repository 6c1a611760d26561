"""Settings in a file: finding it, and reading each format with line numbers."""

import json
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tracer.errors import TracerError
from tracer.settings.schema import MiB
from tracer.settings.values import Given, plain_name

_LARGEST_FILE = MiB
_NAMES = ("tracer_config", "tracer.toml", "tracer.json", "pyproject.toml")
_TOML_TABLE = re.compile(r"\s*\[\[?([\w\s.\"'-]+)\]\]?\s*(?:#.*)?$")
_TOML_KEY = re.compile(r"\s*([\w\"'-][\w\s.\"'-]*)=")
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"(\s*:)?|[{}\[\]\n]')

_Pair = tuple[str, Any, int]  # name, value, line


def files_above(start: Path) -> Iterator[Path]:
    """The settings files from `start` upward. Only the first counts."""
    for folder in [start, *start.parents]:
        for path in (folder / name for name in _NAMES):
            if path.is_file() and (path.name != "pyproject.toml" or _has_tracer_table(path)):
                yield path


def read_file(path: Path) -> list[Given]:
    text = _text(path)
    reader = {".toml": _toml_pairs, ".json": _json_pairs}.get(path.suffix.lower(), _line_pairs)
    try:
        pairs = list(reader(text, path))
    except RecursionError:
        raise TracerError(f"file {path}: values are nested too deeply. Settings need two levels.") from None
    _refuse_repeats([(name, line) for name, _, line in pairs], path)
    return [Given(name, value, f"file {path}:{line}", str(path.parent)) for name, value, line in pairs]


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise TracerError(f"cannot read the settings file {path}: {error.strerror}.") from None
    if len(raw) > _LARGEST_FILE:
        raise TracerError(f"file {path}: a settings file may hold at most 1 MiB. Is this the right file?")
    try:
        return re.sub(r"\r+\n?", _line_ends, raw.decode(json.detect_encoding(raw)))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise TracerError(f"file {path}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from None


def _line_ends(match: re.Match[str]) -> str:
    return "\n" if match[0].endswith("\n") else "\n" * len(match[0])


def _has_tracer_table(path: Path) -> bool:
    # Searched, not parsed: a fault in a pyproject.toml that says nothing of tracer is not ours to report.
    return any(key[:2] == ("tool", "tracer") for key, _ in _toml_keys(_text(path)))


def _refuse_repeats(names: list[tuple[str, int]], path: Path) -> None:
    first_lines: dict[str, int] = {}
    for name, line in names:
        plain = plain_name(name)
        if plain in first_lines:
            raise TracerError(
                f"file {path}:{line}: {plain} is given twice, on line {first_lines[plain]} and line {line}. Remove one."
            )
        first_lines[plain] = line


def _line_pairs(text: str, path: Path) -> Iterator[_Pair]:
    for number, line in enumerate(text.split("\n"), 1):
        line = line.strip()
        if not line or line.startswith("#"):
            continue
        name, equals, value = line.partition("=")
        if not equals:
            raise TracerError(f"file {path}:{number}: expected name=value, found {line[:80]!r}.")
        yield name.strip(), value.strip(), number


def _toml_keys(text: str) -> Iterator[tuple[tuple[str, ...], int]]:
    """The dotted path of each table and key, with its line; tomllib gives no positions."""
    table: tuple[str, ...] = ()
    for number, line in enumerate(text.split("\n"), 1):
        if header := _TOML_TABLE.match(line):
            table = _dotted(header[1])
            yield table, number
        elif key := _TOML_KEY.match(line):
            yield table + _dotted(key[1]), number


def _dotted(key: str) -> tuple[str, ...]:
    return tuple(part.strip(" \t\"'") for part in key.split("."))


def _toml_pairs(text: str, path: Path) -> Iterator[_Pair]:
    keys = list(_toml_keys(text))
    tables = [("tool", "tracer")] if path.name == "pyproject.toml" else [("tool", "tracer"), ("tracer",)]
    prefix = next((table for table in tables if any(key[: len(table)] == table for key, _ in keys)), ())
    names = [(key[-1], line) for key, line in keys if key[:-1] == prefix]
    try:
        document = tomllib.loads(text)
    except ValueError as error:
        _refuse_repeats([(name, line) for name, line in names if name != "loggers"], path)
        raise TracerError(f"file {path}: not valid TOML: {error}.") from None
    strays = [name for name in document if prefix and name != prefix[0]]
    if path.name == "pyproject.toml" and not prefix:
        raise TracerError(f"file {path}: there is no [tool.tracer] table. Add one, or name another file.")
    if path.name != "pyproject.toml" and strays:
        raise TracerError(f"file {path}: {strays[0]} is outside [{'.'.join(prefix)}]. Move it inside.")
    for part in prefix:
        document = document[part] if isinstance(document, dict) and part in document else {}
    if not isinstance(document, dict):
        raise TracerError(f"file {path}: {'.'.join(prefix)} must be a table of settings.")
    lines = dict(reversed(names))
    table_line = next((line for key, line in keys if key == prefix), 1)
    for name, value in document.items():
        yield name, value, lines.get(name, table_line)


def _json_pairs(text: str, path: Path) -> Iterator[_Pair]:
    if not text.strip():
        return
    objects: list[list[tuple[str, Any]]] = []

    def keep_pairs(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        objects.append(pairs)
        return dict(pairs)

    try:
        document = json.loads(text, object_pairs_hook=keep_pairs)
    except ValueError as error:
        raise TracerError(f"file {path}: not valid JSON: {error}.") from None
    if not isinstance(document, dict):
        raise TracerError(f'file {path}: expected an object such as {{"log_level": 2}}.')
    for (name, value), line in zip(objects[-1], _json_key_lines(text), strict=True):
        if name != "$schema":
            yield name, value, line


def _json_key_lines(text: str) -> Iterator[int]:
    """The line of each key of the outermost object."""
    depth, line = 0, 1
    for token in _JSON_TOKEN.finditer(text):
        if token[1] and depth == 1:
            yield line
        depth += (token[0] in "{[") - (token[0] in "}]")
        line += token[0].count("\n")
