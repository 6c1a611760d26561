"""What tracer cannot do with this TVM. A name that TVM lacks turns off only the feature that needs it."""

import contextlib
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import NamedTuple

from tracer.intercept import when_imported
from tracer.text.words import listed, shortened


class Loss(NamedTuple):
    """`gap` is the part of the record that lacks something without the `feature`, as for `Recorder.note`."""

    feature: str
    gap: str
    reason: str


losses: list[Loss] = []
listeners: list[Callable[[Loss], None]] = []


def lose(feature: str, gap: str, reason: str) -> None:
    losses.append(loss := Loss(feature, gap, reason))
    for listener in listeners:
        listener(loss)


@contextlib.contextmanager
def attempting(feature: str, gap: str = "") -> Iterator[None]:
    """Around the set-up of one feature."""
    try:
        yield
    except Exception as error:
        lose(feature, gap, shortened(str(error).partition("\n")[0] or type(error).__name__, 120))


def follow(module: str, patch: Callable[[ModuleType], None], feature: str, gap: str = "") -> None:
    """Patch a module once the program imports it. The import succeeds even if the patch does not."""
    when_imported(module, attempting(feature, gap)(patch))


def sentence(version: str, lost: list[Loss]) -> str:
    features, reasons = (list(dict.fromkeys(each[at] for each in lost)) for at in (0, 2))
    return f"with TVM {version}, tracer cannot record {listed(features)} ({'; '.join(reasons[:3])})"
