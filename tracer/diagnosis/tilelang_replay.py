"""Compiling a kept tilelang kernel again from its source, and calling it with the kept inputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tvm

from tracer.diagnosis.evidence import KeptCall
from tracer.diagnosis.history import LoadedHistory
from tracer.diagnosis.unwritten import Unwritten

_NO_PASS_CONFIGS = "kernel", "execution_backend", "compile_flags"


def compile_arguments(options: Mapping[str, Any], arguments: tuple[Any, ...] = ()) -> dict[str, Any]:
    """Those of `tilelang.compile`, but for the target. `arguments` are a call's, with its outputs."""
    found = {
        "out_idx": [at for at, each in enumerate(arguments) if isinstance(each, Unwritten)],
        "execution_backend": options.get("execution_backend"),
        "pass_configs": {name: value for name, value in options.items() if name not in _NO_PASS_CONFIGS},
        "compile_flags": options.get("compile_flags"),
    }
    return {name: value for name, value in found.items() if value}


class TileReplay:
    """It has what `Replay` has. tilelang's lowering cannot begin in the middle, so it always starts from the source."""

    obstacle = graph = None

    def __init__(self, history: LoadedHistory, call: KeptCall | None) -> None:
        self._history, self._arguments = history, call.arguments if call else None

    def run(self) -> None:
        import tilelang

        history, target = self._history, tvm.target.Target(self._history.target)
        (function,) = history[0].module.functions.values()
        options = compile_arguments(history.tilelang or {}, self._arguments or ())
        if "execution_backend" not in options:
            with history.as_in_the_program():
                tilelang.lower(function, target=target, target_host=target.host)
            return
        without_outputs = function.without_attr("tilelang_out_idx")
        kernel = tilelang.compile(without_outputs, target=target, target_host=target.host, **options)
        if self._arguments is not None:
            inputs = (each for each in self._arguments if not isinstance(each, Unwritten))
            kernel(*(_as_torch(each, device_of(history)) for each in inputs))


def device_of(history: LoadedHistory) -> str:
    """As PyTorch names it."""
    return {"cuda": "cuda", "hip": "cuda", "metal": "mps"}.get(history.target["kind"], "cpu")


def _as_torch(value: Any, device: str) -> Any:
    import torch

    if not isinstance(value, np.ndarray):
        return value
    as_bytes = torch.from_numpy(np.array(value).reshape(-1).view(np.uint8))
    return as_bytes.view(getattr(torch, value.dtype.name)).reshape(value.shape).to(device)
