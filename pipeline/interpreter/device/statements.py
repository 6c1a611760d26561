"""Converts the statements of one GPU kernel. Its expressions are converted as on the host."""

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from tvm import tirx

from tracer.adapter.versions import ir
from tracer.adapter.versions.ir import kind_of
from tracer.pipeline.interpreter import buffers
from tracer.pipeline.interpreter.arithmetic import Operation
from tracer.pipeline.interpreter.device import barriers, control, copies, intrinsics, reductions
from tracer.pipeline.interpreter.device.accesses import DeviceAccess, as_merged
from tracer.pipeline.interpreter.device.frames import DeviceCode, DeviceFrame
from tracer.pipeline.interpreter.device.grids import BLOCK_AXES, THREAD_AXES
from tracer.pipeline.interpreter.device.memory import is_shared, new_copies
from tracer.pipeline.interpreter.expressions import callee_name, type_of
from tracer.pipeline.interpreter.faults import Fault, Unsupported
from tracer.pipeline.interpreter.frames import Code, nothing
from tracer.pipeline.interpreter.hazards import WARP, Site
from tracer.pipeline.interpreter.memory import Buffer, Memory
from tracer.pipeline.interpreter.sites import SiteStatements, hazard_of
from tracer.pipeline.nodes import constant, is_element_of

_JUMPS = {
    **dict.fromkeys(["Break", "break_loop", "loop_break"], "out_of_loop"),
    **dict.fromkeys(["Continue", "continue_loop"], "to_next"),
    **dict.fromkeys(["Return", "ret", "thread_return"], "out_of_kernel"),
}


def thread_axis(node: Any) -> str | None:
    """`threadIdx.x` or the like, if the statement binds a variable to that. Virtual threads are plain loops."""
    kind, tag = kind_of(node), ""
    if kind == "For" and node.thread_binding is not None:
        tag = str(node.thread_binding.thread_tag)
    elif kind == "AttrStmt" and node.attr_key == "thread_extent":
        tag = str(node.node.thread_tag)
    if tag and tag not in (*BLOCK_AXES, *THREAD_AXES) and not tag.startswith(("vthread", "cthread")):
        raise Unsupported(f"the thread axis {tag}")
    return tag if tag in (*BLOCK_AXES, *THREAD_AXES) else None


class DeviceStatements(SiteStatements):
    """It sees the variables of the `host`. In a kernel that `is_split_off` from it, copies are no longer promises."""

    def __init__(self, host: SiteStatements, is_split_off: bool, warp_size: int) -> None:
        super().__init__(host.function, host._call_function, host.rules._replace(short_circuits=True))
        self._scope, self._slots, self._site_numbers = dict(host._scope), host._slots, host._site_numbers
        self.extents: list[tuple[str, Code]] = []
        self.allocations: list[tuple[str, int]] = []  # The scope and bytes of those whose size is constant.
        self._first_fence: Site | None = None
        self._is_split_off, self._warp_size = is_split_off, warp_size
        self._added_barriers = host.rules.checks.added_barriers if host.rules.checks else frozenset()
        self._inputs: dict[Code, frozenset[int]] = {}  # The variables in each steady expression.
        self._axes: dict[int, frozenset[str]] = {}  # The thread axes that each variable depends on.
        self._open_loops, self._invariant_slots = 0, set[int | None](self._scope.values())
        self._used_slots: set[int] = set()
        self._first_slots: dict[tuple[int, str], Any] = {}
        self._reducer: Any = None
        self._copies_asynchronously = False

    def define(self, variable: Any) -> int:
        slot = super().define(variable)
        if not self._open_loops:
            self._invariant_slots.add(slot)
        return slot

    @contextlib.contextmanager
    def loop_scope(self) -> Iterator[None]:
        self._open_loops += 1
        with self.scope():
            yield
        self._open_loops -= 1

    @property
    def first_of_a_handshake(self) -> float:
        """The number of the first statement that a fence may put in order; infinite if there is none.

        That takes a flag, which one thread sets after the fence, and on whose value another one then acts.
        """
        if not (self._first_fence and self.first_use_of_data):
            return np.inf
        around = [each for site in (self._first_fence, self.first_use_of_data) for each in site.outwards()]
        loops = [each for each in around if kind_of(each.node) in ("For", "While") and not thread_axis(each.node)]
        return min(each.number for each in (self._first_fence, self.first_use_of_data, *loops))

    # Expressions

    def apply(self, operation: Operation, *operands: Code, may_be_steady: bool = True) -> Code:
        code = super().apply(operation, *operands, may_be_steady=may_be_steady)
        if code in self._steady:
            self._inputs[code] = frozenset().union(*(self._inputs.get(each, ()) for each in operands))
        return code

    def _variable(self, node: Any) -> Code:
        code, slot = super()._variable(node), self.slot_of(node)
        if slot is None:
            return code
        self._used_slots.add(slot)
        if slot not in self._data_slots:
            self._inputs[code] = frozenset([slot])
            return code

        def read(frame: Any) -> Any:
            frame.taint(frame.variable_poisons.get(slot))
            return code(frame)

        return read

    def _hoisted(self, code: Code) -> Code:
        """Looks a steady value up by its variables, and walks the expression only if they are new."""
        if code not in self._steady or len(slots := sorted(self._inputs.get(code, ()))) == 0:
            return code

        def run(frame: Any) -> Any:
            return frame.remember(run, lambda *_: code(frame), *[frame.values[slot] for slot in slots])

        return run

    def expression(self, node: Any) -> Code:
        if kind_of(node) != "Broadcast" or (value := self.expression(node.value)) in self._steady:
            return super().expression(node)
        lanes = type_of(node)[1]

        def run(frame: Any) -> Any:
            if type(scalar := value(frame)) is not np.ndarray:
                return np.full(lanes, scalar)
            return frame.remember(np.repeat, np.repeat, scalar, lanes, -1)  # NumPy is slow with a stride of 0.

        return run

    def bind(self, variable: Any, node: Any, *, may_hold_data: bool = False) -> Code:
        before = self._data_reads
        value = self.value_for(variable, node)
        slot = self.define(variable)
        self._axes[slot] = self._axes_in(value)
        if self._data_reads == before:
            hoisted, used = self._hoisted(value), self._used_slots  # Simplifying leaves many variables unused.
            return lambda frame: frame.values.__setitem__(slot, hoisted(frame)) if slot in used else None
        self._data_slots.add(slot)

        def run(frame: Any) -> None:
            frame.values[slot], frame.variable_poisons[slot] = frame.traced(value)

        return run

    def _axes_in(self, code: Code) -> frozenset[str]:
        return frozenset().union(*(self._axes.get(slot, ()) for slot in self._inputs.get(code, ())))

    def access(self, buffer: Any, indices: Sequence[Any], stores: bool = False) -> Callable[[Any], Any]:
        source, lanes = self.expression(buffer), type_of(buffer)[1]
        subscripts, is_loaded = self.controlling(indices)
        self._accesses, self._data_reads = self._accesses + 1, self._data_reads + 1
        vector = type_of(indices[-1])[1] if len(indices) and _is_unit_ramp(indices[-1]) else 1
        if lanes > 1 and any(type_of(index)[1] > 1 for index in indices):
            raise Unsupported(f"a vector index into the vectors of {buffer.name}")
        width = lanes * vector if (lanes * vector).bit_count() == 1 else 1
        # TVM loads the lanes one by one unless it can prove the index aligned. tilelang, and stores, take it on trust.
        may_be_split = vector > 1 and not stores and not ir.has_tile_operations()
        options = {"has_loaded_index": is_loaded, "is_guarded": self.guards(buffer)}

        def build(frame: DeviceFrame, view: Buffer, *at: Any) -> DeviceAccess:
            whole = frame.remember(as_merged, as_merged, view)
            is_split = may_be_split and np.any(at[-1][..., 0] % vector)
            alignment = width * view.dtype.itemsize if width > 1 and not is_split else 1
            return DeviceAccess(frame, build, whole, frame.mask, *at, alignment=alignment, **options)

        def by_indices(frame: Any) -> Any:
            at = [frame.defined(each, f"an index into {buffer.name}") for each in subscripts]
            return frame.remember(build, lambda _, *inputs: build(frame, *inputs), frame.mask, source(frame), *at)

        slots = sorted(frozenset().union(*(self._inputs.get(each, ()) for each in subscripts)))

        def by_variables(frame: Any) -> Any:
            inputs = frame.mask, source(frame), *map(frame.values.__getitem__, slots)
            if (last := frame.memo.get(by_variables)) is None or not all(map(operator.is_, last[0], inputs)):
                access = frame.remember(by_variables, lambda *_: by_indices(frame), *inputs)
                last = frame.memo[by_variables] = inputs, access
            return last[1]

        def by_mask(frame: Any) -> Any:
            if (last := frame.memo.get(by_mask)) is None or last[0] is not frame.mask:
                last = frame.memo[by_mask] = frame.mask, by_variables(frame)
            return last[1]

        is_invariant = self._invariant_slots.issuperset([*slots, self.slot_of(buffer)])
        locate = (by_mask if is_invariant else by_variables) if self._steady.issuperset(subscripts) else by_indices
        return self._share((DeviceAccess, may_be_split, source, *subscripts), locate, False)

    def call(self, node: Any) -> Code:
        if kind_of(node.op) == "GlobalVar":
            raise Unsupported(f"a call of {node.op.name_hint} from device code")
        name = callee_name(node)
        if intrinsics.name_of(node)[0] in intrinsics.FENCES:
            self._first_fence = self._first_fence or self.site
        if name in _JUMPS:
            return control.jump(_JUMPS[name])
        if self._warp_size != WARP and intrinsics.is_for_a_warp(node):
            raise Unsupported(f"{name} in warps of {self._warp_size} threads")
        if name == "tvm_thread_allreduce":
            variables = list(node.args)[2 + 2 * int(node.args[0].value) :]
            axes = frozenset().union(*(self._axes_in(self.expression(each)) for each in variables))
            return reductions.all_reduce(self, node, self._reducer, axes)
        if name == "if_then_else":
            (condition,), _ = self.controlling(list(node.args)[:1])
            return self.choice(self._hoisted(condition), *map(self.expression, list(node.args)[1:]))
        if code := intrinsics.intrinsic(self, node):
            self._data_reads += 1
            return code
        return super().call(node)

    # Statements

    def _at_site(self, node: Any, site: Site) -> Code:
        code = self._convert(node, site)
        if site.key not in self._added_barriers:
            return code
        return control.sequence([self.step(barriers.sync_block), code])

    def _convert(self, node: Any, site: Site) -> Code:
        if axis := thread_axis(node):
            return self._thread_loop(node, axis)
        match kind := kind_of(node):
            case "SeqStmt":
                return control.sequence([self._statement(each) for each in node.seq])
            case "BufferStore" if not ir.is_masked(node):
                return self.step(self._store(node))
            case "Evaluate":
                return self.step(self.expression(node.value))
            case "Bind":
                before, code = self._data_reads, self.bind(node.var, node.value)
                return code if before == self._data_reads else self.step(code)
            case "For":
                return self._serial_loop(node.loop_var, [node.min, node.extent, node.step], node.body)
            case "AttrStmt":
                return self._attribute(node)
            case "SBlockRealize":
                return self._realize(node)
            case "IfThenElse":
                return self.choice(
                    self._condition(node.condition), self.body(node.then_case), self.body(node.else_case)
                )
            case "While":
                with self.loop_scope():
                    return control.while_loop(self._condition(node.condition), self.body(node.body))
            case _ if kind in _JUMPS:
                return control.jump(_JUMPS[kind])
        return super()._at_site(node, site)

    def step(self, code: DeviceCode) -> Code:
        """A statement that may touch memory. If it has no defined result, it is reported, and goes on with zeros."""
        site, is_collecting = self.site, self.rules.checks is not None

        def run(frame: Any) -> None:
            frame.site, frame.poison, mask = site, None, frame.mask
            frame.steps += 1
            try:
                code(frame)
            except Fault as fault:
                fault.place = fault.place or ("{}:{}".format(*site.place) if site.place else "")
                if not is_collecting or fault.kind not in ("undefined", "division_by_zero"):
                    raise
                frame.checks.report(hazard_of(fault, site))
                frame.mask, frame.selected, frame.arbitrary = mask, None, lambda dtype: dtype.type(0)
                code(frame)
                frame.arbitrary = None
            if frame.ordering.implies_barriers:
                frame.ordering.end_statement()

        return run

    def _condition(self, node: Any) -> Code:
        site, ((code,), is_loaded) = self.site, self.controlling([node])
        if not is_loaded:
            return self._hoisted(code)

        def run(frame: Any) -> Any:
            frame.site = site
            value = frame.defined(code, "a condition")
            if frame.ordering.implies_barriers:
                frame.ordering.end_statement()
            return value

        return run

    def _store(self, node: Any) -> Code:
        if is_element_of(node.value, node):  # Lowered reductions leave `x[0] = x[0]`, which a later pass removes.
            return nothing
        value, locate = self.expression(node.value), self.access(node.buffer, node.indices, stores=True)
        is_copy = self._copies_asynchronously and is_shared(node.buffer.scope())

        def run(frame: Any) -> None:
            result = value(frame)
            poison, access = frame.poison, locate(frame)
            if is_copy:
                copies.start(frame, access, result, poison)
            elif frame.reducer is not None and access.contents.is_per_thread:
                reductions.store_for_group(frame, access, result, poison)
            else:
                access.write(frame, result, poison)

        return run

    def allocate(self, variable: Any) -> Code:
        """Device memory is laid out once, so an allocation in a loop gives the same memory each time."""
        scope = str(variable.scope())
        self.allocations.append((scope, buffers.constant_size(variable)))

        # tilelang's passes allocate one pointer under several buffers, and merge those only later.
        identity = (variable if (data := ir.data_variable(variable)) is None else data).__chandle__(), scope

        def memory_for(frame: Any, size: int, slot: int) -> Memory:
            slot = self._first_slots[identity]
            if slot in frame.contents:
                known: Memory = frame.contents[slot].memory
                return known
            is_given = scope == "shared.dyn" and frame.dynamic_bytes is not None
            return new_copies(frame, frame.dynamic_bytes if is_given else size, slot, scope)

        code = buffers.allocate(self, variable, memory_for)
        self._first_slots.setdefault(identity, slot := self.slot_of(variable))
        return lambda frame: None if slot in frame.values else code(frame)

    def _thread_loop(self, node: Any, axis: str) -> Code:
        """All loops over one axis are the same threads. If a loop is shorter than others, the rest stay out of it."""
        is_loop = kind_of(node) == "For"
        variable, extent = (node.loop_var, node.extent) if is_loop else (node.node.var, node.value)
        dtype, count = type_of(variable)[0], self.expression(extent)
        start = self.converted(node.min, dtype) if is_loop else self.constant(dtype.type(0))
        self.extents.append((axis, count))
        with self.scope():
            slot = self.define(variable)
            self._axes[slot] = frozenset([axis])
            body = self._statement(node.body)

        def run(frame: Any) -> None:
            index, first, length = frame.lanes.index(axis, dtype), start(frame), count(frame)
            frame.values[slot] = frame.remember(np.add, np.add, first, index) if np.any(first) else index
            if is_loop and length < frame.lanes.grid.extent(axis):
                frame.branch(run, frame.remember(np.less, np.less, index, length), body, nothing)
            else:
                body(frame)

        return run

    def _serial_loop(self, variable: Any, bounds: Sequence[Any], body: Any) -> Code:
        dtype, site = type_of(variable)[0], self.site
        self.controlling([each for each in bounds if each is not None and constant(each) is None])
        codes = [
            self.constant(dtype.type(default)) if node is None else self._hoisted(self.converted(node, dtype))
            for node, default in zip(bounds, [0, 0, 1], strict=True)
        ]
        with self.loop_scope():
            return control.counted_loop(site, self.define(variable), dtype, codes, self._statement(body))

    def _attribute(self, node: Any) -> Code:
        match node.attr_key:
            case "thread_extent" | "virtual_thread":
                return self._serial_loop(node.node.var, [None, node.value, None], node.body)
            case "reduce_scope":
                self._reducer = node.node
            case "async_commit_queue_scope":
                return control.sequence([self._statement(node.body), copies.commit])
            case "async_wait_inflight_count":
                allowed = self.expression(node.value)
                wait = self.step(lambda frame: copies.wait(frame, allowed(frame)))
                return control.sequence([wait, self._statement(node.body)])
            case "async_scope" if not self._is_split_off:
                self._copies_asynchronously = True
                body, self._copies_asynchronously = self._statement(node.body), False
                return body
        return self._statement(node.body)

    def _realize(self, node: Any) -> Code:
        block, values = node.block, list(node.iter_values)
        code = self.choice(self._condition(node.predicate), self._block(block, values), nothing)
        if block.init is None:
            return code
        is_reducing = [axis.iter_type == tirx.IterVar.CommReduce for axis in block.iter_vars]
        reducing = [self.expression(value) for value, flag in zip(values, is_reducing, strict=True) if flag]
        axes = frozenset().union(*map(self._axes_in, reducing))
        return reductions.in_turns(code, axes) if axes and axes <= set(THREAD_AXES) else code


def _is_unit_ramp(index: Any) -> bool:
    """CUDA's code generator makes one instruction of such an access."""
    return kind_of(index) == "Ramp" and constant(index.stride) == 1
