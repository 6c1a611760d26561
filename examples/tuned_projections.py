"""An ordinary TVM script: two projections of one input, with a tuning record for their kernel.

With --combine it runs one more of TVM's passes, which is meant to make it quicker and does not.
"""

import sys

import numpy as np
import tvm
from tvm import relax
from tvm.s_tir import meta_schedule
from tvm.script import ir as I
from tvm.script import relax as R


@I.ir_module
class Projections:
    @R.function
    def main(
        x: R.Tensor((64, 256), "float32"), wq: R.Tensor((256, 256), "float32"), wk: R.Tensor((256, 256), "float32")
    ):
        with R.dataflow():
            query = R.matmul(x, wq)
            key = R.matmul(x, wk)
            scores = R.multiply(query, key)
            R.output(scores)
        return scores


def tuning_database(target):
    """One record, as a tuning of the projection's kernel would leave it."""
    kernel = relax.transform.LegalizeOps()(Projections)["matmul"]
    workload = tvm.get_global_func("tvm.s_tir.meta_schedule.normalize_mod")(kernel)
    schedule = tvm.s_tir.Schedule(workload)
    block = schedule.get_sblock("matmul")
    _, column, reduction = schedule.get_loops(block)
    columns, lanes = schedule.split(column, [None, 16])
    schedule.reorder(reduction, columns, lanes)
    schedule.vectorize(lanes)
    schedule.decompose_reduction(block, reduction)
    database = meta_schedule.database.MemoryDatabase()
    record = meta_schedule.database.TuningRecord(schedule.trace, database.commit_workload(workload), [5e-4], target)
    database.commit_tuning_record(record)
    return database


target = tvm.target.Target("llvm")
with target, tuning_database(target):
    module = relax.transform.CombineParallelMatmul()(Projections) if "--combine" in sys.argv else Projections
    module = relax.transform.MetaScheduleApplyDatabase()(relax.transform.LegalizeOps()(module))
machine = relax.VirtualMachine(tvm.compile(module, target), tvm.cpu())

inputs = [tvm.runtime.tensor(np.full(shape, 0.5, "float32")) for shape in [(64, 256), (256, 256), (256, 256)]]
for _ in range(10):
    scores = machine["main"](*inputs)
print("first score:", scores.numpy()[0, 0])
