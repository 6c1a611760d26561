"""Turning modules and generated code into listings. Only the functions that have changed are printed."""

import functools
import re
from typing import Any, NamedTuple

import tvm
import tvm_ffi

from tracer.adapter.graphs import structures_of
from tracer.adapter.tensors import as_array
from tracer.adapter.versions import ir
from tracer.adapter.versions.names import missing
from tracer.adapter.versions.traversal import SKIP, find_all, has_same_fields, is_same, walk
from tracer.log.recorder import Recorder
from tracer.store.format import arrays, graphs, records
from tracer.store.format.listings import MODULE, Constant, Listing, Part

_METADATA = re.compile(rf'metadata\["({re.escape(ir.CONSTANT_KEY)}|ffi\.Tensor)"\]\[(\d+)\]')


class ModuleState(NamedTuple):
    """A module at one moment. TVM copies these parts before it changes them, so taking one costs nothing."""

    functions: Any
    attrs: Any
    global_infos: Any

    @classmethod
    def of(cls, module: Any) -> "ModuleState":
        return cls(module.functions, module.attrs, module.global_infos)

    def same_as(self, other: "ModuleState") -> bool:
        return all(mine.same_as(theirs) for mine, theirs in zip(self, other, strict=True))


class Printer:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._hidden_scalars: dict[str, bool] = {}
        self.forget()

    def forget(self) -> None:
        """Let go of the IR and its weights, which the program may now free or overwrite."""
        self._last: tuple[ModuleState, bytes] | None = None
        self._functions: dict[str, _Printed] = {}
        self._constants: dict[int, tuple[Any, tuple[str, tuple[int, ...], bytes]]] = {}

    def forget_constants(self) -> None:
        self._last = None
        self._constants = {}
        self._functions = {name: known for name, known in self._functions.items() if not known.part.constants}

    def listing(self, state: ModuleState) -> bytes:
        """Store the module, and return its listing's hash."""
        if self._last and self._last[0].same_as(state):
            return self._last[1]
        functions = {str(variable.name_hint): function for variable, function in state.functions.items()}
        parts = [
            self._function(name, functions[name]) for name in sorted(functions, key=lambda name: (name == "main", name))
        ]
        if (state.attrs and len(state.attrs.keys())) or len(state.global_infos):
            shell = tvm.IRModule({}, state.attrs, state.global_infos)
            parts.insert(0, self._part(MODULE, shell, shell.script()))
        self._last = state, self._recorder.blob_writer.json(Listing("tvmscript", tuple(parts)))
        return self._last[1]

    def graph(self, state: ModuleState) -> bytes:
        """Store the structure of the module's Relax functions, and return the hash of a listing of them."""
        structures, store = structures_of(state.functions, self._constant_text), self._recorder.blob_writer.json
        return store(Listing(graphs.ROLE, tuple(Part(name, store(structures[name])) for name in sorted(structures))))

    def _constant_text(self, node: Any) -> str:
        if isinstance(node, ir.GenericConst) and isinstance(value := ir.value_of(node), tvm_ffi.Tensor):
            return self._fingerprint(value)[2].hex()
        return str(str(node))  # The first may give TVM's own kind of string, which msgspec does not take.

    def _function(self, name: str, function: Any) -> Part:
        if (known := self._functions.get(name)) is None or not known.stands_for(function):
            known = self._functions[name] = _Printed(function, self._part(name, function, function.script(name=name)))
        known.function = function
        return known.part

    def _part(self, name: str, node: Any, text: str) -> Part:
        constants = self._constants_of(node, text) if _METADATA.search(text) else []
        blob_writer = self._recorder.blob_writer
        return Part(name, blob_writer.blob(text.encode()), blob_writer.json(constants) if constants else None)

    def _constants_of(self, node: Any, text: str) -> list[Constant]:
        """The tensors that the text shows only as `metadata[…]`, which TVM numbers as it meets them."""
        found: dict[str, dict[int, Any]] = {ir.CONSTANT_KEY: {}, "ffi.Tensor": {}}

        def visit_constant(constant: Any) -> Any:
            value = ir.value_of(constant)
            if isinstance(value, tvm_ffi.Tensor) and (value.ndim or self._is_scalar_hidden(constant, value)):
                found[ir.CONSTANT_KEY].setdefault(constant.__chandle__(), value)
            return SKIP

        def visit_tensor(tensor: Any) -> None:
            found["ffi.Tensor"].setdefault(tensor.__chandle__(), tensor)

        visitors = [(ir.GenericConst, visit_constant), (tvm.runtime.Tensor, visit_tensor)]
        walk(node, visitors, parents_first=True)
        references = set(_METADATA.findall(text))
        constants = []
        for key, tensors in found.items():
            numbered = len(tensors) == sum(kind == key for kind, _ in references)
            for number, tensor in enumerate(tensors.values()):
                reference = f'metadata["{key}"][{number}]' if numbered else "a constant"
                constants.append(Constant(reference, *self._fingerprint(tensor)))
        return constants

    def _is_scalar_hidden(self, constant: Any, value: Any) -> bool:
        """One of most types is written out in the text."""
        if (dtype := f"{value.dtype} {value.device}") not in self._hidden_scalars:
            self._hidden_scalars[dtype] = "metadata[" in constant.script()
        return self._hidden_scalars[dtype]

    def _fingerprint(self, tensor: Any) -> tuple[str, tuple[int, ...], bytes]:
        if (known := self._constants.get(tensor.__chandle__())) is None:
            array = as_array(tensor)
            assert array is not None
            data = arrays.raw_bytes(array)
            small = array.size <= self._recorder.settings.limit_constant_fill_size
            content = self._recorder.blob_writer.blob(data) if small else records.content_hash(data)
            known = self._constants[tensor.__chandle__()] = tensor, (array.dtype.name, array.shape, content)
        return known[1]


class _Printed:
    """A function's latest version, and its text."""

    def __init__(self, function: Any, part: Part) -> None:
        self.function, self.part = function, part

    def stands_for(self, new: Any) -> bool:
        """Whether a pass has only rebuilt a TIR function, as most do. It is far quicker than printing."""
        old = self.function
        if new.same_as(old):
            return True
        if not (isinstance(old, tvm.tirx.PrimFunc) and isinstance(new, tvm.tirx.PrimFunc)):
            return False
        if has_same_fields(old, new):
            return True
        # Structural equality ignores the names of blocks.
        return not missing and is_same(old, new) and (not self._blocks or self._blocks == _block_names(new))

    @functools.cached_property
    def _blocks(self) -> list[str]:
        return _block_names(self.function)


def _block_names(function: Any) -> list[str]:
    return [block.name_hint for block in find_all(function.body, ir.SBlock)]
