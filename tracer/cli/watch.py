import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from tracer.cli.options import database_flag, database_flags, json_option, subcommand
from tracer.cli.output import diff_width, print_json_lines, print_lines, program_output_to_stderr
from tracer.cli.run import ProgramCommand, experiment_options, program_options
from tracer.render.diff.layout import report_lines
from tracer.render.diff.summary import report_of
from tracer.text.as_json import dumps
from tracer.text.lines import dim, status_word
from tracer.text.words import path_text
from tracer.watch import Kept, Rerun, follow, reruns


@subcommand("watch", ProgramCommand)
@program_options
@experiment_options
@click.option("--poll", is_flag=True, help="Look at the files four times a second, for drives that send no events.")
@json_option
@click.argument("target", nargs=-1, metavar="[SCRIPT.py [ARGS]... | -m MODULE [ARGS]... | MODEL.onnx]")
def command(target: tuple[str, ...], poll: bool, as_json: bool, **of_the_program: Any) -> None:
    """Run a program again at each save, and print how the run differs from the one before.

    It follows the script or model, the local modules that it imports, the settings file and edits. With no program, it
    follows the log and build folders, and keeps a snapshot of each run and each version of the build files.

    \b
      tracer watch --log-level=2 kernel.py
      tracer watch --keep-snapshots=20
    """
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)  # So that the program is not left running.
    if target:
        output = program_output_to_stderr() if as_json else None
        for rerun in reruns(*target, db=database_flag(), poll=poll, **of_the_program):
            if output:
                print(dumps(_rerun_json(rerun)), file=output, flush=True)
            elif rerun.comparison:
                print_lines([[], *report_lines(report_of(rerun.comparison, flags=database_flags()), diff_width()), []])
    elif any(of_the_program.values()):
        raise click.UsageError("--label, --shape, --input, --python, --skip and --replace are for a program; name one.")
    else:
        _print_kept(follow(db=database_flag(), poll=poll), as_json)


def _rerun_json(rerun: Rerun) -> dict[str, Any]:
    return {
        "run": rerun.run.id,
        "status": rerun.run.status,
        "saved": list(map(path_text, rerun.saved)),
        "diff": rerun.comparison and rerun.comparison.as_dict(),
    }


def _print_kept(all_kept: Iterator[Kept], as_json: bool) -> None:
    statuses: dict[Path, str] = {}
    for kept in all_kept:
        if as_json:
            print_json_lines([kept._asdict() | {"path": path_text(kept.path)}])
        elif kept.status is None:
            print_lines([[path_text(kept.path)]])
        elif statuses.get(kept.path) != kept.status:  # Not for each refresh.
            statuses[kept.path] = kept.status
            print_lines([[path_text(kept.path), dim(f"  run {kept.run}  "), status_word(kept.status)]])
