"""Combining the sources in their order of precedence."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from tracer.settings import environment
from tracer.settings.declarations import DECLARATIONS
from tracer.settings.files import files_above, read_file
from tracer.settings.schema import DEFAULTS, Settings
from tracer.settings.values import Given, checked, declaration_of

# Carries to child processes what they cannot find out for themselves.
INHERITED_VARIABLE = "_TRACER_SETTINGS"
_EXPLICIT = ("argument", "command line")


class Configuration(msgspec.Struct, frozen=True):
    """Settings, with the source of each that was given, and the file that was read.

    `file_is_named` is false where the file comes from a search, which may find another next time.
    """

    settings: Settings = DEFAULTS
    sources: dict[str, str] = {}
    file: str | None = None
    exedir: str = ""
    file_is_named: bool = False

    def source(self, name: str) -> str:
        return self.sources.get(name, "default")

    def table(self) -> dict[str, dict[str, Any]]:
        """`{name: {value, source}}` in plain JSON types."""
        values = msgspec.json.decode(msgspec.json.encode(self.settings))
        return {name: {"value": value, "source": self.source(name)} for name, value in values.items()}

    def overridden(self, givens: Iterable[Given]) -> "Configuration":
        """A copy with these values on top. Of two with one name, the later wins."""
        values, sources = {}, dict(self.sources)
        for given in givens:
            name = declaration_of(given.name, given.source).name
            is_empty = given.value is None or (isinstance(given.value, str) and not given.value.strip())
            means_no_flags = name == "cc_backend_arch_flags" and given.source.startswith(_EXPLICIT)
            if not is_empty or (means_no_flags and given.value is not None):
                values[name], sources[name] = checked(given, self.exedir), given.source
        settings = msgspec.structs.replace(self.settings, **values)
        return msgspec.structs.replace(self, settings=settings, sources=sources)

    def with_arguments(self, arguments: Mapping[str, Any]) -> "Configuration":
        return self.overridden(Given(name, value, "argument") for name, value in arguments.items())

    def for_children(self) -> dict[str, str]:
        """The environment variables with which a child process arrives at these settings."""
        return {INHERITED_VARIABLE: msgspec.json.encode(self).decode()} if self.sources else {}

    def database_path(self) -> Path:
        return Path(self.settings.log_dir, self.settings.log_file_stem + ".db")


def resolve(flags: Sequence[Given] = (), file: str | None = None, program: str | None = None) -> Configuration:
    """Read every source. `file` replaces the search for one; `program` is what `{exedir}` refers to."""
    parent = _inherited()
    named = file or environment.config_file(os.environ)
    path = os.path.abspath(os.path.expanduser(named)) if named else parent.file or _found_file()
    exedir = (not program and parent.exedir) or _folder_of(program)
    empty = Configuration(file=path, exedir=exedir, file_is_named=bool(named) or parent.file_is_named)
    return _filled(empty, parent).overridden(flags)


def resolve_again(earlier: Configuration) -> Configuration:
    """The settings file as it is now, under what the command line or the caller gave."""
    path = earlier.file if earlier.file_is_named else _found_file()
    return _filled(msgspec.structs.replace(earlier, settings=DEFAULTS, sources={}, file=path), earlier)


def _filled(empty: Configuration, earlier: Configuration) -> Configuration:
    """From its file, from the environment, and with what was given explicitly for an earlier one."""
    explicit = [
        Given(name, getattr(earlier.settings, name), source)
        for name, source in earlier.sources.items()
        if name in DECLARATIONS and source.startswith(_EXPLICIT)
    ]
    from_file = read_file(Path(empty.file)) if empty.file else []
    return empty.overridden(
        [*from_file, *environment.short_flags(os.environ), *environment.variables(os.environ), *explicit]
    )


def _found_file() -> str | None:
    return next(map(str, files_above(Path.cwd())), None)


def _inherited() -> Configuration:
    text = os.environ.get(INHERITED_VARIABLE)  # Preparing to decode this type takes some milliseconds.
    return msgspec.json.decode(text, type=Configuration) if text else Configuration()


def _folder_of(program: str | None) -> str:
    path = Path(program or (sys.argv or [""])[0])
    return str(path.absolute().parent) if os.path.isfile(path) else os.getcwd()
