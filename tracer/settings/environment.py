"""Settings in the environment: `TRACER_LOG_LEVEL=2`, and the short flags of `TRACER=T,WARN`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tracer.errors import TracerError, unknown
from tracer.settings.values import Given, shown

CONFIG_VARIABLE = "TRACER_CONFIG"


class ShortFlag(NamedTuple):
    names: tuple[str, ...]
    settings: dict[str, Any]

    @property
    def meaning(self) -> str:
        return ", ".join(f"{name}={shown(name, value)}" for name, value in self.settings.items())


SHORT_FLAGS = [
    ShortFlag(("T", "TRACE"), {"log_level": 2, "debug_log_from_routines": True}),
    ShortFlag(("INFO",), {"log_level_limit": "info"}),
    ShortFlag(("W", "WARN"), {"log_level_limit": "warning"}),
]
_BY_NAME = {name: flag for flag in SHORT_FLAGS for name in flag.names}


def variables(environment: Mapping[str, str]) -> list[Given]:
    found: dict[str, Given] = {}
    for name, value in environment.items():
        folded = name.upper().replace("-", "_")
        if not folded.startswith("TRACER_") or folded == CONFIG_VARIABLE or not value.strip():
            continue
        if folded in found and found[folded].value != value:
            raise TracerError(f"environment: {found[folded].name} and {name} disagree. Unset one of them.")
        found[folded] = Given(name, value, f"environment {name}")
    return list(found.values())


def config_file(environment: Mapping[str, str]) -> str | None:
    return next((value for name, value in environment.items() if name.upper() == CONFIG_VARIABLE), None)


def short_flags(environment: Mapping[str, str]) -> list[Given]:
    found = []
    for word in _words(environment):
        if word == "HELP":
            continue
        if word not in _BY_NAME:
            raise unknown("short flag", word, [*_BY_NAME, "HELP"], "the environment variable TRACER")
        source = f"environment TRACER={word}"
        found += [Given(name, value, source) for name, value in _BY_NAME[word].settings.items()]
    return found


def requested_help(environment: Mapping[str, str]) -> str | None:
    """The list of short flags, if `TRACER=HELP` asks for it."""
    if "HELP" not in _words(environment):
        return None
    rows = [f"  {', '.join(flag.names):<10} {flag.meaning}" for flag in SHORT_FLAGS]
    return "\n".join(["Short flags for TRACER, separated by commas:", *rows, f"  {'HELP':<10} this list"])


def _words(environment: Mapping[str, str]) -> list[str]:
    return environment.get("TRACER", "").upper().replace(",", " ").split()
