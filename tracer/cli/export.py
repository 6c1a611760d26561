import click

from tracer.cli.options import run_argument, run_named, subcommand
from tracer.cli.output import say


@subcommand("export")
@run_argument
@click.option("--format", required=True, type=click.Choice(["jsonl", "chrome", "parquet", "dumpir"]))
@click.option("-o", "--output", required=True, metavar="PATH", help="A file; for parquet and dumpir, a folder.")
def command(which: str, format: str, output: str) -> None:
    """Write a run for other tools.

    chrome is a trace for Perfetto. parquet adds a partition to a folder that many runs can share. dumpir is a
    folder such as TVM's DumpIR writes.

    \b
      tracer export --format chrome -o trace.json
      tracer export 7 --format parquet -o runs/
    """
    for lack in run_named(which).export("/dev/stdout" if output == "-" else output, format=format):
        say(lack)
    say(f"wrote {'standard output' if output == '-' else output}")
