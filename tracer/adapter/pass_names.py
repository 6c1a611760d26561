"""The passes that tracer knows by name. This module needs no TVM, so readers of a record use it too."""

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
# The ends of names that TVM and tilelang each give their own prefix.
FLATTENS_BUFFERS, LOWERS_TILES, PACKS_ARGUMENTS = "FlattenBuffer", "LowerTileOp", "MakePackedAPI"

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
