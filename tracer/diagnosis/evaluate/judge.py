"""What modules compute for one call, and whether two results differ by more than rounding explains."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.diagnosis.evaluate import differences
from tracer.diagnosis.evaluate.differences import Difference
from tracer.diagnosis.evaluate.evaluator import Evaluator
from tracer.diagnosis.evaluate.externals import ExternalReplay
from tracer.diagnosis.evaluate.outcomes import STAND_INS, Outcome, TooSlow, limited_to, outcome_of
from tracer.diagnosis.evaluate.rounding import Noise, RandomRounding, has_discontinuities
from tracer.diagnosis.evaluate.values import distance, same_shapes
from tracer.diagnosis.kept_values import ClosureCall, ExternalCall
from tracer.diagnosis.modules import entry_of, may_never_end, obstacle_in
from tracer.pipeline.interpreter import Fault, Unsupported
from tracer.pipeline.interpreter.rules import ExtraCheck, Rules
from tracer.store.format.arrays import Array

QUICK_SECONDS = 0.5  # If an evaluation takes longer, what is only nice to know is left out.
_FEWEST_SAMPLES, _MOST_SAMPLES = 2, 16
_CLEAR, _FAR = 8, 100  # Times the tolerance.
# How many roundings are drawn to explain such an error, before it counts as a fault.
_ROUNDINGS_IF_CLEAR, _ROUNDINGS_IF_FAR = 1_000_000_000, 50_000_000
_SLACK = 4


class Undecided(Exception):
    """The time ran out before rounding could be told from a fault. The message says what was not judged."""


@dataclasses.dataclass(eq=False)
class Judge:
    """For one call of the function `entry`. `seconds` limits each evaluation.

    `closure_calls` follow that call, and `externals` are the calls of external functions that it was seen to make.
    """

    entry: str
    arguments: Sequence[Any]
    seconds: float
    expects_a_hang: bool = False
    has_returned: bool = False
    short_circuits: bool = False
    closure_calls: Sequence[ClosureCall] = ()
    externals: Sequence[ExternalCall] = ()

    def __post_init__(self) -> None:
        self._outcomes: dict[int, tuple[Any, Outcome]] = {}
        self._samples: dict[tuple[bytes, Noise, int], tuple[Outcome, int]] = {}
        self._other_arguments: dict[int, tuple[Any, Sequence[Any]]] = {}
        self._harmful: set[tuple[str, str]] = set()
        self._given_to_externals: dict[int, list[Array]] = {}
        self.too_slow: Outcome | None = None
        self.has_passed_a_gross_error = False  # The rounding of the right module itself explains it.

    def for_call(self, entry: str, arguments: Sequence[Any]) -> "Judge":
        return Judge(entry, arguments, self.seconds, self.expects_a_hang, short_circuits=self.short_circuits)

    def use_arguments(self, module: Any, arguments: Sequence[Any]) -> None:
        """For a module from before a step that changed the function's parameters."""
        self._other_arguments[id(module)] = module, arguments

    def arguments_for(self, module: Any) -> Sequence[Any]:
        return self._other_arguments.get(id(module), (module, self.arguments))[1]

    def has_evaluated(self, module: Any) -> bool:
        return id(module) in self._outcomes

    def outcome(self, module: Any) -> Outcome:
        if id(module) not in self._outcomes:
            self._outcomes[id(module)] = module, self.too_slow or self.evaluate(module)
        return self._outcomes[id(module)][1]

    @property
    def typical_seconds(self) -> float:
        """Of processor time, for one evaluation. The slowest is left out, since a fault can make it very slow."""
        seconds = sorted(each.seconds for _, each in self._outcomes.values())
        return max(seconds[:-1], default=0.0)

    def evaluate(
        self, module: Any, before_kernel: Any = None, is_limited: bool = True, also_checks: ExtraCheck | None = None
    ) -> Outcome:
        """An undefined or unwritten value is a fault only if the result depends on it."""
        rules = Rules(short_circuits=self.short_circuits, also_checks=also_checks, ignores_order=True)
        outcome = self._evaluate(module, rules, before_kernel, is_limited)
        fault = outcome.fault
        if not fault or fault.kind not in ("undefined", "uninitialised") or (fault.kind, fault.event) in self._harmful:
            return outcome
        first = None
        for stand_in in STAND_INS:
            again = self._evaluate(module, rules._replace(arbitrary=stand_in), before_kernel, is_limited)
            if again.obstacle:
                return again
            if again.values is None or again.identity != (first := first or again).identity:
                self._harmful.add((fault.kind, fault.event))
                return outcome
        return again

    def difference(
        self, expected: list[Array], actual: list[Array], modules: Sequence[Any], least_epsilon: float = 0.0
    ) -> Difference | None:
        """None if rounding in one of the `modules` can explain it. The first of them is known to be right.

        A gross error must be explained by that one, since a later module may owe its poor accuracy to a fault.
        """
        if not same_shapes(expected, actual):
            return differences.in_shapes(expected, actual)
        if found := self._unexplained(expected, actual, modules, Noise(least_epsilon)):
            return found
        if not modules or not (gross := differences.gross(expected, actual)) or has_discontinuities(modules[0]):
            return None
        triples = zip(expected, actual, gross.tolerances, strict=True)
        only_gross = [np.where(distance(a, b) > most, b, a) for a, b, most in triples]
        found = self._unexplained(expected, only_gross, modules[:1], Noise(least_epsilon, moves_exact_sums=True))
        self.has_passed_a_gross_error |= found is None
        return found and found._replace(tolerances=gross.tolerances)

    def is_broken_by(self, before: Any, after: Any) -> bool:
        """Whether the second module goes wrong, by the standard of the first."""
        right, found = self.outcome(before).values, self.outcome(after)
        if right is None or found.values is None:
            return bool(found.fault or found.is_endless)
        return bool(self.difference(right, found.values, [before, after]) or differences.in_types(right, found.values))

    def tolerances(self, module: Any) -> list[Array]:
        """Wide enough for any faithful compile of the module, whatever order it adds in."""
        plain = self.outcome(module).values or []
        samples = [each for seed in range(2) if (each := self._sample(module, Noise(), seed)[0].values)]
        spreads = [
            np.max([np.zeros(a.shape), *(distance(a, each[at]) for each in samples)], 0) for at, a in enumerate(plain)
        ]
        return [differences.tolerance(a, a, _SLACK * spread) for a, spread in zip(plain, spreads, strict=True)]

    def _evaluate(self, module: Any, rules: Rules, before_kernel: Any = None, is_limited: bool = True) -> Outcome:
        if (name := entry_of(module, self.entry)) is None:
            return Outcome(obstacle=f"a module that has no {self.entry}")
        if obstacle := obstacle_in(module):
            return Outcome(obstacle=f"{obstacle} in {name}")
        externals = ExternalReplay(self.externals, self._given_to_externals, not self.has_returned)
        evaluator = Evaluator(module, rules, before_kernel, externals)
        try:
            with limited_to(self.seconds) if is_limited else contextlib.nullcontext():
                arguments = self.arguments_for(module)
                outcome = outcome_of(evaluator, module[name], name, arguments, self.closure_calls, externals)
        except Fault as fault:
            if self.has_returned and fault.kind == "assertion":  # The real call passed it, so it is misread.
                return Outcome(obstacle=f"{fault.function}, which by its reading {fault.event}")
            return Outcome(fault=fault, lowered_by_tvm=frozenset(evaluator.lowered_by_tvm))
        except Unsupported as error:
            return Outcome(obstacle=f"{error.construct.removesuffix(',')} in {error.function or name}")
        except TooSlow:
            if self.expects_a_hang and may_never_end(module):
                return Outcome(is_endless=True)
            self.too_slow = Outcome(obstacle=f"{name} within the timeout of {self.seconds:g} s")
            return self.too_slow
        except Exception as error:  # IR that a faulty pass has made can be wrong in any way.
            return Outcome(obstacle=f"{name} ({type(error).__name__}: {str(error)[:100]})")
        self._given_to_externals = self._given_to_externals or externals.given
        return outcome

    def _unexplained(
        self, expected: list[Array], actual: list[Array], modules: Sequence[Any], noise: Noise
    ) -> Difference | None:
        """Samples are drawn until they explain it, or enough. How many never depends on the machine's speed."""
        spreads, roundings = [np.zeros(each.shape) for each in expected], 0
        found = differences.beyond_spreads(expected, actual, spreads)
        for seed in range(_MOST_SAMPLES):
            if found is None or _is_settled(found, seed, roundings, modules):
                break
            for module in modules:
                plain, (sample, count) = self.outcome(module).values, self._sample(module, noise, seed)
                roundings += count
                if plain and sample.values and same_shapes(sample.values, spreads):
                    spreads = list(map(np.maximum, spreads, map(distance, plain, sample.values)))
                    if not (found := differences.beyond_spreads(expected, actual, spreads)):
                        return None
        if found and self.too_slow and found.excess < _FAR:  # A module that was not evaluated might explain it.
            raise self._undecided()
        return found

    def _sample(self, module: Any, noise: Noise, seed: int) -> tuple[Outcome, int]:
        """With the count of its roundings. Modules that agree bit for bit do the same arithmetic, so they share."""
        if (plain := self.outcome(module)).values is None:
            return plain, 0
        if (key := (plain.identity, noise, seed)) not in self._samples:
            rounding = RandomRounding(seed, noise)
            sample = self._evaluate(module, Rules(rounding, STAND_INS[0], self.short_circuits, ignores_order=True))
            if sample is self.too_slow:
                raise self._undecided()
            self._samples[key] = sample, rounding.count
        return self._samples[key]

    def _undecided(self) -> Undecided:
        return Undecided(f"whether an error in {self.entry} is only rounding, within the timeout of {self.seconds:g} s")


def _is_settled(found: Difference, samples: int, roundings: int, modules: Sequence[Any]) -> bool:
    """More samples cannot explain an error far beyond them, unless one may yet tip a comparison the other way."""
    if samples < _FEWEST_SAMPLES or found.excess <= _CLEAR:
        return False
    if found.excess < _FAR:
        return roundings > _ROUNDINGS_IF_CLEAR
    return not any(map(has_discontinuities, modules[:1])) or (
        samples > 2 * _FEWEST_SAMPLES and roundings > _ROUNDINGS_IF_FAR
    )
