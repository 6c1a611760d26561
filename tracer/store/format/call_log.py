"""The call log, in which repeated calls are recorded as numbers.

A *segment* of it has records of three 64-bit words, the declarations that they refer to by number, and the bytes of
the tensors that were kept. The third word of a record is its head, `kind | flags | number << 8 | extra << 32`. It is
written last, so the first head of zero ends the segment.

    kind     first two words                   number        extra
    IDS      an entry id
    SCOPE    the calls' parent and thread
    CALL     start; end, or 0 while it runs    a Function
    KERNEL   the same                          a name        how many records back its caller is
    TENSOR   its fingerprint                   a Slot        1 + where its values lie; 0 if they are not here
    END

The id of a call or a kernel is that of the last `IDS` record, plus its distance from there. Kernels and tensors belong
to the last call.
"""

import msgspec

RECORD_BYTES = 24
IDS, SCOPE, CALL, KERNEL, TENSOR, END = range(1, 7)
KIND_MASK = 15
FAILED = 16
MOVED = 32  # The call is now a row of `entries`.
NUMBER_SHIFT, NUMBER_MASK, EXTRA_SHIFT = 8, (1 << 24) - 1, 32
VALUE_ALIGNMENT = 16


class Declaration(msgspec.Struct, array_like=True, frozen=True):
    """Those of each type are numbered from 0."""


class KernelNames(Declaration, tag="names", frozen=True):
    names: list[str]


class Function(Declaration, tag="function", frozen=True):
    """What is called from where. Its kernels have the same `place` and `fields`. `nodes` is the hash of a listing."""

    name: str
    place: int
    fields: str
    nodes: bytes | None


class Slot(Declaration, tag="slot", frozen=True):
    """An argument or a result. If its content is in the table of blobs, the last three are as in `tensors`."""

    role: str
    position: int
    name: str
    dtype: str
    shape: tuple[int, ...]
    size: int
    hash: bytes | None = None
    sample: bytes | None = None
    summary: str = ""


AnyDeclaration = KernelNames | Function | Slot
