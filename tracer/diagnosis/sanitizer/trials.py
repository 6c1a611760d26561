"""One evaluation of one stage of a kernel."""

import contextlib
import dataclasses
import threading

from tracer.diagnosis.evaluate.outcomes import TooSlow, limited_to
from tracer.diagnosis.sanitizer.arguments import Arguments
from tracer.diagnosis.sanitizer.histories import Stage
from tracer.diagnosis.sanitizer.report import Options
from tracer.pipeline.interpreter import Fault, Interpreter, Unsupported
from tracer.pipeline.interpreter.faults import FaultKind
from tracer.pipeline.interpreter.hazards import Checks, Hazard
from tracer.pipeline.interpreter.rules import Rules

_MOST_WORK = 2e7  # About half a second for a launch.


@dataclasses.dataclass
class Trial:
    """`obstacle` is what ended it early. If that was a fault of the kernel's, `fault` is its kind."""

    checks: Checks
    obstacle: str = ""
    fault: FaultKind | None = None

    @property
    def has_refused(self) -> bool:
        """Whether an assertion of the kernel's has turned its arguments down."""
        return self.fault == "assertion"

    @property
    def hazards(self) -> list[Hazard]:
        """A read that comes too early is a race, and is not reported as a read of unwritten memory too."""
        found = self.checks.hazards.values()
        raced = {touch.buffer for each in found if each.kind == "race" for touch in each.touches}
        return [each for each in found if each.kind != "uninitialised" or each.subject.buffer not in raced]


def run_trial(
    stage: Stage,
    arguments: Arguments,
    options: Options,
    added_barriers: frozenset[tuple[str, int]] = frozenset(),
    *,
    implies_guards: bool = True,
) -> Trial:
    most_work = float("inf") if options.all_blocks else _MOST_WORK
    checks = Checks(most_work, added_barriers, stage.implies_barriers, implies_guards, options.seed)
    can_be_interrupted = threading.current_thread() is threading.main_thread()
    try:
        with limited_to(options.timeout) if can_be_interrupted else contextlib.nullcontext():
            Interpreter(stage.module, rules=Rules(checks=checks)).call(stage.entry, *arguments.copies())
    except Unsupported as error:
        return Trial(checks, f"tracer cannot evaluate {error.construct.removesuffix(',')}")
    except Fault as fault:
        return Trial(checks, f"the check ended where it {fault.event}", fault.kind)
    except TooSlow:
        return Trial(checks, f"the check took over {options.timeout:g} s, which --timeout raises")
    except Exception as error:  # IR that nothing foresaw must not end the program, nor pass for clean.
        return Trial(checks, f"tracer failed on it with {type(error).__name__}: {error}")
    return Trial(checks)
