"""TVM's importers. Each is patched once the program imports it, so neither onnx nor torch is loaded for tracer."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from tracer.adapter import abilities
from tracer.adapter.callers import script_line
from tracer.adapter.dispatch import during
from tracer.adapter.events import Import
from tracer.adapter.importers import nn_exporter, onnx_importer, torch_importers
from tracer.intercept import intercept

_WITHOUT_NODES = ("tflite", "stablehlo")


def install() -> None:
    patches = {"onnx": onnx_importer.follow, "torch": torch_importers.follow, "nn": nn_exporter.follow}
    patches |= {name: functools.partial(_follow, f"from_{name}") for name in _WITHOUT_NODES}
    for name, patch in patches.items():
        abilities.follow(f"tvm.relax.frontend.{name}", patch, f"imports by relax.frontend.{name}")


def _follow(importer: str, package: ModuleType) -> None:
    for owner in sys.modules[getattr(package, importer).__module__], package:
        intercept(owner, importer, functools.partial(_import, importer))


def _import(importer: str, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    model = args[0] if args else kwargs.get("model")
    with during(Import(importer, model, args[1:], kwargs, script_line())) as event:
        event.after = run(*args, **kwargs)
    return event.after
