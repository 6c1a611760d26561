"""The default passes of each stage."""

from typing import Any

import tvm
from tvm import relax, s_tir, tirx

from tracer.adapter.versions import transforms
from tracer.pipeline.backends import Backend
from tracer.pipeline.passes.empty_reductions import init_empty_reductions
from tracer.pipeline.passes.index_width import limit_tensor_sizes, widen_indices
from tracer.pipeline.passes.inlining import inline_buffers
from tracer.pipeline.passes.intermediates import keep_intermediates
from tracer.pipeline.passes.maths import legalize_maths
from tracer.pipeline.passes.precision import DTYPES, check_half_constants, round_to_tf32, set_default_precision
from tracer.pipeline.passes.stack import place_buffers
from tracer.settings.schema import Settings

Stages = dict[str, list[Any]]
STAGES = ("parsing", "legalize", "fusion", "schedule", "kernels", "lowered", "codegen")


def default_stages(settings: Settings, backend: Backend) -> Stages:
    graph = relax.transform
    fuses = settings.use_vectorized_exec
    stages = {
        "parsing": [
            set_default_precision(DTYPES[settings.default_prec]),
            graph.DecomposeOpsForInference(),
            *_when(not settings.enable_device_only, keep_intermediates()),
        ],
        "legalize": [
            *_when(settings.default_prec == "half", graph.ConvertToDataflow(1), graph.ToMixedPrecision("float32")),
            check_half_constants(settings.check_half_prec_constants_cutoff),
            *_when(settings.allow_tf32, round_to_tf32()),
            relax.backend.DispatchSampling(),
            relax.backend.DispatchSortScan(),
            graph.LegalizeOps(),
            *_when(not settings.big_models, limit_tensor_sizes()),
            *_when(backend.generates_code, legalize_maths(), graph.FoldConstant()),
        ],
        "fusion": [
            *_when(fuses, graph.AnnotateTIROpPattern(), graph.FuseOps(), graph.FuseTIR()),
            graph.RewriteDataflowReshape(),
            graph.DeadCodeElimination(),
        ],
        "schedule": [*_when(settings.virtualize_max_visits > 0, inline_buffers(settings)), *backend.schedule_passes()],
        "kernels": [
            graph.ToNonDataflow(),
            graph.RemovePurityChecking(),
            graph.CallTIRRewrite(),
            graph.StaticPlanBlockMemory(),
            graph.LowerAllocTensor(),
            graph.KillAfterLastUse(),
        ],
    }
    if not backend.generates_code:
        # The interpreter is a judge of the passes below, so it runs what no TIR pass has touched.
        return stages | {"schedule": [], "lowered": [], "codegen": []}
    stages["kernels"] += [
        graph.LowerRuntimeBuiltin(),
        graph.ComputePrimValue(),
        graph.VMShapeLower(),
        graph.AttachGlobalSymbol(),
    ]
    return stages | {"lowered": _lowering(settings, backend), "codegen": backend.codegen_passes()}


def is_for_graphs(each: Any) -> bool:
    """Whether it is one of TVM's passes that have no business with a module of kernels alone."""
    name = str(each.info.name)
    return hasattr(relax.transform, name) or hasattr(relax.backend, name)


def _lowering(settings: Settings, backend: Backend) -> list[Any]:
    """TVM's own TIR pipeline, which it offers only as one opaque pass, with tracer's passes in their places."""
    blocks, loops = s_tir.transform, tirx.transform
    options = tvm.transform.PassContext.current().config
    return [
        loops.BindTarget(backend.target.with_host(backend.host)),
        blocks.CanonicalizeLoop(),
        blocks.LowerCrossThreadReduction(),
        init_empty_reductions(),
        blocks.LowerInitBlock(),
        blocks.PlanAndUpdateBufferAllocationLocation(),
        blocks.ConvertBlocksToOpaque(),
        blocks.LiftThreadBinding(),
        blocks.ManifestSharedMemoryLocalStage(),
        blocks.CompactBufferAllocation(),
        blocks.LowerAutoCopy(),
        blocks.UnifyThreadBinding(),
        blocks.LowerMatchBuffer(),
        transforms.simplify_blocks(),
        blocks.InjectPermutedLayout(),
        blocks.AnnotateIrregularLoop(),
        blocks.InjectSoftwarePipeline(),
        blocks.TransformMmaBufferLayout(),
        blocks.LowerOpaqueBlock(),
        *_when(settings.big_models, widen_indices()),
        loops.FlattenBuffer(),
        loops.BF16ComputeLegalize(),
        *_when(not settings.big_models, loops.NarrowDataType(32)),
        blocks.LoopPartition(),
        loops.VectorizeLoop(False) if options.get("tirx.disable_vectorize", False) else backend.vectorize_pass(),
        blocks.InjectVirtualThread(),
        blocks.InjectDoubleBuffer(),
        *_when(not options.get("tirx.disable_storage_rewrite", False), loops.StorageRewrite()),
        blocks.HoistIfThenElse(),
        loops.UnrollLoop(),
        blocks.RenormalizeSplitPattern(),
        loops.StmtSimplify(),
        loops.RemoveNoOp(),
        blocks.RewriteUnsafeSelect(),
        *_when(options.get("tirx.instrument_bound_checkers", False), blocks.InstrumentBoundCheckers()),
        *_when(not options.get("tirx.disable_cse_tir", False), loops.CommonSubexprElim()),
        loops.FP8ComputeLegalize(),
        *_when(backend.device_kind == "cpu", place_buffers(settings.stack_threshold_in_bytes)),
        loops.VerifyMemory(),
        loops.AnnotateEntryFunc(),
        blocks.ThreadSync("shared"),
        blocks.ThreadSync("shared.dyn"),
        blocks.ThreadSync("warp"),
        blocks.InferFragment(),
        blocks.LowerThreadAllreduce(),
        blocks.MergeSharedMemoryAllocations(),
        loops.SplitHostDevice(),
        loops.MakePackedAPI(),
        loops.FP8StorageLegalize(),
        loops.BF16StorageLegalize(),
    ]


def _when(condition: Any, *passes: Any) -> list[Any]:
    return list(passes) if condition else []
