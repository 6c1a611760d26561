"""The lines of Python behind the lines of a function's IR, where the compiler kept track of them."""

import os
from collections import defaultdict
from typing import TYPE_CHECKING

import msgspec

from tracer.store.format.listings import LINES_ROLE, Listing, SourceLine

if TYPE_CHECKING:
    from tracer.store.read.reader import RunReader


class SourceLines:
    def __init__(self, reader: "RunReader") -> None:
        self._reader = reader
        self._tables: dict[str, set[bytes]] = defaultdict(set)
        for (_, role), listing in reader.attachments.items():
            if role.startswith(LINES_ROLE):
                self._tables[role.removeprefix(LINES_ROLE)].add(listing)

    def of(self, listing: Listing, name: str) -> dict[int, SourceLine]:
        """By row. If kernels in several places have this very text, only the rows on which they agree."""
        tables = (each for part in listing.named(name) for each in self._tables.get(part.text.hex(), ()))
        texts = [self._reader.text(self._reader.listing(each).parts[0].text) for each in tables]
        found = [set(msgspec.json.decode(text, type=list[SourceLine])) for text in texts]
        return {each.row: each for each in set.intersection(*found)} if found else {}

    def commented(self, lines: list[str], listing: Listing, name: str) -> list[str]:
        """The lines of the function's text, each with its source as a comment."""
        sources = self.of(listing, name)
        return [
            f"{line}  # {os.path.basename(source.file)}:{source.line}" if (source := sources.get(row)) else line
            for row, line in enumerate(lines)
        ]
