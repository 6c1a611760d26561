"""The nodes of the user's model behind a run's calls, tensors, kernels and bindings."""

import fnmatch
import functools
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tracer.errors import TracerError, suggestion
from tracer.store.format import model_nodes
from tracer.store.format.model_nodes import CallSite, ChosenCalls, FunctionNodes, ModelNode, Schedules
from tracer.store.format.records import TensorRecord, decoded
from tracer.store.read.rows import IdSet

if TYPE_CHECKING:
    from tracer.store.read.reader import Row, RunReader

_WORD = re.compile(r"\w+")


class _Function(NamedTuple):
    model: list[ModelNode]
    recorded: FunctionNodes
    sites: dict[str, list[CallSite]]  # By callee.

    def nodes(self, numbers: Iterable[int]) -> list[ModelNode]:
        return [self.model[each] if 0 <= each < len(self.model) else ModelNode() for each in numbers]


class Site(NamedTuple):
    """A call in a Relax function, with the nodes behind it and those behind its `arguments`."""

    function: str
    callee: str
    nodes: list[ModelNode]
    arguments: list[ModelNode]


class ModuleSites:
    """The calls in one version of a module."""

    def __init__(self, functions: dict[str, _Function]) -> None:
        self._functions = functions

    def __iter__(self) -> Iterator[Site]:
        for name, function in self._functions.items():
            for site in function.recorded.sites:
                arguments = function.nodes(number for each in site.arguments for number in each)
                yield Site(name, site.callee, function.nodes(site.nodes), arguments)

    def of_kernel(self, name: str) -> list[ModelNode]:
        """Behind all its calls."""
        calls = ((each, site) for each in self._functions.values() for site in each.sites.get(name, ()))
        return distinct(node for function, site in calls for node in function.nodes(site.nodes))

    def of_bindings(self, function: str, lines: Iterable[str]) -> list[ModelNode]:
        """Behind lines of a Relax function as TVM prints it. Names repeat, so the callee must fit too."""
        if (own := self._functions.get(function)) is None:
            return []
        found: list[ModelNode] = []
        for line in lines:
            variable, *words = _WORD.findall(line) or [""]
            named = (each for each in own.recorded.sites if each.variable.replace(".", "_") == variable)
            if len(sites := [each for each in named if each.callee.rpartition(".")[2] in words]) == 1:
                found += own.nodes(sites[0].nodes)
        return distinct(found)


class _Attached(NamedTuple):
    since: int
    listing: bytes
    kind: str
    thread: int


class _Body(NamedTuple):
    """One call of a Relax function, and the site of each call that it made."""

    function: _Function | None
    sites: dict[int, CallSite]


class RunNodes:
    """Every list of nodes is in the model's order, and is empty where they are unknown."""

    def __init__(self, reader: "RunReader") -> None:
        self._reader = reader
        self._module = functools.lru_cache(maxsize=32)(self._read_module)
        self._body = functools.lru_cache(maxsize=256)(self._read_body)

    @functools.cached_property
    def is_recorded(self) -> bool:
        query = "SELECT 1 FROM attachments WHERE run = ? AND role IN (?, ?) LIMIT 1"
        return bool(list(self._reader.connection.rows(query, [self._reader.info.id, *model_nodes.ROLES])))

    def of_call(self, call: "Row") -> list[ModelNode]:
        """Inside a Relax function whose own nodes are unknown, they are those of the call of that function."""
        if call.kind != "call" or not self.is_recorded or not (body := self._body(call.parent)):
            return []
        if body.function is None:
            return self.of_call(caller) if (caller := self._reader.entry(call.parent)) and caller.id < call.id else []
        return body.function.nodes(body.sites[call.id].nodes) if call.id in body.sites else []

    def of_tensor(self, call: "Row", tensor: TensorRecord) -> list[ModelNode]:
        """Those that made it, or the weight or input that it is."""
        if call.kind != "call" or not self.is_recorded:
            return []
        if (body := self._body(call.parent)) is None:
            listing = self._reader.attachment(call.id, model_nodes.ROLE)
            if not listing or not (own := self._module(listing).get(call.text)):
                return []
            return own.nodes(
                (own.recorded.inputs if tensor.role == "input" else own.recorded.outputs).get(tensor.name, ())
            )
        if tensor.role != "input":
            return self.of_call(call)
        site = body.sites.get(call.id)
        is_known = site and tensor.position < len(site.arguments)
        return body.function.nodes(site.arguments[tensor.position]) if body.function and site and is_known else []

    def at(self, entry: "Row", *, before: bool = False) -> "ModuleSites":
        """The module after a pass or a compile, or before a pass. Past the graph's lowering, as it last was."""
        around = [each for each in (entry, *self._reader.ancestors(entry)) if each.kind in ("pass", "compile")]
        outermost = next((each for each in around if each.kind == "compile"), around[-1] if around else entry)
        moment = entry.started if before else entry.ended or math.inf
        own = (each for each in reversed(self._attachments) if each.thread == entry.thread and each.kind != "call")
        found = next((each for each in own if outermost.started <= each.since <= moment), None)
        return ModuleSites(self._module(found.listing) if found else {})

    def of_chosen(self, calls: ChosenCalls) -> list[ModelNode]:
        """In the last version that makes those calls. Unknown if two models make them."""
        among, found = calls.among and set(calls.among), {}
        for listing in dict.fromkeys(each.listing for each in self._attachments):
            if function := self._module(listing).get(calls.function):
                sites = [site for site in function.recorded.sites if not among or site.callee in among]
                first = [site.callee for site in (sites[: len(calls.callees)] if among else sites)]
                if first == calls.callees and (function.recorded.is_plain or not among):
                    found[tuple(function.model)] = function.nodes(n for at in calls.chosen for n in sites[at].nodes)
        return distinct(found.popitem()[1]) if len(found) == 1 else []

    def builds(self) -> list["ModuleSites"]:
        """Each module that the run compiled or called."""
        return [ModuleSites(self._module(listing)) for listing in self._builds]

    def all_nodes(self) -> list[ModelNode]:
        modules = map(self._module, dict.fromkeys(each.listing for each in self._attachments))
        return distinct(node for module in modules for function in module.values() for node in function.model)

    def schedules(self) -> dict[str, list[str | None]]:
        """By kernel. It has several if several builds have a kernel of that name."""
        found: defaultdict[str, dict[str | None, None]] = defaultdict(dict)
        for listing in self._builds:
            for part in self._reader.listing(listing).named(model_nodes.SCHEDULES):
                for kernel, schedule in decoded(self._reader.text(part.text), Schedules).items():
                    found[kernel][schedule] = None
        return {kernel: list(schedules) for kernel, schedules in found.items()}

    @functools.cached_property
    def _attachments(self) -> list[_Attached]:
        """In order. Of the calls that have one listing, only the first."""
        query = """
            SELECT min(iif(a.role = ?2, coalesce(e.ended, e.started), e.started)), a.listing, e.kind, e.thread
            FROM attachments a CROSS JOIN entries e ON (e.run, e.id) = (a.run, a.entry)
            WHERE a.run = ?1 AND a.role IN (?2, ?3)
            GROUP BY a.listing, a.role, iif(e.kind = 'call', NULL, e.id) ORDER BY 1
        """
        return list(
            map(_Attached._make, self._reader.connection.rows(query, [self._reader.info.id, *model_nodes.ROLES]))
        )

    @property
    def _builds(self) -> list[bytes]:
        return list(dict.fromkeys(each.listing for each in self._attachments if each.kind != "pass"))

    def _read_module(self, listing: bytes) -> dict[str, _Function]:
        parts = [part for part in self._reader.listing(listing).parts if part.name != model_nodes.SCHEDULES]
        functions = {}
        for model, rest in zip(parts[::2], parts[1::2], strict=False):
            recorded, sites = decoded(self._reader.text(rest.text), FunctionNodes), defaultdict(list)
            for site in recorded.sites:
                sites[site.callee].append(site)
            functions[model.name] = _Function(decoded(self._reader.text(model.text), list[ModelNode]), recorded, sites)
        return functions

    def _read_body(self, entry: int) -> _Body | None:
        """The record has no site for a call. A function without branches makes its calls in the order of its sites."""
        reader = self._reader
        if (caller := reader.entry(entry)) is None or caller.kind != "call":
            return None
        listings = (reader.attachment(each.id, model_nodes.ROLE) for each in (caller, *reader.ancestors(caller)))
        if (listing := next(filter(None, listings), None)) is None:
            return None
        if (function := self._module(listing).get(caller.text)) is None:
            return _Body(None, {})
        children = reader.without(IdSet()).children(entry)
        inner = [(row.id, row.kind, row.text) for row in children if row.kind in ("call", "truncated")]
        counts, turns, sites = Counter(name for _, _, name in inner), Counter[str](), {}
        is_in_order = function.recorded.is_plain
        is_partial = caller.status != "ok" or any(kind == "truncated" for _, kind, _ in inner)
        for call, kind, name in inner:
            is_in_order &= kind == "call"
            own = function.sites.get(name, [])
            fits = counts[name] == len(own) or (is_partial and counts[name] < len(own))
            if len(own) == 1 or (is_in_order and fits):
                sites[call] = own[min(turns[name], len(own) - 1)]
            turns[name] += 1
        return _Body(function, sites)


class NodeFilter:
    """A node's name or operator, a module with all inside it, or `FILE:LINE`. Each may have `*` for any text."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self._is_chosen = functools.cache(self._matches)

    @classmethod
    def checked(cls, pattern: str | None, *readers: "RunReader") -> "NodeFilter | None":
        if pattern is None:
            return None
        chosen, nodes = cls(pattern), [node for reader in readers for node in reader.nodes.all_nodes()]
        where = " or ".join(dict.fromkeys(f"run {reader.info.id}" for reader in readers))
        if not nodes:
            raise TracerError(
                f"{where} has no names of a model's nodes. They are recorded for a model that is imported, exported "
                "from relax.frontend.nn or written in TVMScript, while a run is open."
            )
        if not chosen.finds(nodes):
            names = (name for node in nodes for name in (node.module, node.name) if name)
            hint = suggestion(pattern, list(dict.fromkeys(names))) or " `tracer search .` lists them first."
            raise TracerError(f"{where} has no node or module {pattern[:80]!r}.{hint}")
        return chosen

    def finds(self, nodes: Sequence[ModelNode]) -> bool:
        return any(map(self._is_chosen, nodes))

    def _matches(self, node: ModelNode) -> bool:
        file = node.file and os.path.basename(node.file)
        pattern = self.pattern.replace("[", "[[]")
        if any(name and fnmatch.fnmatchcase(name, pattern) for name in (node.op, file, file and f"{file}:{node.line}")):
            return True
        # Whole steps of a path, so that `h.1` is in `transformer.h.1.mlp` and not in `transformer.h.10`.
        paths = [(node.module, "."), (node.name, "/" if "/" in (node.name or "") else ".")]
        return any(path and fnmatch.fnmatchcase(f"{s}{path}{s}", f"*{s}{pattern.strip(s)}{s}*") for path, s in paths)


def distinct(nodes: Iterable[ModelNode]) -> list[ModelNode]:
    return list(dict.fromkeys(nodes))
