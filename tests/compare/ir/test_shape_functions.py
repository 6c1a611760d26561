import tvm
from programs import module_pass
from tvm import relax, tirx

import tracer
from tracer.adapter.versions.ir import TensorType


def build(order, factor=3):
    """TVM's own order is up to chance, so a pass puts the stores in one."""
    n = tvm.te.var("n", "int64")
    x, builder = relax.Var("x", TensorType([n], "float32")), relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(relax.ShapeExpr([(n + 1) * 2, (n + 1) * factor, (n + 7) * 5, (n + 7) * 9]))

    def reorder(module):
        module = relax.transform.VMShapeLower()(module)
        function = module["shape_func"]
        stores = sorted(function.body.seq, key=lambda store: order * int(store.indices[0]))
        module["shape_func"] = function.with_body(tirx.SeqStmt(stores))
        return module

    steps = [module_pass("LowerShapes", reorder), relax.transform.AttachGlobalSymbol()]
    tvm.compile(builder.get(), "llvm", relax_pipeline=tvm.transform.Sequential(steps))


def test_the_order_of_a_shape_functions_stores_is_no_difference(record):
    forward, backward = record(build, 1), record(build, -1)
    assert forward.code() != backward.code()
    result = tracer.diff(forward, backward)
    assert result.same and "another order" in str(result)
    assert tracer.diff(forward, record(build, -1, 4)).code.function == "shape_func"
