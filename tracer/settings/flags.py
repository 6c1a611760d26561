"""Settings among command-line arguments."""

from collections.abc import Sequence

from tracer.errors import TracerError
from tracer.settings.declarations import DECLARATIONS
from tracer.settings.values import Given, declaration_of, plain_name


def read_flag(arguments: Sequence[str], at: int) -> tuple[Given, int]:
    """The setting that the flag `arguments[at]` gives, and the position after it and its value."""
    flag, equals, value = arguments[at].partition("=")
    source = f"command line {flag}"
    name = plain_name(flag[2:])
    negated = DECLARATIONS.get(plain_name(name.removeprefix("no_"))) if name.startswith("no_") else None
    if negated and negated.type is bool:
        if equals:
            raise TracerError(f"{source}: this flag takes no value.")
        return Given(negated.name, False, source), at + 1
    declaration = declaration_of(flag[2:], "command line")
    if equals:
        return Given(declaration.name, value, source), at + 1
    if declaration.type is bool:
        return Given(declaration.name, True, source), at + 1
    if at + 1 == len(arguments) or arguments[at + 1].startswith("--"):
        raise TracerError(f"{source}: this flag needs a value, as in {flag}=VALUE.")
    return Given(declaration.name, arguments[at + 1], source), at + 2


def prefixed_flags(arguments: Sequence[str]) -> list[Given]:
    """The `--tracer_…` flags among a program's own arguments. All others are the program's."""
    found = []
    at = 0
    while at < len(arguments) and arguments[at] != "--":
        if arguments[at].lower().replace("-", "_").startswith(("__tracer_", "__no_tracer_")):
            given, at = read_flag(arguments, at)
            found.append(given)
        else:
            at += 1
    return found
