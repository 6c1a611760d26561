"""The loads and stores of GPU threads. A bad one is reported, and the threads go on."""

import functools
from typing import Any

import numpy as np

from tracer.pipeline.interpreter.accesses import MemoryAccess
from tracer.pipeline.interpreter.device.frames import DeviceFrame, Poison, fitted
from tracer.pipeline.interpreter.device.memory import Contents, is_shared
from tracer.pipeline.interpreter.faults import HazardKind, Unsupported
from tracer.pipeline.interpreter.hazards import Hazard, Site, Verb
from tracer.pipeline.interpreter.memory import Buffer, Memory, Pointer
from tracer.pipeline.interpreter.races import Use
from tracer.store.format.arrays import Array

_ALL_WRITTEN = -1
_STEPS_OF_AN_ACCESS = 4  # Making one and searching it for races takes as long as so many statements.
_WIDEST_ACCESS = 16  # In bytes. A wider vector takes several instructions.


class DeviceAccess(MemoryAccess):
    """`alignment` is in bytes. An access that `is_guarded` leaves out the elements that are out of bounds."""

    def __init__(
        self,
        frame: DeviceFrame,
        site: object,
        buffer: Buffer,
        mask: Array | None,
        *indices: Any,
        alignment: int = 1,
        has_loaded_index: bool = False,
        is_guarded: bool = False,
    ) -> None:
        super().__init__(frame, site, buffer, mask, *indices)
        memory = buffer.memory
        self.has_loaded_index = has_loaded_index
        self.contents = frame.contents.get(memory.group) or frame.contents.setdefault(memory.group, Contents(memory))
        self._is_global, self._is_shared = memory.scope == "global", is_shared(memory.scope)
        self._loaded: tuple[int, Any, Poison] = -1, None, None
        self._last_read: object = None
        self._problems: list[tuple[HazardKind, Array, str]] = []
        self.address = self.address.reshape((1,) * (3 - self.address.ndim) + self.address.shape)
        frame.steps += _STEPS_OF_AN_ACCESS * self.address.shape[-1]
        if self._outside is not None and (outside := self._among_active(self._outside)).any():
            self.leave_out(outside)
            if not is_guarded:
                self._problems.append(("out_of_bounds", outside, f"outside {_limit(buffer)}"))
        if alignment > 1 and (self._is_global or self._is_shared):
            self._check_alignment(min(alignment, _WIDEST_ACCESS))
        self._register = self._as_register() if self.contents.is_per_thread and self._outside is None else None

    def _among_active(self, where: Any) -> Array:
        return np.asarray(where if self.mask is None else where & self.mask)

    def _check_alignment(self, alignment: int) -> None:
        """TVM and CUDA align each allocation far more strictly."""
        first = self.address[..., :1] * self.buffer.dtype.itemsize
        if (off := (first % alignment != 0) & (True if self.present is None else self.present)).any():
            reason = f"with an instruction whose address must be a multiple of {alignment} bytes"
            self._problems.append(("misaligned", off, reason))

    def _as_register(self) -> tuple[int, object] | None:
        """Its place and type, if that is the same aligned run of elements in every thread."""
        if any(np.ndim(each) > 1 for each in (*self.indices, self.buffer.first)):
            return None
        run = (self.address[0, 0] - np.ravel(self.buffer.origin)[0]).tolist()
        is_aligned_run = run[0] % len(run) == 0 and run == list(range(run[0], run[0] + len(run)))
        return (run[0], (self.buffer.dtype, len(run))) if is_aligned_run else None

    def load(self, frame: Any) -> Any:
        value, poison = self.read(frame)
        if poison is not None:
            frame.taint(poison)
        return value

    def read(self, frame: DeviceFrame, verb: Verb = "reads") -> tuple[Any, Poison]:
        contents = self.contents
        if contents.registers:
            if self._register and self._register[1] == contents.register_type:
                if (held := contents.registers.get(self._register[0])) is not None:
                    return held[1:]
            else:
                contents.spill()
        if (moment := (frame.ordering.moment, frame.site.place, verb)) != self._last_read:
            self._last_read = moment  # Unrolling repeats a read many times.
            self.note(frame, verb)
        if self._loaded[0] != contents.version:
            self._loaded = contents.version, *self._gather(frame)
        return self._loaded[1:]

    def _gather(self, frame: DeviceFrame) -> tuple[Any, Poison]:
        buffer = self.buffer
        if not buffer.numbers.size:
            return np.zeros(self.address.shape, buffer.dtype), None
        value = buffer.numbers.take(self.address)
        if self.present is not None and self.present is not self.mask:
            value = np.where(self.present, value, buffer.dtype.type(0))
        if buffer.flags is None or (self._is_written and not self.contents.has_poison):
            return value, None
        if not (unwritten := buffer.flags.take(self.address) != _ALL_WRITTEN).any():
            self._is_written = True
            return value, None
        if self.present is not None and not (unwritten := unwritten & self.present).any():
            return value, None
        if frame.arbitrary:
            return np.where(unwritten, frame.arbitrary(buffer.dtype), value), None
        use = Use(self, frame.site, "reads", frame.lanes)
        describe = functools.partial(_hazard, "uninitialised", use, "which was never written")
        poison = frame.new_poison(np.broadcast_to(unwritten, use.shape), describe)
        if self.contents.has_poison:
            stored = self.contents.poisons.take(self.address * buffer.dtype.itemsize)
            poison = np.where(unwritten & (stored != 0), stored, poison)
        return value, poison

    def write(self, frame: DeviceFrame, value: Any, poison: Poison = None, verb: Verb = "writes") -> None:
        contents = self.contents
        if poison is not None:
            poison = fitted(poison, self.address.shape[-1])
        if self._register and self.mask is None:
            if self._register[1] != contents.register_type:
                contents.spill()
                contents.register_type = self._register[1]
            contents.registers[self._register[0]] = self, value, poison
            return
        if contents.registers:
            contents.spill()
        if not self.buffer.numbers.flags.writeable:
            raise Unsupported(f"a store to {self.buffer.name}, which is read-only,")
        self.note(frame, verb, value)
        if poison is not None and self._is_global:
            frame.report_poison(poison if self.present is None else poison * self.present, self.buffer.name)
            poison = None
        self.put(value, poison)

    def put(self, value: Any, poison: Poison) -> None:
        buffer, contents = self.buffer, self.contents
        contents.version += 1
        parts: list[Any] = [self.address, value, self.present, poison]
        shape = np.broadcast(*parts).shape

        def chosen(each: Any) -> Any:
            each = each if np.shape(each) == shape else np.broadcast_to(each, shape)
            return each if self.present is None else each[np.broadcast_to(self.present, shape)]

        targets = chosen(self.address)
        buffer.numbers[targets] = chosen(value)
        if buffer.flags is not None:
            buffer.flags[targets] = _ALL_WRITTEN if poison is None else np.where(chosen(poison), 0, _ALL_WRITTEN)
        if poison is not None:
            contents.poisons[targets * buffer.dtype.itemsize], contents.has_poison = chosen(poison), True

    def note(self, frame: DeviceFrame, verb: Verb, value: Any = None) -> None:
        if frame.reducer is not None and (verb == "writes" or self.contents.version):
            verb, value = "updates", None  # Lowering will make the threads of a reduction take turns.
        ordering = frame.ordering
        use = Use(self, frame.site, verb, frame.lanes, value, ordering.clock)
        if self._is_shared:
            ordering.note_shared(use)
            if self.contents.copies_in_flight:
                self._check_copies(frame, use)
        elif self._is_global:
            ordering.note_global(use)
        if self._problems:
            self.check(frame, verb)

    def check(self, frame: DeviceFrame, verb: Verb) -> None:
        """Report what is wrong with it whatever other threads do."""
        use = Use(self, frame.site, verb, frame.lanes)
        for kind, where, reason in self._problems:
            where = np.broadcast_to(where, use.shape)
            frame.checks.report(_hazard(kind, use, reason, int(where.argmax()), int(where.sum())))
        self._problems = []

    def _check_copies(self, frame: DeviceFrame, use: Use) -> None:
        numbers = self.contents.awaited.take(self.address * self.buffer.dtype.itemsize)
        if self.present is not None:
            numbers = numbers * self.present
        if numbers.any():
            position = int(np.broadcast_to(numbers, use.shape).argmax())
            byte = int(np.broadcast_to(self.address, use.shape).flat[position]) * self.buffer.dtype.itemsize
            touches = frame.copies[int(numbers.max()) - 1].touch_at(byte), use.touch(position)
            reason = "before anything has waited for that asynchronous copy"
            frame.checks.report(Hazard("race", touches, reason, int(np.count_nonzero(numbers))))


def _hazard(kind: HazardKind, use: Use, reason: str, position: int, count: int = 1) -> Hazard:
    return Hazard(kind, (use.touch(position),), reason, count, use.access.has_loaded_index, use.access.buffer.shape)


def _limit(buffer: Buffer) -> str:
    if len(buffer.shape) == 1:
        return f"its {buffer.shape[0] * buffer.lanes:,} elements"
    return f"its shape {buffer.shape}" + ("" if buffer.fits else f" or its {buffer.memory.size} bytes")


def as_merged(buffer: Buffer) -> Buffer:
    """The passes that merge allocations move the indices of a flat buffer, and leave its shape as it was."""
    is_flat = buffer.strides == (1,) and not np.ndim(buffer.first)
    return buffer.to_end_of_memory() if is_flat and buffer.memory.scope != "global" else buffer


def at_pointer(
    frame: DeviceFrame, name: str, dtype: np.dtype[Any], pointer: Pointer, elements: Any, **options: Any
) -> DeviceAccess:
    """For an intrinsic. `elements` count from the pointer, and should be the same object each time."""

    def build(site: Site, memory: Memory, offset: Any, elements: Any, mask: Array | None, *_: Any) -> DeviceAccess:
        whole = Buffer(name, dtype, 1, Pointer(memory), [memory.size // dtype.itemsize])
        return DeviceAccess(frame, build, whole, mask, np.asarray(offset // dtype.itemsize + elements), **options)

    access: DeviceAccess = frame.remember(at_pointer, build, frame.site, *pointer, elements, frame.mask, dtype)
    return access


@functools.cache
def first_elements(count: int) -> Array:
    return np.arange(count)
