"""Converts a whole PrimFunc: its host code, the GPU kernels in it, and its launches of other functions."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import tirx

from tracer.adapter.versions import ir
from tracer.adapter.versions.ir import kind_of
from tracer.adapter.versions.traversal import find_all
from tracer.pipeline.interpreter.accesses import MemoryAccess
from tracer.pipeline.interpreter.device.grids import BLOCK_AXES, THREAD_AXES
from tracer.pipeline.interpreter.device.launches import DYNAMIC_BYTES, Launch
from tracer.pipeline.interpreter.device.statements import thread_axis
from tracer.pipeline.interpreter.device.tiles import TileStatements
from tracer.pipeline.interpreter.expressions import callee_name
from tracer.pipeline.interpreter.frames import Code, Frame
from tracer.pipeline.interpreter.hazards import WARP, Site
from tracer.pipeline.interpreter.loops import Loop
from tracer.pipeline.interpreter.parallel import CheckedAccess, HostChecks, LoggedLoop, ParallelLoop
from tracer.pipeline.interpreter.rules import Rules
from tracer.pipeline.interpreter.sites import BRANCHES, LEAVES, SiteStatements
from tracer.pipeline.interpreter.statements import CallFunction

_LAUNCHES = ("call_ffi_kernel", "tvm_call_packed", "tvm_call_packed_lowered")
_SET_DEVICE = "__tvm_set_device"
_VALUE_FIELD = 15  # Of a TVMFFIAny, in TVMStructFieldKind.


class LaunchArguments(list[Any]):
    """With the sizes of the grid and of dynamic shared memory."""

    sizes: Mapping[str, int]


def is_device_kernel(function: Any) -> bool:
    """Whether `SplitHostDevice` has made it."""
    attributes = function.attrs or {}
    is_launched = attributes.get("calling_conv", 0) == tvm.ir.CallingConv.DEVICE_KERNEL_LAUNCH
    return bool(is_launched or attributes.get("tirx.is_global_func", False))


class HostStatements(SiteStatements):
    """`module` has all functions, by name."""

    def __init__(self, name: str, module: Mapping[str, Any], call_function: CallFunction, rules: Rules) -> None:
        super().__init__(name, call_function, rules)
        self._module = module
        self._checks = HostChecks(rules.checks) if rules.checks else None
        self._is_in_parallel_loop = False
        self._block_buffers: list[Any] = []

    def _at_site(self, node: Any, site: Site) -> Code:
        if thread_axis(node):
            self._keep_order()
            is_split_off = is_device_kernel(self._module[self.function])
            convert = TileStatements(self, is_split_off, _warp_size(self._module[self.function]))
            return Launch(convert, node, is_split_off)
        if self._checks is None:
            return super()._at_site(node, site)
        kind = kind_of(node)
        if kind in BRANCHES:
            self.controlling([node.min, node.extent] if kind == "For" else [node.condition])
        if kind == "SBlockRealize":
            self._block_buffers += node.block.alloc_buffers
        if kind == "For" and node.kind == tirx.ForKind.PARALLEL and not self._is_in_parallel_loop:
            return self._parallel_loop(node, self._checks)
        code = super()._at_site(node, site)
        self._checks.checks.depends_on_data |= self.depends_on_data
        return self._checks.step(code, site) if kind in (*LEAVES, "IfThenElse") else code

    def new_loop(self, *fields: Any) -> Loop:
        if self._checks is None:
            return super().new_loop(*fields)
        loop = LoggedLoop(*fields)
        loop.checks = self._checks
        return loop

    def _parallel_loop(self, node: Any, checks: HostChecks) -> Code:
        """Lowering moves a block's buffer into the loop if nothing outside uses it."""
        self._keep_order()
        first_private, body = next(self._slots), self._module[self.function].body
        private = {self.slot_of(each) for each in self._block_buffers if _uses(each, node) == _uses(each, body)}
        self._is_in_parallel_loop = True
        loop: Any = self._loop(node.loop_var, node.min, node.extent, node.step, node.body)
        self._is_in_parallel_loop, loop.may_copy = False, False
        parallel = ParallelLoop(str(node.loop_var.name), loop, first_private, {each or 0 for each in private})
        return functools.partial(checks.run_parallel, parallel)

    def access(self, buffer: Any, indices: Sequence[Any]) -> Callable[[Frame], MemoryAccess]:
        if (checks := self._checks) is None:
            return super().access(buffer, indices)
        _, is_loaded = self.controlling(indices)
        self._data_reads += 1

        def new_access(*arguments: Any) -> MemoryAccess:
            access = CheckedAccess(*arguments)
            access.checks, access.has_loaded_index = checks, is_loaded
            return access

        return self.access_by(new_access, buffer, indices)

    def allocate(self, variable: Any) -> Code:
        """On a CPU the scope changes nothing. A launch gives each block or thread its own copy."""
        code, scope = super().allocate(variable), str(variable.scope())
        slot = self.slot_of(variable)

        def run(frame: Frame) -> None:
            code(frame)
            frame.values[slot or 0].memory.scope = scope

        return code if scope == "global" else run

    def call(self, node: Any) -> Code:
        name, arguments = "" if kind_of(node.op) == "GlobalVar" else callee_name(node), list(node.args)
        callee = str(arguments[0].value) if name in _LAUNCHES and kind_of(arguments[0]) == "StringImm" else ""
        if callee == _SET_DEVICE:
            return self.constant(np.int32(0))
        if callee in self._module and is_device_kernel(self._module[callee]):
            return self._launch(callee, self._arguments(name, arguments[1:]))
        if name == "tvm_stack_alloca":
            return lambda frame: {}
        if name == "tvm_struct_set":
            whole, at, field, value = map(self.expression, arguments)
            return lambda frame: whole(frame).__setitem__((int(at(frame)), int(field(frame))), value(frame))
        return super().call(node)

    def _arguments(self, name: str, nodes: Sequence[Any]) -> Code:
        codes = [self.expression(each) for each in nodes]
        if not name.endswith("lowered"):
            return lambda frame: [code(frame) for code in codes]
        stack, first, end = codes[:3]
        return lambda frame: [stack(frame)[at, _VALUE_FIELD] for at in range(first(frame), end(frame))]

    def _launch(self, callee: str, arguments: Code) -> Code:
        self._keep_order()
        kernel = self._module[callee]
        count, tags = len(kernel.params), list(map(str, kernel.attrs.get("tirx.kernel_launch_params", [])))
        axes = [DYNAMIC_BYTES if DYNAMIC_BYTES in tag else tag for tag in tags]
        axes = [axis for axis in axes if axis in (*BLOCK_AXES, *THREAD_AXES, DYNAMIC_BYTES)]

        def run(frame: Frame) -> Any:
            values = arguments(frame)
            given = LaunchArguments(values[:count])
            given.sizes = dict(zip(axes, map(int, values[count:]), strict=False))
            self._call_function(callee, given)
            return np.int32(0)

        return run


def _warp_size(function: Any) -> int:
    """A target that gives 1 does not know its warps, and TVM then relies on none."""
    target = (function.attrs or {}).get("target")
    size = int(target.attrs.get("thread_warp_size", WARP)) if target else WARP
    return WARP if size == 1 else size


def _uses(buffer: Any, node: Any) -> int:
    loaded = [ir.buffer_of(each) for each in find_all(node, ir.TensorLoad)]
    return sum(map(buffer.same_as, [*loaded, *(each.buffer for each in find_all(node, tirx.BufferStore))]))
