"""What a run with routine logs records of its KV caches: one `transfer` entry for each access."""

import msgspec


class CacheAccess(msgspec.Struct, frozen=True, omit_defaults=True):
    """The fields of such an entry. Caches are numbered in each process.

    A write has a `first_row`, and with no count of `rows` it reaches to the end. Its entry has the rows as its input,
    unless they were `changed_by` something that cannot be followed. The entry of a read has what was read as its
    outputs: the cache's rows, or else the results that are `computed_by` a function.
    """

    cache: int
    first_row: int | None = None
    rows: int | None = None
    changed_by: str | None = None
    computed_by: str | None = None

    def writes(self, row: int) -> bool:
        if self.first_row is None or row < self.first_row:
            return False
        return self.rows is None or row < self.first_row + self.rows
