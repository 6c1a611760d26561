"""What every command shares: `--db`, `--config`, and the settings as flags."""

import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracer.errors import TracerError, suggestion
from tracer.settings import process
from tracer.settings.declarations import DECLARATIONS
from tracer.settings.environment import read_flag, requested_help
from tracer.settings.resolve import resolve
from tracer.settings.values import Given, plain_name
from tracer.text.words import path_text

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

    from tracer.api.database import Database
    from tracer.api.runs import Run

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else.")
node_option = click.option(
    "--node", metavar="NAME", help="Only what is behind this node, module, operator or FILE:LINE of the model."
)
run_argument = click.argument("which", metavar="[RUN]", default="last")

_FLAGS, _DATABASE = "tracer.flags", "tracer.database"


class Command(click.Command):
    """Takes the settings out of the arguments before click reads them, since they follow other rules."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += [
            click.Option(["--db"], metavar="FILE", help="The database, in place of <log_dir>/<log_file_stem>.db."),
            click.Option(["--config"], metavar="FILE", help="The settings file, in place of the one found."),
        ]
        self.epilog = "Every setting is a flag too, such as --log-level=2. `tracer config` lists them."

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        from tracer.cli.completion import setting_flags

        return [*super().shell_complete(ctx, incomplete), *setting_flags(incomplete)]

    def ends_options(self, argument: str) -> bool:
        """Whether this positional argument, and all after it, belong to another program."""
        return False

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            return super().parse_args(ctx, self._without_settings(ctx, args))
        from tracer.cli.completion import add_completion

        for parameter in self.params:
            add_completion(parameter)
        with contextlib.suppress(TracerError):  # A line that is being typed may be anything.
            args = self._without_settings(ctx, args)
        return super().parse_args(ctx, args)

    def _without_settings(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {name: each for each in self.get_params(ctx) if isinstance(each, click.Option) for name in each.opts}
        flags: list[Given] = []
        kept: list[str] = []
        at = 0
        while at < len(args):
            name, equals, _ = args[at].partition("=")
            if args[at] == "--" or (name not in options and not name.startswith("--") and self.ends_options(args[at])):
                kept += args[at:] if args[at] == "--" else ["--", *args[at:]]
                break
            if name.startswith("--") and name not in options:
                _check_known(name, list(options))
                flag, at = read_flag(args, at)
                flags.append(flag)
            else:
                taken = 2 if name in options and not (equals or options[name].is_flag) else 1
                kept += args[at : at + taken]
                at += taken
        ctx.meta[_FLAGS] = flags
        return kept

    def program(self, ctx: click.Context) -> str | None:
        """The file that `{exedir}` refers to."""
        return None

    def invoke(self, ctx: click.Context) -> Any:
        if help_text := requested_help(os.environ):
            print(help_text, file=sys.stderr)
        ctx.meta[_DATABASE] = ctx.params.pop("db") or None
        process.adopt(resolve(ctx.meta[_FLAGS], ctx.params.pop("config"), self.program(ctx) or os.getcwd()))
        return super().invoke(ctx)


def subcommand(name: str, cls: type[Command] = Command) -> Callable[[Callable[..., Any]], click.Command]:
    return click.command(name, cls=cls)


def database_flag() -> Path | None:
    path = click.get_current_context().meta[_DATABASE]
    return Path(path).expanduser() if path else None


def database() -> "Database":
    from tracer.api.database import open

    return open(database_flag())


def run_named(reference: str) -> "Run":
    from tracer.api.database import Database, split_reference

    path, which = split_reference(reference)
    return (Database(path) if path else database()).run(which)


def run_name(run: "Run") -> str:
    """What to type for a run, together with `database_flags()`."""
    usual = database_flag() or process.current().database_path()
    return str(run.id) if run.path == usual.absolute() else f"{path_text(run.path)}:{run.id}"


def database_flags() -> list[str]:
    """The flag that another command needs to find the same database, if one named it here."""
    current = process.current()
    by_flag = any(current.source(name).startswith("command line") for name in ("log_dir", "log_file_stem"))
    path = database_flag() or (current.database_path() if by_flag else None)
    return ["--db", path_text(path)] if path else []


def index_option(*, required: bool = False) -> Callable[[Any], Any]:
    def read(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, ...] | None:
        try:
            return None if text is None else tuple(map(int, text.strip("[]() ").replace(",", " ").split()))
        except ValueError:
            raise TracerError(f"--index cannot be {text!r}. It takes whole numbers with commas, such as 2,3.") from None

    return click.option("--index", metavar="2,3", required=required, callback=read, help="The element.")


def _check_known(flag: str, options: list[str]) -> None:
    name = plain_name(flag[2:])
    if name not in DECLARATIONS and plain_name(name.removeprefix("no_")) not in DECLARATIONS:
        near = suggestion(name, [*DECLARATIONS, *(option.lstrip("-") for option in options)])
        hint = near.replace("mean ", "mean --") or " --help lists the options, and `tracer config` the settings."
        raise TracerError(f"command line: unknown option or setting {flag[:80]}.{hint}")
