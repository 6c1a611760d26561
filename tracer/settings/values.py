"""From a name and a value as people write them to a checked setting, and back to text."""

import json
import os
import re
import shlex
from decimal import Decimal
from typing import Any, Literal, get_args, get_origin

import msgspec

from tracer.errors import TracerError, suggestion
from tracer.settings.declarations import DECLARATIONS, Declaration
from tracer.settings.patterns import compile_pattern
from tracer.settings.schema import GiB, KiB, LoggerSettings, MiB

_TRUTH = dict.fromkeys(["true", "yes", "on", "1"], True) | dict.fromkeys(["false", "no", "off", "0"], False)
_BYTE_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in [("", 1024), ("ib", 1024), ("b", 1000)]
}
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "sec": 1, "min": 60, "h": 3600, "d": 86400}
_UNITS_IN_WORDS = {
    "path": "a path",
    "paths": "paths with commas between them",
    "pattern": "a regular expression",
    "command": "words as a shell would split them",
    "target": 'a kind such as llvm, or JSON such as {"kind": "llvm", "mcpu": "haswell"}',
}
# Commas only between groups of three, since "1,5" may be meant as one and a half.
_QUANTITY = re.compile(r"([+-]?(?:\d{1,3}(?:,\d{3})+|\d[\d_]{0,30})(?:\.\d{1,30})?(?:e\+?\d\d?)?)\s*([a-z]*)")


class Given(msgspec.Struct, frozen=True):
    """A value as one source gave it. `folder` is what a relative path starts from."""

    name: str
    value: Any
    source: str
    folder: str = ""


def plain_name(name: str) -> str:
    """Names ignore case, `-` equals `_`, and the `tracer_` prefix is optional."""
    return name.strip().lower().replace("-", "_").removeprefix("tracer_")


def declaration_of(name: str, source: str) -> Declaration:
    plain = plain_name(name)
    if plain not in DECLARATIONS:
        hint = suggestion(plain, DECLARATIONS) or " `tracer config` lists them all."
        raise TracerError(f"{source}: unknown setting {name[:80]!r}.{hint}")
    return DECLARATIONS[plain]


def checked(given: Given, exedir: str) -> Any:
    """The value in its declared type. `exedir` is what `{exedir}` stands for in a path."""
    declaration = declaration_of(given.name, given.source)
    try:
        value = msgspec.convert(_read(declaration, given, exedir), declaration.annotation)
    except (ValueError, RecursionError) as error:
        detail = f" ({error})" if declaration.name == "loggers" else ""
        if re.search(r"\s#|^[\"']", str(given.value)[:200]) and declaration.name != "loggers":
            detail = " (quotes and # count as part of the value)"
        raise TracerError(
            f"{given.source}: {declaration.name} cannot be {repr(given.value)[:80]}{detail}. "
            f"It takes {allowed(declaration)}.{suggestion(str(given.value), _choices(declaration))}"
        ) from None
    if declaration.unit == "pattern":
        compile_pattern(value, f"{given.source}: {declaration.name}")
    return value


def allowed(declaration: Declaration) -> str:
    """The values that a setting takes, in words."""
    meta = declaration.meta
    if declaration.type is bool:
        return "true or false"
    if choices := _choices(declaration):
        return "one of " + ", ".join(choices)
    if declaration.name == "loggers":
        levels = ", ".join(get_args(LoggerSettings.__annotations__["level"]))
        return (
            'a list such as [{"name": "pass", "level": "info", "filename": "passes.log", "format": "text"}]; '
            f"levels are {levels}, and formats are text, json, logfmt"
        )
    if declaration.type is int:
        least, most = int(meta.ge or 0), int(meta.le or 0)
        if declaration.unit == "bytes":
            return "a size such as 4096, 64KiB or 1.5MB" + (f", up to {_size(most)}" if most < 2**60 else "")
        if most < 10:
            return "one of " + ", ".join(map(str, range(least, most + 1)))
        return f"a whole number from {least}" + (f" to {most:,}" if most < 2**60 else " up")
    if declaration.unit in _SECONDS:
        return f"a time such as 250ms, 2s or 1.5h; a plain number is in {declaration.unit}"
    if declaration.type is float:
        return f"a number from {meta.ge}" + (f" to {meta.le:,}" if meta.le else " up")
    return _UNITS_IN_WORDS.get(declaration.unit, declaration.unit)


def shown(name: str, value: Any) -> str:
    """The value as it would be written in a `tracer_config` file."""
    if value is None or value == () or value == []:
        return ""
    if name in DECLARATIONS and DECLARATIONS[name].unit == "bytes":
        return _size(value)
    if name != "loggers" and isinstance(value, tuple | list):
        return ",".join(map(str, value))
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _choices(declaration: Declaration) -> tuple[str, ...]:
    return get_args(declaration.type) if get_origin(declaration.type) is Literal else ()


def _size(count: int) -> str:
    for unit, factor in [("GiB", GiB), ("MiB", MiB), ("KiB", KiB)]:
        if count > 0 and count % factor == 0:
            return f"{count // factor}{unit}"
    return str(count)


def _read(declaration: Declaration, given: Given, exedir: str) -> Any:
    value = os.fspath(given.value) if isinstance(given.value, os.PathLike) else given.value
    if declaration.name == "loggers":
        return _loggers(value)
    if declaration.type is bool:
        return _TRUTH.get(str(value).strip().lower(), value)
    if declaration.type is int:
        return _quantity(str(value), _BYTE_UNITS if declaration.unit == "bytes" else {"": 1})
    if declaration.unit in _SECONDS:
        return _duration(str(value), declaration.unit)
    if declaration.type is float:
        return float(str(value))
    if declaration.unit == "paths":
        items = value if isinstance(value, list | tuple) else re.split(r"[,;]", str(value))
        return [_path(os.fspath(item).strip(), given.folder, exedir) for item in items if str(item).strip()]
    if get_origin(declaration.type) is tuple:
        return _items(value, get_args(declaration.type)[0])
    if declaration.unit == "target" and not isinstance(value, str):
        return json.dumps(value, default=str) if isinstance(value, dict) else str(value)
    if declaration.unit == "command":
        return shlex.join(map(str, value) if isinstance(value, list | tuple) else shlex.split(str(value)))
    if not isinstance(value, str):
        return value
    if get_origin(declaration.type) is Literal:
        return _word(value)
    if declaration.unit == "path":
        return _path(value, given.folder, exedir)
    return value


def _items(value: Any, kind: Any) -> list[Any]:
    """A list, or text with commas, semicolons or spaces between its items."""
    items = value if isinstance(value, list | tuple) else re.findall(r"[^\s,;\[\]()\"']+", str(value))
    return list(items) if kind is str else [_quantity(str(item), {"": 1}) for item in items]


def _word(text: str) -> str:
    word = text.strip().lower()
    return "warning" if word == "warn" else word


def _quantity(text: str, units: dict[str, int]) -> int:
    match = _QUANTITY.fullmatch(text.strip().lower())
    if not match or match[2] not in units:
        raise ValueError(text)
    amount = Decimal(re.sub("[,_]", "", match[1])) * units[match[2]]
    if amount != int(amount) and units[match[2]] == 1:
        raise ValueError(text)
    return int(amount)


def _duration(text: str, unit: str) -> float:
    number, written = re.findall(r"^(.*?)\s*([a-zµ]*)$", text.strip().lower(), re.DOTALL)[0]
    if (written or unit) not in _SECONDS:
        raise ValueError(text)
    return float(Decimal(str(float(number))) * Decimal(str(_SECONDS[written or unit])) / Decimal(str(_SECONDS[unit])))


def _path(text: str, folder: str, exedir: str) -> str:
    if "\0" in text:
        raise ValueError(text)
    path = os.path.expanduser(text.replace("{exedir}", exedir))
    return os.path.abspath(os.path.join(folder, path))


def _loggers(value: Any) -> Any:
    entries = json.loads(value) if isinstance(value, str) else value
    if isinstance(entries, dict):
        entries = [entries]
    if not isinstance(entries, list | tuple):
        return entries
    return [_logger(entry) if isinstance(entry, dict) else entry for entry in entries]


def _logger(entry: dict[Any, Any]) -> dict[str, Any]:
    plain = {plain_name(str(key)): value for key, value in entry.items()}
    return plain | {key: _word(str(plain[key])) for key in ("level", "format") if key in plain}
