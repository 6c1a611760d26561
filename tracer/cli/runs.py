from tracer.api.runs import reader_of
from tracer.cli.options import database, json_option, subcommand
from tracer.cli.output import print_json, print_lines
from tracer.render.tables import run_lines

_KEYS = ("id", "label", "status", "command", "exit_code", "started", "seconds", "pinned", "facts", "settings")


@subcommand("runs")
@json_option
def command(as_json: bool) -> None:
    """List the recorded runs, oldest first.

    \b
      tracer runs --db colleague.db
    """
    runs = [reader_of(run).info for run in database().runs()]
    if as_json:
        print_json([{key: getattr(run, key) for key in _KEYS} for run in runs])
    else:
        print_lines(run_lines(runs))
