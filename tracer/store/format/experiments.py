"""An experiment is a run of an unedited program with a change that tracer makes."""

import shlex
from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from tracer.store.format.fields import clean_text

FACT = "experiment"  # Among the facts of such a run: its changes without their texts, and its plain command.
EDIT_ROLE = "edit "  # With a change's target after it, the role of the text that replaced the IR or the code.
CODE = "code"
REPLACED = "replaced"  # In the note of a change that was made: its position, and its `functions`.
APPLIED = "applied"  # The file in the spool to which a process adds the position of each change that it makes.


class Change(msgspec.Struct, frozen=True, omit_defaults=True):
    """`target` is a pass, or `CODE`. `text` is what `file` held as the run began.

    If it `builds_on_earlier` changes, the text was taken from a run that had those. If it was made in such a
    run, `functions` has those that it replaced there, each with the hash of what it replaced.
    """

    kind: Literal["skip", "replace"]
    target: str
    file: str = ""
    text: str = ""
    builds_on_earlier: bool = False
    functions: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        return shlex.join([f"--{self.kind}", f"{self.target}={self.file}" if self.file else self.target])

    def names(self, pass_name: str, use: int) -> bool:
        """Whether the target may mean this use of this pass. `tirx.` and the like may be left off."""
        name, _, number = self.target.rpartition("#")
        if not (name and number.isdecimal()):
            name, number = self.target, str(use)
        return name in (pass_name, pass_name.rpartition(".")[2]) and number.lstrip("0") == str(use)


class Experiment(msgspec.Struct, frozen=True):
    changes: tuple[Change, ...]
    command: str


class StageCheck(msgspec.Struct, frozen=True):
    """Why TVM cannot parse the IR after a pass, if it cannot; and the nearest pass after which it can."""

    obstacle: str = ""
    nearest: str = ""


def fact(changes: Iterable[Change], command: str) -> Any:
    without_texts = (Change(each.kind, clean_text(each.target), clean_text(each.file)) for each in changes)
    return msgspec.to_builtins(Experiment(tuple(without_texts), clean_text(command)))
