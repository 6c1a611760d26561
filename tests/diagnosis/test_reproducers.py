import os
import re
import runpy
import signal
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from tvm_versions import needs_tvm

from tracer.diagnosis.reproduce.literals import literal
from tracer.diagnosis.reproduce.paths import PathRemover

SWAP = """
@tirx.transform.prim_func_pass(opt_level=0, name="Swap")
def swap(function, *_):
    return rewritten(function, tirx.Sub, lambda node: node.b - node.a if "float" in str(node.ty) else node)
"""
LAST_OF_ALL = """
lowering, finishing, for_devices = tirx.get_tir_pipeline("default")
last = lambda: tvm.transform.Sequential([finishing(), swap])
tirx.register_tir_pipeline("own", lambda: (lowering, last, for_devices))
"""
KERNEL = """
@T.prim_func(s_tir=True)
def main(A: T.Buffer((40, 50), "float32"), B: T.Buffer((40, 50), "float32")):
    for i, j in T.grid(40, 50):
        B[i, j] = A[i, j] - T.float32(3)
"""


def lone_script(verdict):
    """Its text, which is all that the reproducer needs."""
    script = Path(verdict["reproducer"])
    assert sorted(os.listdir(script.parent)) == ["README.md", "reproduce.py"]
    text = script.read_text()
    assert "tvm_ffi_" not in text, "it is packed-call IR"
    return text


def run(project, text):
    runpy.run_path(str(project.write("pasted.py", text)), run_name="__main__")


def test_a_late_pass_on_large_inputs_gives_one_script_that_passes_once_it_is_mended(blame, project):
    verdict = blame(KERNEL, SWAP, LAST_OF_ALL, "call_kernel(main, normal(40, 50), normal(40, 50), tir_pipeline='own')")
    text = lone_script(verdict)
    assert "B[i, j] = A[i, j] - T.float32(3" in text
    assert len(text.splitlines()) < 50
    with pytest.raises(AssertionError, match="Mismatched elements"):
        run(project, text)
    run(project, text.replace("node.b - node.a", "node.a - node.b"))


@needs_tvm(27, "its pass cannot map over a constant")
def test_the_constants_of_a_graph_are_in_the_script(blame, project):
    verdict = blame("""
    @relax.transform.function_pass(opt_level=0, name="Swap")
    def swap(function, *_):
        change = lambda call: R.subtract(*list(call.args)[::-1]) if call.op.name == "relax.add" else call
        return tvm_ffi.structural_map(function, [(tvm.ir.Call, change)])
    x = normal(30, 30, dtype="float16")
    call(relax.transform.Normalize()(swap(graph(lambda emit, x: x + R.const(normal(30, 30, dtype="float16")), x))), x)
    """)  # fmt: skip
    text = lone_script(verdict)
    assert "R.const(constant_0" in text
    run(project, text.replace("R.subtract(", "R.add("))


def test_a_fault_that_needs_its_real_inputs_keeps_them_in_a_file_with_no_path(blame, project):
    verdict = blame(KERNEL, f"""
    LOG, ZERO = {str(project.folder / "passes.log")!r}, main.body
    @tirx.transform.prim_func_pass(opt_level=0, name="Clamp")
    def clamp(function, *_):
        print(LOG, ZERO is None)
        return rewritten(function, tirx.Sub, lambda node: tirx.Select(node.a == 0.25, node.b, node))
    a = normal(40, 50)
    a[7, 9] = 0.25
    call_kernel(clamp(tvm.IRModule({{"main": main}})), a, normal(40, 50))
    """)  # fmt: skip
    script = Path(verdict["reproducer"])
    assert "B.numpy()[7, 8:16]" in script.read_text()
    assert script.with_name("arrays.npz").exists()
    assert not [each for each in script.parent.iterdir() if os.fsencode(project.folder.parent) in each.read_bytes()]


def test_an_exception_in_code_generation_starts_from_the_kernel_as_written(blame):
    verdict = blame("""
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((4,), "float32")):
        for i in range(4):
            A[i] = T.call_llvm_pure_intrin("float32", "llvm.fma", A[i])
    tvm.compile(main, "llvm")
    """)
    assert verdict["stage"] == "codegen"
    assert "tvm.compile(Module, target)" in lone_script(verdict)


def status_of(project, text):
    return project.python(project.write("pasted.py", text)).returncode


@pytest.mark.parametrize(
    ("allocation", "value", "remark", "message"),
    [
        ("sblock_alloc_buffer", "A[i + 1]", "reads A[4]", "Out of bounds"),
        ("sblock_alloc_buffer", "spare[i]", "reads spare[0]", "never written"),
        ("alloc_buffer", "spare[i]", "reads spare[0]", "never written"),
    ],
    ids=["past the end", "never written, in a block", "never written"],
)
def test_a_fault_of_the_program(blame, project, allocation, value, remark, message):
    verdict = blame(f"""
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((4,), "int32"), B: T.Buffer((4,), "int32")):
        spare = T.{allocation}((4,), "int32")
        for i in range(4):
            B[i] = {value}
    call_kernel(main, np.int32([0, 1, 5, 2]), np.zeros(4, "int32"))
    """)  # fmt: skip
    text = lone_script(verdict)
    assert verdict["stage"] == "runtime"
    assert f"# Undefined: main {remark}" in text
    with pytest.raises(Exception, match=message):
        run(project, text)
    run(project, text.replace(f"= {value}", "= A[i]"))


def test_an_index_out_of_range_in_a_graph_is_cut_to_its_binding_and_aborts(blame, project):
    verdict = blame("""
    x, at = normal(4), np.int64([1, 4])
    call(graph(lambda emit, x, at: R.exp(R.take(R.tanh(x), at, axis=0)), x, at), x, at)
    """)
    text = lone_script(verdict)
    assert re.findall(r"= R\.(\w+)\(", text) == ["take"]
    assert status_of(project, text) == -signal.SIGABRT
    assert status_of(project, text.replace("[1, 4]", "[1, 3]")) == 0


def test_a_kernel_that_adds_to_its_new_output(blame, project):
    verdict = blame("""
    @I.ir_module
    class Module:
        @T.prim_func(private=True, s_tir=True)
        def accumulate(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
            for i in range(4):
                B[i] = B[i] + A[i]

        @R.function
        def main(x: R.Tensor((4,), "float32")):
            return R.exp(R.call_tir(Module.accumulate, (x,), R.Tensor((4,), "float32")))
    call(Module, normal(4))
    """)
    text = lone_script(verdict)
    assert "R.exp" not in text
    with pytest.raises(AssertionError, match="never written"):
        run(project, text)
    run(project, text.replace("B[i] + A[i]", "A[i]"))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", ml_dtypes.bfloat16, "int8", "uint64", "bool"])
def test_literals_are_exact(dtype):
    bits = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, 60 * np.dtype(dtype).itemsize, "uint8")
    values = bits.view(dtype)
    with np.errstate(invalid="ignore"):
        values[values != values] = -np.inf if "float" in values.dtype.name else 0
    for array in [values.reshape(4, 15), values[:2], values[0].reshape(()), values[:0], np.full(500, values[1])]:
        back = eval(literal(np.asarray(array)))
        assert (back.dtype, back.shape, back.tobytes()) == (array.dtype, array.shape, array.tobytes())


def test_paths_go_and_what_only_looks_like_one_stays(tmp_path):
    text = f"at {tmp_path}/model.py:3, in ~/work/a.py, the node /encoder/Add is ~x / y, see https://tvm.org/usr/a"
    assert PathRemover().text(text) == (
        "at model.py:3, in a.py, the node /encoder/Add is ~x / y, see https://tvm.org/usr/a"
    )


def test_a_pass_that_is_given_variables_and_tensors_can_be_made_again(blame):
    verdict = blame("""
    x, weight = normal(4), normal(4)
    module = graph(lambda emit, x, weight: x - weight, x, weight)
    call(relax.transform.BindParams("main", {module["main"].params[1]: tvm.runtime.tensor(weight)})(module), x)
    """)
    assert verdict["outcome"] == "nothing_wrong"


def test_an_exception_is_cut_to_the_graph_that_is_called(blame):
    verdict = blame("""
    @I.ir_module
    class Module:
        @R.function
        def inner(x: R.Tensor((4,), "float16")):
            return R.clip(x, 0, 7e4)

        @R.function
        def caller(x: R.Tensor((4,), "float16")):
            return Module.inner(x)
    tvm.compile(Module, "llvm")
    """)
    assert verdict["function"] == "inner"
    assert "caller" not in lone_script(verdict)


def test_tensor_expressions_need_no_module_beside_them(blame, project):
    text = lone_script(blame("""
    a = te.placeholder((4,), "int32", "A")
    te.create_prim_func([a, te.compute((4,), lambda i: a[i] + 1500000000 + 1200000000, "B")])
    """))  # fmt: skip
    assert "ir_module" not in text
    with pytest.raises(ValueError, match=r"exceeds (range|maximum)"):
        run(project, text)
    run(project, text.replace("1200000000", "12"))


def test_a_fault_in_tensor_expressions_is_shown_in_them(blame, project):
    text = lone_script(blame("""
    a, k = te.placeholder((4,), "float32", "A"), te.reduce_axis((0, 40), "k")
    square = te.compute((4,), lambda i: a[i] * a[i], "square")
    call_kernel(te.create_prim_func([a, te.compute((1,), lambda i: te.sum(square[k], k))]), normal(4), normal(1))
    """))  # fmt: skip
    with pytest.raises(Exception, match="Out of bounds"):
        run(project, text)
    run(project, text.replace("reduce_axis((0, 40)", "reduce_axis((0, 4)"))
