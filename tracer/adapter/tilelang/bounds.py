"""In tilelang, a load outside a global tensor gives a safe value, and a store outside it is left out."""

from typing import Any

from tvm import tirx

from tracer.adapter.versions.traversal import find_all, rewrite

_TAKING_ADDRESSES = "tl.region", "tl.access_ptr", "tirx.address_of"


class SafeAccesses:
    def __init__(self, body: Any) -> None:
        annotations = (block.annotations.get("safe_value_map", {}) for block in find_all(body, tirx.SBlock))
        self._safe_values = {pointer: value for each in annotations for pointer, value in each.items()}

    def load(self, load: Any) -> Any:
        if (is_inside := _is_inside(load)) is None:
            return load
        safe_value = self._safe_values.get(load.buffer.data, tirx.const(0, load.dtype))
        return tirx.if_then_else(is_inside, load, tirx.Cast(load.dtype, safe_value))

    def store(self, store: Any) -> Any:
        return store if (is_inside := _is_inside(store)) is None else tirx.IfThenElse(is_inside, store, None)

    def everywhere(self, body: Any) -> Any:
        """For all accesses of global tensors."""
        originals: dict[Any, Any] = {}

        def guard(access: Any) -> Any:
            if access.buffer.scope() != "global":
                return access
            guarded = self.load(access) if isinstance(access, tirx.BufferLoad) else self.store(access)
            originals[guarded] = access
            return guarded

        def keep_address(call: Any) -> Any:
            if getattr(call.op, "name", "") not in _TAKING_ADDRESSES:
                return call
            place, *rest = call.args
            return tirx.Call(call.dtype, call.op, [originals.get(place, place), *rest])

        return rewrite(body, [((tirx.BufferLoad, tirx.BufferStore), guard), (tirx.Call, keep_address)])


def _is_inside(access: Any) -> Any:
    """None if there is nothing to check. tilelang trusts constant indices."""
    conditions = [
        condition
        for index, size in zip(access.indices, access.buffer.shape, strict=True)
        if not isinstance(index, tirx.IntImm) and "x" not in str(index.dtype)
        for condition in (index >= 0, index < size)
    ]
    return tirx.all(*conditions) if conditions else None
