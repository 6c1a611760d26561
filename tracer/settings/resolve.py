"""Combining the sources in their order of precedence."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from tracer.settings import environment
from tracer.settings.files import find_file, read_file
from tracer.settings.schema import DECLARATIONS, DEFAULTS, Settings
from tracer.settings.values import Given, checked, declaration_of

# Carries to child processes what they cannot find out for themselves.
INHERITED_VARIABLE = "_TRACER_SETTINGS"
_EXPLICIT = ("argument", "command line")


class Configuration(msgspec.Struct, frozen=True):
    """Settings, with the source of each that was given, and the file that was read."""

    settings: Settings = DEFAULTS
    sources: dict[str, str] = {}
    file: str | None = None
    exedir: str = ""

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
    named = file or environment.config_file(os.environ) or parent.file
    path = Path(os.path.abspath(os.path.expanduser(named))) if named else find_file(Path.cwd())
    explicit = [
        Given(name, getattr(parent.settings, name), source)
        for name, source in parent.sources.items()
        if name in DECLARATIONS and source.startswith(_EXPLICIT)
    ]
    base = Configuration(
        file=str(path) if path else None, exedir=(not program and parent.exedir) or _folder_of(program)
    )
    return base.overridden(
        [
            *(read_file(path) if path else []),
            *environment.short_flags(os.environ),
            *environment.variables(os.environ),
            *explicit,
            *flags,
        ]
    )


def _inherited() -> Configuration:
    return msgspec.json.decode(os.environ.get(INHERITED_VARIABLE) or "{}", type=Configuration)


def _folder_of(program: str | None) -> str:
    path = Path(program or (sys.argv or [""])[0])
    return str(path.absolute().parent) if os.path.isfile(path) else os.getcwd()
