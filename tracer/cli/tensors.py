import zipfile
from collections import Counter
from pathlib import Path

import click
import numpy as np

from tracer.api.runs import reader_of
from tracer.cli.options import json_option, node_option, run_argument, run_named, subcommand
from tracer.cli.output import print_json_lines, print_lines, say
from tracer.render.tables import nonfinite_lines, tensor_lines
from tracer.store.files.output_files import output_file
from tracer.store.format.arrays import widened
from tracer.store.read.steps import Steps
from tracer.store.read.tensor_search import hashed_count
from tracer.store.read.tensors import Tensor
from tracer.text.stores import naming_for
from tracer.text.words import counted

_KEYS = "kernel call role buffer label dtype shape hash whole is_hashed min max mean nan inf makes_nonfinite nodes"


@subcommand("tensors")
@run_argument
@click.option("--nonfinite", is_flag=True, help="Only those with NaN or inf, and the kernel that first made one.")
@node_option
@click.option("--save", metavar="FILE.npz", help="Also write their values to this file.")
@json_option
def command(which: str, nonfinite: bool, node: str | None, save: str | None, as_json: bool) -> None:
    """List the values that calls read and wrote. At log_level 2, that is every kernel's.

    \b
      tracer run --log-level=2 script.py
      tracer tensors --nonfinite
      tracer tensors --node h.3.attn
    """
    run = run_named(which)
    reader, tensors = reader_of(run), run.tensors(nonfinite=nonfinite, node=node)
    if save:
        _save(tensors, save, run.path)
    if as_json:
        print_json_lines({key: getattr(tensor, key) for key in _KEYS.split()} for tensor in tensors)
    elif tensors:
        naming = naming_for(reader)
        if nonfinite:  # The first of the whole run, whatever is listed.
            print_lines(
                nonfinite_lines(tensors if node is None else run.tensors(nonfinite=True), naming, Steps(reader))
            )
        print_lines(tensor_lines(tensors, naming))
    else:
        say(f"run {run.id} holds no tensor{' with NaN or inf' if nonfinite else ''}{f' of {node}' if node else ''}")
    if nonfinite and (hashed := hashed_count(reader)):
        unchecked = f"{counted(hashed, 'tensor')} past max_run_tensor_bytes"
        say(f"not checked for NaN and inf: {unchecked}, whose values were hashed and not kept")
    if (nonfinite or node) and reader.info.setting("log_level") < 2:
        say("the kernels inside a Relax function have their tensors recorded only with --log-level=2")


def _save(tensors: list[Tensor], path: str, database: Path) -> None:
    """One at a time, since together they may not fit in memory."""
    names: Counter[str] = Counter()
    with output_file(Path(path), [database]) as output, zipfile.ZipFile(output, "w") as archive:
        for tensor in tensors:
            if (values := tensor.values) is not None:
                name = f"{tensor.call}.{tensor.kernel}.{tensor.buffer}".replace("/", "_")
                names[name] += 1
                unique = name if names[name] == 1 else f"{name}#{names[name]}"
                with archive.open(f"{unique}.npy", "w", force_zip64=True) as file:
                    np.save(file, widened(values))  # The format has no name for bfloat16, int4 and their kin.
    skipped = len(tensors) - names.total()
    saved = f"saved {counted(names.total(), 'tensor')} in {path}"
    say(f"{saved}; {skipped} were not kept whole" if skipped else saved)
