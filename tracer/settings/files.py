"""Settings in a file: finding it, and reading each format with line numbers."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tracer.errors import TracerError
from tracer.settings.declarations import DECLARATIONS
from tracer.settings.schema import MiB
from tracer.settings.values import Given, plain_name

_LARGEST_FILE = MiB
_NAMES = ("tracer_config", "tracer.toml", "tracer.json", "pyproject.toml")
_KEY = re.compile(r"""(?:^|[{,.\[])\s*+["']?([\w$-]++)["']?\s*+[=:\]]""")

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
        return io.TextIOWrapper(io.BytesIO(raw), json.detect_encoding(raw)).read()
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise TracerError(f"file {path}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from None


def _toml(text: str) -> dict[str, Any]:
    import tomllib  # The processes of a run get their settings from its spool, and need not wait for this.

    return tomllib.loads(text)


def _has_tracer_table(path: Path) -> bool:
    text = _text(path)
    try:
        return "tracer" in text and "tracer" in dict(_toml(text).get("tool", {}))
    except (ValueError, TypeError, RecursionError):  # A fault in a file that says nothing of tracer is not ours.
        return "tool.tracer" in text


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


def _toml_pairs(text: str, path: Path) -> Iterator[_Pair]:
    is_shared = path.name == "pyproject.toml"
    keys = _keys(text, max(text.find("[tool.tracer"), 0))
    try:
        table: Any = _toml(text)
    except ValueError as error:
        _refuse_repeats([key for key in keys if plain_name(key[0]) in DECLARATIONS.keys() - {"loggers"}], path)
        raise TracerError(f"file {path}: not valid TOML: {error}.") from None
    prefix = ["tool", "tracer"] if is_shared or "tool" in table else ["tracer"] if "tracer" in table else []
    if prefix and not is_shared and (outside := [name for name in table if name != prefix[0]]):
        raise TracerError(f"file {path}: {outside[0]} is outside [{'.'.join(prefix)}]. Move it inside.")
    for part in prefix:
        table = table.get(part) if isinstance(table, dict) else None
    if not isinstance(table, dict):
        raise TracerError(f"file {path}: there is no [{'.'.join(prefix)}] table. Add one, or name another file.")
    return _with_lines(table.items(), keys)


def _json_pairs(text: str, path: Path) -> Iterator[_Pair]:
    try:
        document = json.loads(text.rstrip() or "{}")
    except ValueError as error:
        raise TracerError(f"file {path}: not valid JSON: {error}.") from None
    if not isinstance(document, dict):
        raise TracerError(f'file {path}: expected an object such as {{"log_level": 2}}.')
    names = (name for name, _ in json.loads(text.strip() or "{}", object_pairs_hook=list))  # With any repeats.
    return _with_lines(((name, document[name]) for name in names if name != "$schema"), _keys(text))


def _keys(text: str, start: int = 0) -> list[tuple[str, int]]:
    """Whatever looks like a key from there on, with its line. The parsers give no positions."""
    lines = enumerate(text[start:].split("\n"), text.count("\n", 0, start) + 1)
    return [
        (name, number) for number, line in lines if not line.lstrip().startswith("#") for name in _KEY.findall(line)
    ]


def _with_lines(pairs: Iterable[tuple[str, Any]], keys: list[tuple[str, int]]) -> Iterator[_Pair]:
    lines = defaultdict(list)
    for name, line in reversed(keys):
        lines[name].append(line)
    return ((name, value, lines[name].pop() if lines[name] else 1) for name, value in pairs)
