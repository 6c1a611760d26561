"""Taking a module through the stages."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import tvm
from tvm import relax, tirx

from tracer.adapter.builds import generate_bytecode
from tracer.adapter.pass_names import OPTIONAL_IN_PIPELINE, PARTITIONS_LOOPS, REMOVES_BLOCKS
from tracer.adapter.passes import inner_context
from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import find_all
from tracer.errors import TracerError, suggestion, unknown
from tracer.pipeline.backends import Backend
from tracer.pipeline.nodes import has_graph
from tracer.pipeline.refusals import without
from tracer.pipeline.stage_lists import STAGES, Stages, default_stages, is_for_graphs
from tracer.pipeline.weights import without_weights
from tracer.probes.console.builds import TracedBuild
from tracer.probes.console.messages import say, warn
from tracer.probes.console.summary import is_named
from tracer.settings.schema import Settings

# In place of a loop of one step, LoopPartition writes a 32-bit 0, which breaks 64-bit indices.
_PASS_OPTIONS = {PARTITIONS_LOOPS: {"no_unroll_loop_with_extent_one": True}}


class Lowering:
    """`modules` has the module after each stage that has run.

    `program` takes a graph's bytecode and constants; but `weights` takes the large ones, if they are kept apart.
    `left_out` names the passes that are not optional, and that the user has removed or, so far, disabled.
    """

    def __init__(self, settings: Settings, backend: Backend, stages: Stages | None) -> None:
        self.modules: dict[str, Any] = {}
        self.program = relax.ExecBuilder()
        self.weights: list[Any] = []
        self._settings, self._backend = settings, backend
        defaults = default_stages(settings, backend)
        self.stages = defaults if stages is None else _checked(stages)
        self._required = set(_names(defaults)) - OPTIONAL_IN_PIPELINE
        self.left_out = sorted(self._required - set(_names(self.stages)))
        self._optional_so_far = 0
        lowered = [str(each.info.name) for each in defaults["lowered"]]
        self._after_blocks = set(itertools.takewhile(lambda name: name != REMOVES_BLOCKS, reversed(lowered)))

    def run(
        self, module: Any, traced: TracedBuild, stop_after: str = STAGES[-1], *, weights_apart: bool = False
    ) -> Any:
        if stop_after not in STAGES:
            raise unknown("stage", stop_after, STAGES)
        is_graph = has_graph(module)
        traced.start(module)
        with inner_context(self._settings.opt_level, self._disabled(), _PASS_OPTIONS), self._backend.target:
            for stage in STAGES[: STAGES.index(stop_after) + 1]:
                if stage == "lowered" and is_graph and self._backend.generates_code:
                    if weights_apart:
                        module, self.weights = without_weights(module)
                    module = _kernels_of(
                        generate_bytecode(tvm.get_global_func("relax.VMCodeGen"), self.program, module)
                    )
                for each in self.stages[stage]:
                    if (is_graph or not is_for_graphs(each)) and self._is_enabled(each):
                        self._check_survives(each, module)
                        module = each(module.clone())  # Some passes change the module that they are given.
                    if traced.failures:
                        raise TracerError(traced.failures[0])
                self.modules[stage] = module
                if stage != "codegen":  # That one ends with the code.
                    traced.reached(stage, module)
        return module

    def _is_enabled(self, each: Any) -> bool:
        """As a Sequential decides it, and then within `pass_limit`."""
        context, name = tvm.transform.PassContext.current(), str(each.info.name)
        if name in context.disabled_pass:
            if name in self._required and name not in self.left_out:
                self.left_out.append(name)
            return False
        if each.info.opt_level > context.opt_level and name not in context.required_pass:
            return False
        limit = self._settings.pass_limit
        if limit is None or name in self._required:
            return True
        self._optional_so_far += 1
        if self._optional_so_far == limit + 1:
            say(f"pass_limit is {limit}, so {name} and the optional passes after it are skipped")
        return self._optional_so_far <= limit

    def _check_survives(self, each: Any, module: Any) -> None:
        is_at_risk = REMOVES_BLOCKS in self.left_out and each.info.name in self._after_blocks
        if is_at_risk and find_all(list(module.functions.values()), ir.SBlock):
            raise without([REMOVES_BLOCKS], "TVM's later passes crash on the blocks that it removes")

    def _disabled(self) -> list[str]:
        names = list(_names(self.stages))
        disabled = []
        for given in self._settings.disabled_passes:
            found = [name for name in names if is_named(given, name)]
            if not found:
                warn(f"disabled_passes names {given}, which is in no stage of this build.{suggestion(given, names)}")
            disabled += found or [given]
        return disabled


def _checked(stages: Stages) -> Stages:
    if not isinstance(stages, Mapping):
        raise TracerError("stages takes lists of passes by stage. Start from what pipeline.stages() returns.")
    for name, passes in stages.items():
        if name not in STAGES:
            raise unknown("stage", name, STAGES)
        if not isinstance(passes, list | tuple) or not all(isinstance(each, tvm.transform.Pass) for each in passes):
            raise TracerError(
                f"the stage {name} must be a list of TVM passes. tvm.transform.module_pass makes one from a function."
            )
    if missing := [name for name in STAGES if name not in stages]:
        raise TracerError(f"the stages lack {', '.join(missing)}. Start from what pipeline.stages() returns.")
    return {name: list(passes) for name, passes in stages.items()}


def _names(stages: Stages) -> Iterator[str]:
    return (str(each.info.name) for passes in stages.values() for each in passes)


def _kernels_of(module: Any) -> Any:
    kernels = {name: each for name, each in module.functions.items() if isinstance(each, tirx.PrimFunc)}
    return tvm.IRModule(kernels, attrs=module.attrs)
