"""What the dumps so far have shown of each function, from which the IR before a pass is inferred."""

import re
from collections.abc import Callable
from typing import NamedTuple

from tracer.exchange.bodies import LOOP, Body
from tracer.exchange.headers import Header

Texts = dict[str, bytes]  # The hash of each function's text.

_NUMBERED = re.compile(r"(?<=[!#])\d+")
_LOOP_OWNER = re.compile(r" in function (.+)")


class Sight(NamedTuple):
    """The IR that a dump shows, and the same functions as they were last seen."""

    earlier: Texts
    now: Texts
    is_module: bool = False


class _Function(NamedTuple):
    text: str
    hash: bytes
    was_in_module: bool


class KnownIR:
    def __init__(self, keep: Callable[[bytes], bytes]) -> None:
        self._keep = keep
        self._functions: dict[str, _Function] = {}
        self._modules: dict[str, tuple[int, Texts]] = {}  # The latest module of TVM's that had each function.
        self._loop: dict[str, Texts] = {}
        self._last = ""
        self._count = 0

    def see(self, header: Header, body: Body) -> Sight:
        if LOOP in body.functions:
            return self._see_loop(header, body.functions[LOOP])
        known, self._count = self._functions, self._count + 1
        earlier = {name: known[name].hash for name in (known if body.is_module else body.functions) if name in known}
        now = {}
        for name, text in body.functions.items():
            old = known.get(name)
            now[name] = old.hash if old and old.text == text else self._keep(text.encode())
            if old and old.was_in_module != body.is_module and header.language == "llvm" and _alike(old.text, text):
                earlier[name] = now[name]
            known[name], self._last = _Function(text, now[name], body.is_module), name
        self._loop.clear()
        if body.is_module:
            self._functions = {name: known[name] for name in now}
        return Sight(self._module_before(now) if header.language == "tvmscript" else earlier, now, body.is_module)

    def of_unit(self, header: Header) -> Texts:
        """The IR that a pass ran on, as it was last seen."""
        if header.unit == "[module]":
            return {name: each.hash for name, each in self._functions.items()}
        if header.unit.lower().startswith(("loop ", "parallel loop ")):
            return self._with_loop(self._owner(header))
        names = header.unit[1:-1].split(", ") if header.unit.startswith("(") else [header.unit]
        self._last = names[0]
        return {name: self._functions[name].hash for name in names if name in self._functions}

    def forget(self, names: Texts) -> None:
        for name in names:
            self._functions.pop(name, None)

    def _module_before(self, now: Texts) -> Texts:
        """Helper passes and nested builds work on other modules, so the last dump may not be this pass's input."""
        _, before = max(
            (self._modules[name] for name in now if name in self._modules), default=(0, {}), key=lambda m: m[0]
        )
        self._modules |= dict.fromkeys(now, (self._count, now))
        return before

    def _see_loop(self, header: Header, text: str) -> Sight:
        """The blocks stand beside their function, once they hold a line that it lacks."""
        owner = self._owner(header)
        earlier = self._with_loop(owner)
        lines = set(self._functions[owner].text.split("\n")) if owner in self._functions else set()
        is_new = any(line not in lines for line in text.split("\n") if line.startswith("  "))
        self._loop[owner] = {f"{owner} {LOOP}": self._keep(text.encode())} if is_new else {}
        return Sight(earlier, self._with_loop(owner))

    def _owner(self, header: Header) -> str:
        return found[1] if (found := _LOOP_OWNER.search(header.unit)) else self._last

    def _with_loop(self, owner: str) -> Texts:
        return ({owner: self._functions[owner].hash} if owner in self._functions else {}) | self._loop.get(owner, {})


def _alike(a: str, b: str) -> bool:
    """LLVM numbers metadata and attributes anew for a function that it prints alone."""
    return a != b and _NUMBERED.sub("", a) == _NUMBERED.sub("", b)
