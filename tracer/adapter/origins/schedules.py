"""What scheduled each kernel, followed from pass to pass."""

from typing import Any

import tvm

from tracer.adapter.pass_names import APPLIES_TUNING, CHOOSE_SCHEDULES
from tracer.adapter.schedule_rules import is_scheduled, tuning_record_of
from tracer.store.format.model_nodes import Schedules

_MOST_KERNELS = 10_000
_BEFOREHAND = "marked as scheduled beforehand"


class KnownSchedules:
    """A kernel is known by its body, which stays when only its attributes change."""

    def __init__(self) -> None:
        self._by_body: dict[int, tuple[Any, str | None]] = {}

    def follow(self, pass_name: str, before: Any, after: Any, rules: dict[int, str]) -> None:
        """`before` and `after` are a module's functions. It uses up `rules`, which go by a kernel's address."""
        chooses = pass_name.endswith(CHOOSE_SCHEDULES)
        if not (chooses or self._by_body):
            return
        earlier = _kernels_among(before)
        for name, new in _kernels_among(after).items():
            if (old := earlier.get(name)) is None:
                continue
            if chooses and is_scheduled(new) and not is_scheduled(old):
                is_tuned = pass_name == APPLIES_TUNING
                self._add(new, tuning_record_of(name, old) if is_tuned else rules.pop(old.__chandle__(), pass_name))
            elif new.body.__chandle__() not in self._by_body:
                if known := self._by_body.get(old.body.__chandle__()):
                    self._add(new, known[1])
                elif chooses:
                    self._add(new, None)

    def of(self, functions: Any) -> Schedules:
        """Empty if none of them has been through a pass that chooses schedules."""
        kernels = _kernels_among(functions) if self._by_body else {}
        known = {name: self._by_body.get(each.body.__chandle__()) for name, each in kernels.items()}
        if not any(known.values()):
            return {}
        return {
            name: ((found and found[1]) or _BEFOREHAND) if is_scheduled(kernels[name]) else None
            for name, found in sorted(known.items())
        }

    def _add(self, kernel: Any, schedule: str | None) -> None:
        self._by_body[kernel.body.__chandle__()] = kernel.body, schedule
        if len(self._by_body) > _MOST_KERNELS:
            self._by_body.pop(next(iter(self._by_body)), None)


def _kernels_among(functions: Any) -> dict[str, Any]:
    return {str(name.name_hint): each for name, each in functions.items() if isinstance(each, tvm.tirx.PrimFunc)}
