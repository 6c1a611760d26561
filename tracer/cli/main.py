"""The `tracer` command. Each subcommand's module loads only when it is used."""

import contextlib
import gc
import importlib
import keyword
import signal
import sys
from pathlib import Path

import click

import tracer
from tracer.errors import TracerError, unknown
from tracer.text.words import path_text, printable

_COMMANDS = (
    "run diff edit blame sanitize view runs show passes ir code stores tensors why search stats report "
    "watch snapshot merge pin prune check import export config"
).split()


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS and ctx.resilient_parsing:
            return None
        if cmd_name not in _COMMANDS:
            raise unknown("command", cmd_name, _COMMANDS)
        module = f"{cmd_name}_" if keyword.iskeyword(cmd_name) else cmd_name
        command: click.Command = importlib.import_module(f"tracer.cli.{module}").command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(tracer.__version__, prog_name="tracer")
def _tracer() -> None:
    """A flight recorder and debugger for Apache TVM.

    Record a program twice with `tracer run`; `tracer diff` says where the runs part.

    \b
      tracer run script.py
      eval "$(_TRACER_COMPLETE=bash_source tracer)"   # Tab completion; also zsh_source and fish_source
    """
    from tracer.store.database.connection import announce_waits  # `tracer --help` need not wait for SQLite.

    announce_waits(_say_waiting)


def _say_waiting(database: Path) -> None:
    with contextlib.suppress(OSError):  # With nowhere to say it, the work goes on.
        message = f"tracer: waiting for {path_text(database)}, which another process has locked"
        print(printable(message), file=sys.stderr)


def main() -> None:
    gc.set_threshold(50_000)  # Starting up makes many objects and no garbage, and a recorded program waits for it.
    sys.exit(_status())


def _status() -> int:
    try:
        status = _tracer.main(prog_name="tracer", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        return _refuse(error.format_message())
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "tracer"
        return _refuse(printable(f"tracer: {error.format_message()} See `{command} --help`."))
    except (TracerError, OSError) as error:
        return _refuse(printable(f"tracer: {error}"))
    except click.Abort:
        return 128 + signal.SIGINT
    return status or 0


def _refuse(message: str) -> int:
    print(message, file=sys.stderr)
    return 2
