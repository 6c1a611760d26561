"""A listing is a module at one moment: its functions, each with the hash of its text.

It is stored as a blob itself, so two modules are the same exactly when their listings' hashes are.
"""

import re

import msgspec

MODULE = "(module)"  # The name of the parts that belong to no function.
SOURCE_ROLE = "source "  # With a path after it, the role of a source file that a watched run read.
LINES_ROLE = "lines "  # With the hash of a function's text after it, the role of that text's list of `SourceLine`.
BUILD_MARK = re.compile(r"^(?:;|//) build \d+ of \d+ *\n", re.MULTILINE)


class SourceLine(msgspec.Struct, array_like=True, frozen=True):
    """The line of Python behind the line `row` of a function's text. Rows count from 0."""

    row: int
    file: str
    line: int


class Constant(msgspec.Struct, array_like=True, frozen=True):
    """A tensor that TVM prints only as `reference`. Its values are the blob `hash`, if they were kept."""

    reference: str
    dtype: str
    shape: tuple[int, ...]
    hash: bytes


class Part(msgspec.Struct, array_like=True, frozen=True):
    """`constants` is the hash of a JSON list of `Constant`."""

    name: str
    text: bytes
    constants: bytes | None = None


class Listing(msgspec.Struct, array_like=True, frozen=True):
    language: str
    parts: tuple[Part, ...]

    def names(self) -> list[str]:
        return list(dict.fromkeys(part.name for part in self.parts))

    def named(self, name: str) -> list[Part]:
        return [part for part in self.parts if part.name == name]


def build_mark(language: str, number: int, count: int) -> str:
    """The comment between the generated code of two builds."""
    return f"{';' if language == 'llvm' else '//'} build {number} of {count}"


def changed_functions(before: Listing, after: Listing) -> list[str]:
    """The functions that were changed, added or removed, in that order, and `main` first among equals."""
    old, new = set(before.names()), set(after.names())
    names = {part.name for part in set(before.parts) ^ set(after.parts)}
    return sorted(names, key=lambda name: (name not in new, name not in old, name != "main", name == MODULE, name))
