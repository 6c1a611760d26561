"""What a search for NaN and inf could not see."""

from collections.abc import Iterator

from tracer.store.read.gaps import gaps_in
from tracer.store.read.reader import RunReader
from tracer.store.read.tensor_search import NonfiniteTensors
from tracer.text.words import counted


def unchecked_notes(reader: RunReader, found: NonfiniteTensors) -> Iterator[str]:
    start = "not checked for NaN and inf"
    if not found.is_whole:
        yield f"{start}: the calls after the first few hundred that have one"
    if found.hashed:
        yield f"{start}: {counted(found.hashed, 'tensor')} whose values were hashed and not kept"
    yield from (f"{start}: {gap}" for gap in gaps_in(reader, ["values", "record"]))
