import click

from tracer.cli.options import json_option, node_option, run_argument, run_name, run_named, subcommand
from tracer.cli.output import print_json, print_lines, say
from tracer.render import stats
from tracer.text.lines import Line, Styled


@subcommand("stats")
@run_argument
@click.argument("other", metavar="[OTHER]", required=False)
@click.option("--top", type=click.IntRange(1), default=10, metavar="N", help="How many to list of each; 10 by default.")
@node_option
@json_option
def command(which: str, other: str | None, top: int, node: str | None, as_json: bool) -> None:
    """List a run's costliest passes, layers and kernels; for two runs, those whose cost changed most.

    \b
      tracer stats
      tracer stats prev last
    """
    runs = [run_named(each) for each in (which, other) if each is not None]
    found, names = [run.stats(node=node) for run in runs], [f"run {run_name(run)}" for run in runs]
    if as_json:
        return print_json(found[0] if other is None else {"a": found[0], "b": found[1]})
    heading: list[Line] = [
        [Styled(name, "bold"), f"  {stats.summary(each)}"] for name, each in zip(names, found, strict=True)
    ]
    tables = stats.tables(found[0], top) if other is None else stats.paired_tables(found[0], found[1], names, top)
    print_lines([*heading, *stats.table_lines(tables)])
    if not any(each.passes or each.kernels or each.schedules for each in found):
        say(f"no call of {node} was recorded" if node else "no pass or call was recorded")
    return None
