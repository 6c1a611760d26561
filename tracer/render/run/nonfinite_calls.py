"""The marks of an HTML report on the calls that made a NaN or an inf."""

from collections import defaultdict
from collections.abc import Iterator

from tracer.render.html.markup import escaped
from tracer.render.nonfinite import unchecked_notes
from tracer.store.read.reader import Row, RunReader
from tracer.store.read.steps import Steps
from tracer.store.read.tensor_search import first_made, first_nonfinite_tensors
from tracer.text.items import Item, Shown
from tracer.text.lines import Line, Styled
from tracer.text.model_nodes import kernel_text
from tracer.text.words import phrases


class NonfiniteCalls:
    """The calls that made a NaN or an inf out of inputs that had none."""

    def __init__(self, reader: RunReader) -> None:
        self._reader, self._found = reader, first_nonfinite_tensors(reader)
        made = sorted((each for each in self._found.tensors if each.makes_nonfinite), key=lambda each: bool(each.nan))
        self._kinds = {each.call: "a NaN" if each.nan else "an inf" for each in made}
        self._rows: defaultdict[int, list[Row]] = defaultdict(list)  # Those calls and their ancestors, by parent.
        for call in filter(None, map(reader.entry, self._kinds)):
            for row in (call, *reader.ancestors(call)):
                self._rows[row.parent].append(row)

    def remarks(self) -> Iterator[str]:
        if first := first_made(self._found.tensors):
            step = Steps(self._reader).around(first.call)
            name = escaped(phrases([kernel_text(first.call_nodes, first.kernel), step and str(step)], ", in "))
            if self._reader.logged.entry(first.call) is None:  # The page lists only the first calls of a loop.
                name = f'<a href="#e{first.call}">{name}</a>'
            yield f'<p><span class="red bold">the first {"NaN" if first.nan else "inf"}</span> was made in {name}</p>'
        if self._found.hashed or self._found.tensors:
            yield from (f'<p class="dim">{escaped(note)}</p>' for note in unchecked_notes(self._reader, self._found))

    def mark(self, item: Item) -> Line:
        if isinstance(item, Shown):
            return [Styled(f"made {kind}", "red bold"), " "] if (kind := self._kinds.get(item.row.id)) else []
        inside = self._rows.get(item.parent, [])
        ends = [self._reader.entry(each) for each in (item.first, item.last) if each] if inside else []
        orders = [row.order() for row in ends if row]
        has_one = orders and any(orders[0] <= row.order() <= orders[-1] for row in inside)
        return [Styled("NaN or inf made in", "red bold"), " "] if has_one else []
