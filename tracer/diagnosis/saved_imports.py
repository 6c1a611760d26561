"""What the collector keeps of an import: the model in one file, and this record of it in another."""

import dataclasses
import pickle
from collections.abc import Sequence
from pathlib import Path

from tracer.diagnosis.evidence import SavedHistory, Step

DeclaredType = tuple[str, Sequence[int | None] | None]  # The element type, and the sizes as far as they are known.


@dataclasses.dataclass
class SavedImport:
    """`obstacle` says why there is no model. `options` is Python for the arguments after the model.

    `parameters` has the model's name for each parameter of the function, and `types` those that the importer gave to
    the model's values. `own_converters` names the operators that the program converts itself. There is a `history`
    only if the program called nothing.
    """

    step: Step
    working_folder: str
    obstacle: str = ""
    options: str = ""
    shapes: dict[str, Sequence[int | None]] = dataclasses.field(default_factory=dict)
    parameters: dict[str, str] = dataclasses.field(default_factory=dict)
    types: dict[str, DeclaredType] = dataclasses.field(default_factory=dict)
    untyped: set[str] = dataclasses.field(default_factory=set)  # A converter left these for the next to infer.
    last_converted: str = ""  # The first value of that node.
    own_converters: list[str] = dataclasses.field(default_factory=list)
    history: SavedHistory | None = None

    def model_file(self, folder: Path) -> Path:
        return folder / f"import-{self.step.number}.model"

    def write(self, folder: Path) -> None:
        draft = folder / f"import-{self.step.number}.draft"  # The program may be killed at any moment.
        draft.write_bytes(pickle.dumps(self))
        draft.replace(draft.with_suffix(".record"))


def saved_imports(folder: Path) -> dict[int, SavedImport]:
    """By the numbers of their steps, in order."""
    found = [pickle.loads(path.read_bytes()) for path in folder.glob("import-*.record")]
    return {each.step.number: each for each in sorted(found, key=lambda each: each.step.number)}
