"""The passes that tracer knows by name. This module needs no TVM, so readers of a record use it too."""

import re

# The name that a pass has in every version, for those that have had two.
IN_EVERY_VERSION = {"s_tir.StmtSimplify": "tirx.StmtSimplify", "UpdateParamStructInfo": "UpdateParamType"}

# They only run other passes.
WRAPPERS = ("sequential", "_pipeline")

LEGALIZES = "LegalizeOps"
GROUPS_OPERATORS = "FuseOps"  # Also the start of the names of its variants.
FUSES_KERNELS = "FuseTIRInner"  # FuseTIR does its work in this one.
NAMES_ALL_OUTPUTS_ALLOC = "CallTIRRewrite"
# From these on, a Relax function no longer shows each kernel with its inputs and its result.
LOWER_THE_GRAPH = ("RewriteDataflowReshape", NAMES_ALL_OUTPUTS_ALLOC)
# The structure of the graph is recorded before the passes whose names begin so.
RESTRUCTURE_THE_GRAPH = (GROUPS_OPERATORS, FUSES_KERNELS, *LOWER_THE_GRAPH)

APPLIES_TUNING = "MetaScheduleApplyDatabase"
CHOOSE_SCHEDULES = ("ApplyDefaultSchedule", "DefaultGPUSchedule", APPLIES_TUNING)

REMOVES_BLOCKS = "s_tir.LowerOpaqueBlock"  # After it, loops are plain, and buffers still have their axes.
PARTITIONS_LOOPS = "s_tir.LoopPartition"
VECTORIZES_LOOPS = "tirx.VectorizeLoop"
# They take a block's word for what it reads and writes.
RELY_ON_REGIONS = (
    "s_tir.PlanAndUpdateBufferAllocationLocation",
    "s_tir.CompactBufferAllocation",
    "ApplyDefaultSchedule",
)
UNROLLS_LOOPS = "tirx.UnrollLoop"
SPLITS_HOST_AND_DEVICE = "tirx.SplitHostDevice"
ADDS_BARRIERS = "s_tir.ThreadSync", "tl.ThreadSync"  # TVM's, and tilelang's.
PIPELINES_WITH_BARRIERS = "s_tir.LowerOpaqueBlock", "tl.LowerOpaqueBlock"  # A pipeline with one of these has that too.
# The ends of names that TVM and tilelang each give their own prefix.
FLATTENS_BUFFERS, LOWERS_TILES, PACKS_ARGUMENTS = "FlattenBuffer", "LowerTileOp", "MakePackedAPI"
SELECTS_FUNCTIONS = "tirx.Filter"  # Once for those of the host, and once for those of the device.

# TVM's own pipelines have no stages. In them, these passes end one.
STAGE_ENDED_BY = {
    LEGALIZES: "legalize",
    "FuseTIR": "fusion",
    "ApplyDefaultSchedule": "schedule",
    "tirx.BindTarget": "kernels",
    "tirx.BF16StorageLegalize": "lowered",
}

# They are meant to compute more coarsely than their types do: as with this epsilon.
MIXES_PRECISION = "ToMixedPrecision"
COARSE_EPSILON = {MIXES_PRECISION: 2.0**-10, "RoundToTF32": 2.0**-10, "FastMathTransform": 2.0**-17}
# They change a function's parameters, in a way that blame can undo.
BINDS_PARAMETERS, LIFTS_WEIGHTS = "BindParams", "PartitionTransformParams"  # The latter is in LiftTransformParams.
CHANGE_PARAMETERS = (
    *(BINDS_PARAMETERS, LIFTS_WEIGHTS, "BindSymbolicVars", "BundleModelParams"),
    *("UpdateParamType", "UpdateParamStructInfo"),
)
# They are meant to change what a function computes.
REDEFINE = ("SplitLayoutRewritePreproc", "KeepIntermediates")
SETS_TRAINING_MODE = {"DecomposeOps": False, "MutateOpsForTraining": True}  # Of batch_norm.
TRANSFORMS_LAYOUT = "transform_layout"  # A schedule step.

LOWERING_PREFIXES = ("tirx.", "s_tir.")
# Leaving one of these out is no workaround, and it tells nothing that a fault needs them.
RUN_BY_EVERY_COMPILE = frozenset(
    "DispatchSampling DispatchSortScan LegalizeOps AnnotateTIROpPattern RewriteDataflowReshape ToNonDataflow "
    "RemovePurityChecking CallTIRRewrite StaticPlanBlockMemory LowerAllocTensor KillAfterLastUse LowerRuntimeBuiltin "
    "ComputePrimValue VMShapeLower AttachGlobalSymbol DecomposeOps BindParams".split()
)

# What the pipeline's `pass_limit` may skip, besides a user's own passes: a program compiles without them.
OPTIONAL_IN_PIPELINE = frozenset(
    "ToMixedPrecision RoundToTF32 FoldConstant FuseOps RewriteDataflowReshape InlineBuffers ScheduleMatmul "
    "ScheduleLoops StaticPlanBlockMemory KillAfterLastUse s_tir.StmtSimplify tirx.NarrowDataType "
    "s_tir.LoopPartition tirx.StorageRewrite s_tir.HoistIfThenElse tirx.UnrollLoop s_tir.RenormalizeSplitPattern "
    "tirx.StmtSimplify tirx.RemoveNoOp tirx.CommonSubexprElim PlaceBuffers".split()
)

SHAPE_FUNCTION = re.compile(r"shape_func\d*")  # What `VMShapeLower` adds to compute symbolic sizes.

# tilelang's passes.
SPLITS_OFF_KERNELS = "tl.SplitHostDevice"
GUARDS_ACCESSES = "tl.LegalizeSafeMemoryAccess"
WRAPS_NEGATIVE_INDICES = "tl.LegalizeNegativeIndex"
CHECKS_TILES = re.compile(r"tl\.(Verify\w+|\w+Checker)")
# tilelang ignores `disabled_pass`. These entries of `pass_configs` turn off what a pass does, or a part of it.
NO_VECTORS, _WIDE_INDICES = ("tirx.disable_vectorize", True), ("tl.config_index_bitwidth", 64)
ONE_CPU_THREAD = "tl.cpu_parallel", False
TILELANG_SWITCHES: dict[str, list[tuple[str, int]]] = {
    f"tl.{LOWERS_TILES}": [("tl.enable_async_copy", False), ("tl.disable_wgmma", True), NO_VECTORS],
    GUARDS_ACCESSES: [("tl.disable_safe_memory_legalize", True)],
    "tl.LegalizeVectorizedLoop": [NO_VECTORS],
    "tl.VectorizeLoop": [NO_VECTORS],
    "tir.StorageRewrite": [("tirx.disable_storage_rewrite", True)],
    "tl.LoopUnswitching": [("tl.disable_loop_unswitching", True)],
    "tl.FlattenBuffer": [_WIDE_INDICES],
    "tl.ConfigIndexBitwidth": [_WIDE_INDICES],
    "tl.MaterializeCPUParallelGrid": [ONE_CPU_THREAD],
    "tl.ProducerConsumerWarpSpecialized": [("tl.disable_warp_specialized", True)],
    "tl.MergeSharedMemoryAllocations": [("tl.disable_shared_memory_reuse", True)],
}
