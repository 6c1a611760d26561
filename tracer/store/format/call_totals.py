"""What the table `call_blocks` says of a block without unpacking it. Reading this needs no NumPy."""

from typing import NamedTuple

import msgspec


class CallPattern(msgspec.Struct, array_like=True):
    """The calls of a block that have the same function and the same kernels. `key` is the same in every block.

    `nanoseconds` has the total of the calls, and then that of each kernel in the order of the call `example`.
    """

    key: int
    example: int
    name: str
    fields: str
    count: int
    nanoseconds: list[int]


class BlockHead(NamedTuple):
    """`length` counts its records, and `hashed` the tensors of which it has only the fingerprint."""

    id: int
    first_id: int
    last_id: int
    last_call: int
    least_parent: int
    greatest_parent: int
    thread: int
    started: int
    last_started: int
    ended: int
    calls: int
    entries: int
    eventful: int
    hashed: int
    length: int
