import pytest

PROGRAMS = {
    "a float16 sigmoid that underflows": """
    x = np.float16([-12, -14, -11.5])
    assert not call(graph(lambda emit, x: R.sigmoid(x), x), x).numpy().any()
    """,
    "an unwritten element that is never used": """
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((3,), "float32"), B: T.Buffer((3,), "float32")):
        C, D = T.alloc_buffer((4,), "float32"), T.alloc_buffer((4,), "float32")
        for i in range(3):
            C[i] = A[i]
        for i in range(4):
            D[i] = C[i] * C[i]
        for i in range(3):
            B[i] = D[i]
    call_kernel(main, normal(3), normal(3))
    """,
    "a hash that wraps around in uint32": """
    a = te.placeholder((4,), "uint32")
    hashed = te.compute((4,), lambda i: a[i] * tirx.const(2654435761, "uint32"))
    call_kernel(te.create_prim_func([a, hashed]), np.uint32([1, 2, 3, 4]), np.zeros(4, "uint32"))
    """,
    "batch_norm in the mode that a pass decides": """
    inputs = normal(4, 3), normal(3), normal(3), normal(3), np.ones(3, "float32")
    model = graph(lambda emit, *inputs: emit(R.nn.batch_norm(*inputs, axis=1))[0], *inputs)
    call(relax.transform.DecomposeOpsForInference()(model), *inputs)
    """,
    "a slice of a tensor that is written in part": """
    @I.ir_module
    class Model:
        @T.prim_func(s_tir=True)
        def head(A: T.Buffer((8,), "float32"), B: T.Buffer((8,), "float32")):
            for i in range(5):
                B[i] = A[i]
        @R.function
        def main(x: R.Tensor((8,), "float32")):
            return R.strided_slice(R.exp(R.call_tir(Model.head, (x,), x.ty)), [0], [0], [5])
    call(Model, normal(8))
    """,
    "a graph of public kernels that no pass changes": """
    @I.ir_module
    class Model:
        @T.prim_func(s_tir=True)
        def copy(A: T.Buffer((8,), "float32"), B: T.Buffer((8,), "float32")):
            for i in range(8):
                B[i] = A[i]
        @R.function
        def main(x: R.Tensor((8,), "float32")):
            return R.call_tir(Model.copy, (x,), x.ty)
    call(Model, normal(8))
    """,
    "an empty constant that TVM cannot read back": """
    x = normal(3, 2)
    call(graph(lambda emit, x: R.concat([x, R.const(normal(3, 0))], 1), x), x)
    """,
    "mixed precision in a sum that is nearly 0": """
    x, w = 8 * normal(3, 16), normal(16, 8)
    w -= w.mean(1, keepdims=True)
    call(relax.transform.ToMixedPrecision()(graph(lambda emit, x, w: R.sum(R.matmul(x, w), 1), x, w)), x, w)
    """,
    "a gradient": """
    x = normal(3)
    built = tvm.compile(relax.transform.Gradient("main")(graph(lambda emit, x: R.sum(x * x), x)), "llvm")
    relax.VirtualMachine(built, tvm.cpu())["main_adjoint"](tvm.runtime.tensor(x))
    """,
    "a sum that cancels": """
    x = np.concatenate([1e4 * normal(300)] * 2) * np.repeat(np.float32([1, -1]), 300)
    call(graph(lambda emit, x: R.sum(x), x), x)
    """,
    "near ties under argmax": """
    x, w = normal(40, 16), normal(16, 1) + 1e-4 * normal(16, 8)
    model = graph(lambda emit, x, w: R.argmax(R.matmul(x, w), 1), x, w)
    assert (call(relax.transform.ToMixedPrecision()(model), x, w).numpy() != (x @ w).argmax(1)).any()
    """,
    "rounding to whole numbers after bfloat16": """
    import ml_dtypes
    x, w = normal(20, 16, dtype=ml_dtypes.bfloat16), normal(16, 8, dtype=ml_dtypes.bfloat16)
    call(graph(lambda emit, x, w: R.floor(R.matmul(x, w)), x, w), x, w)
    """,
    "a relu of NaN": """
    x = np.float32([1, np.nan])
    call(graph(lambda emit, x: R.nn.relu(x), x), x)
    """,
    "fast approximations": """
    x = 3 * normal(64)
    call(relax.transform.FastMathTransform()(graph(lambda emit, x: R.tanh(x) + R.erf(x) * R.exp(x), x)), x)
    """,
    "symbolic shapes and a stateful call": """
    @I.ir_module
    class Model:
        @R.function
        def main(x: R.Tensor(("n", 4), "float32")):
            shares = R.nn.softmax(x)
            return R.reshape(shares, (-1,))
    machine = relax.VirtualMachine(tvm.compile(Model, "llvm"), tvm.cpu())
    machine.set_input("main", tvm.runtime.tensor(normal(3, 4)))
    machine.invoke_stateful("main")
    """,
    "a model that is folded away": """
    call(relax.get_pipeline("zero")(graph(lambda emit: R.exp(R.const(normal(3))))))
    """,
    "a parameter with a new layout": """
    a = te.placeholder((4, 4), "float32", "A")
    schedule = s_tir.Schedule(te.create_prim_func([a, te.compute((4, 4), lambda i, j: a[i, j] + 1, "B")]))
    schedule.transform_layout("B", ("read", 0), lambda i, j: (j, i))
    call_kernel(schedule.mod, normal(4, 4), normal(4, 4))
    """,
    "the script's own edit": """
    x = normal(3)
    model = relax.transform.LegalizeOps()(graph(lambda emit, x: R.exp(x) + x, x))
    model["add"] = relax.transform.LegalizeOps()(graph(lambda emit, x: x * x, x))["multiply"]
    call(model, x)
    """,
    "an exception that the script catches": """
    x = normal(3, dtype="float16")
    try:
        call(graph(lambda emit, x: R.clip(x, 0, 1e6), x), x)
    except ValueError:
        call(graph(lambda emit, x: R.clip(x, 0, 1), x), x)
    """,
}


PROGRAMS["a square weight that is transposed ahead of time"] = """
    x, w = normal(2, 4), normal(4, 4)
    model = graph(lambda emit, x, w: R.matmul(x, R.permute_dims(w)), x, w)
    model["main"] = model["main"].with_attr("num_input", 1)
    call(relax.transform.LiftTransformParams()(model), x, w.T.copy())
"""
# What blame cannot judge in some of them.
UNJUDGED = {
    "a relu of NaN": "whether TVM lowers relax.nn.relu rightly",
    "a gradient": "the pass Gradient, which changed what main_adjoint takes",
    "a parameter with a new layout": "the schedule step transform_layout, which changed",
    "a square weight that is transposed ahead of time": "the pass PartitionTransformParams, which changed",
    "mixed precision in a sum that is nearly 0": "the result of main, since rounding alone",
    "a sum that cancels": "the result of main, since rounding alone",
    "the script's own edit": "the script's own edit of the module, which changed",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_nobody_is_blamed(blame, name):
    verdict = blame(PROGRAMS[name])
    outcome = "unknown" if name in UNJUDGED else "nothing_wrong"
    assert (verdict["outcome"], verdict["failure"], verdict["stage"]) == (outcome, None, None), verdict
    assert [each.startswith(UNJUDGED[name]) for each in verdict["not_evaluated"]] == [True] * (name in UNJUDGED), (
        verdict
    )


def test_calls_from_several_threads_and_repeats_are_all_counted(blame):
    verdict = blame("""
    from concurrent.futures import ThreadPoolExecutor
    inputs = [normal(50000) for _ in range(8)]
    built = tvm.compile(graph(lambda emit, x: -x, inputs[0]), "llvm")
    def serve(x):
        return relax.VirtualMachine(built, tvm.cpu())["main"](tvm.runtime.tensor(x))
    list(ThreadPoolExecutor(4).map(serve, inputs))
    list(map(serve, inputs))
    """)
    assert (verdict["summary"], verdict["not_evaluated"]) == ("nothing is wrong in 16 calls", [])


def test_an_intended_change_of_precision_is_drift(blame):
    verdict = blame("""
    x, w = normal(4, 64), normal(64, 4)
    call(relax.transform.ToMixedPrecision()(graph(lambda emit, x, w: R.matmul(x, w), x, w)), x, w)
    """)
    assert verdict["outcome"] == "nothing_wrong"
    assert verdict["drift"][0]["step"] == "ToMixedPrecision"
    assert 1e-4 < verdict["drift"][0]["error"] < 1e-1


@pytest.mark.parametrize("first", ["(lambda module: module)", "relax.transform.FastMathTransform()"])
def test_a_small_fault_is_not_taken_for_drift(blame, first):
    verdict = blame(f"""
    @tirx.transform.prim_func_pass(opt_level=0, name="Nudge")
    def nudge(function, *_):
        return rewritten(function, tirx.Mul, lambda node: node * T.float32(1.0001))
    x, w = normal(4, 64), normal(64, 4)
    call(nudge(relax.transform.LegalizeOps()({first}(graph(lambda emit, x, w: R.matmul(x, w), x, w)))), x, w)
    """)
    assert verdict["pass"] == "Nudge"


@pytest.mark.parametrize(
    ("program", "error"),
    [
        ("", None),
        ("raise KeyError('size')", "KeyError: 'size'"),
        ("call(graph(lambda emit, x: -x, x := normal(2)), x); exit(4)", "exit status 4"),
    ],
)
def test_it_cannot_tell_without_a_call_or_when_the_script_objects(blame, program, error):
    verdict = blame(program)
    assert (verdict["outcome"], verdict["stage"], verdict["error"]) == ("unknown", None, error)
