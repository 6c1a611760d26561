"""The program that `tracer run MODEL` runs: import the model, compile it, and call it once."""

import sys
from collections.abc import Sequence
from typing import Any

from tracer.errors import TracerError
from tracer.log import state
from tracer.settings.schema import Settings
from tracer.store.files.spool import Ending


def main() -> None:
    assert state.recorder is not None, "this program is for `tracer run`"
    options = list(zip(sys.argv[2::2], sys.argv[3::2], strict=True))
    shapes, files = ([value for flag, value in options if flag == wanted] for wanted in ("--shape", "--input"))
    try:
        run_model(sys.argv[1], shapes, files, state.recorder.settings)
    except TracerError as error:
        state.recorder.spool.set_ending(Ending("failed", 2, refusal=str(error)))
        sys.exit(2)


def run_model(path: str, shapes: Sequence[str], files: Sequence[str], settings: Settings) -> None:
    # In here, so that a missing package is refused like any bad input.
    from tracer.pipeline import compile
    from tracer.pipeline.model_inputs import model_inputs
    from tracer.pipeline.sources import read_model

    model = read_model(path)
    inputs = model_inputs(model, shapes, files, settings)
    routine = compile(model, shapes={name: array.shape for name, array in inputs.items()})
    if settings.automatic_host_transfers:
        results = routine(*inputs.values())
    else:
        results = routine.to_host(routine(*map(routine.to_device, inputs.values())))
    for name, result in zip(model.outputs, [results] if len(model.outputs) == 1 else results, strict=False):
        print(f"{name}: {_described(result)}")


def _described(result: Any) -> str:
    if isinstance(result, tuple) and any(hasattr(each, "dtype") for each in result):
        return ", ".join(map(_described, result))
    return f"{result.dtype}{list(result.shape)}" if hasattr(result, "dtype") else str(result)
