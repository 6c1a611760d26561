"""The arguments and results of calls, as the collector keeps them."""

import dataclasses
from typing import Any, NamedTuple


class ShapeArgument(tuple[int, ...]):
    """An argument that is a shape, and not a tuple of numbers."""


@dataclasses.dataclass(frozen=True)
class Opaque:
    """An object that holds no numbers which tracer can read, such as a cache or a closure."""

    kind: str
    address: int


class ExternalCall(NamedTuple):
    """`changed` has the new values of the tensors that it wrote, by position among the `leaves` of `arguments`."""

    name: str
    arguments: tuple[Any, ...]
    changed: dict[int, Any]
    result: Any
    has_returned: bool = True


class ClosureCall(NamedTuple):
    """A call of the closure at this `position` among the `leaves` of the last result."""

    position: int
    arguments: tuple[Any, ...]


def leaves(value: Any) -> list[Any]:
    """What nested tuples hold. A shape is taken apart too."""
    return [leaf for each in value for leaf in leaves(each)] if isinstance(value, tuple | list) else [value]
