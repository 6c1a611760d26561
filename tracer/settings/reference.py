"""The schema written out: as a file to edit, as JSON Schema, and as the reference page's tables."""

import textwrap
from typing import Any

import msgspec

from tracer.settings.declarations import DECLARATIONS
from tracer.settings.environment import SHORT_FLAGS
from tracer.settings.schema import Settings
from tracer.settings.values import allowed, shown


def template() -> str:
    """A `tracer_config` file that loads back to the defaults."""
    blocks = ["# Settings for tracer. Save this as tracer_config, and remove the # before a line to set it."]
    for name, declaration in DECLARATIONS.items():
        comment = f"{declaration.meta.description} It takes {allowed(declaration)}."
        lines = textwrap.wrap(comment, 100, initial_indent="# ", subsequent_indent="# ")
        blocks.append("\n".join([*lines, f"#{name}={shown(name, declaration.default)}"]))
    return "\n\n".join(blocks) + "\n"


def json_schema() -> dict[str, Any]:
    """A JSON Schema with which editors check `tracer.json` and `tracer.toml`."""
    _, definitions = msgspec.json.schema_components([Settings])
    schema = definitions.pop("Settings")
    for name, declaration in DECLARATIONS.items():
        if declaration.unit == "bytes":
            with_unit = r"^[0-9][0-9_,.]*\s*([kKmMgGtT][iI]?)?[bB]?$"
            types = ["integer", "string", *["null"] * (declaration.default is None)]
            schema["properties"][name] |= {"type": types, "pattern": with_unit}
            schema["properties"][name].pop("anyOf", None)
    schema["properties"]["$schema"] = {"type": "string"}
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, **schema, "additionalProperties": False, "$defs": definitions}


def markdown() -> str:
    """The generated part of `docs/settings.md`."""
    lines = ["## Every setting", "", "| name | default | effect |", "|---|---|---|"]
    for name, declaration in DECLARATIONS.items():
        default = shown(name, declaration.default)
        takes = "" if declaration.type is bool or name == "loggers" else f" It takes {allowed(declaration)}."
        lines.append(f"| `{name}` | {f'`{default}`' if default else 'none'} | {declaration.meta.description}{takes} |")
    lines += ["", "## Short flags", "", "| in `TRACER=…` | stands for |", "|---|---|"]
    for flag in SHORT_FLAGS:
        lines.append(f"| {', '.join(f'`{name}`' for name in flag.names)} | `{flag.meaning}` |")
    lines.append("| `HELP` | prints this list |")
    return "\n".join(lines) + "\n"
