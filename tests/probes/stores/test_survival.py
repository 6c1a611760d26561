import os
import signal
import subprocess

import pytest
from harness import TRACER, need, paths, texts, wait_until
from tvm_versions import needs_tvm

ON = ["--log-level=2", "--debug-log-from-routines"]


def program(body, target="llvm", before=""):
    return f"""
        import numpy as np, tvm
        from tvm.script import tirx as T

        @T.prim_func(s_tir=True)
        def main(A: T.Buffer((1000,), "int32"), B: T.Buffer((2,), "int32")):
            for i in range(1000):
                {body}

        kernel = tvm.compile(main, target={target!r})
        a = tvm.runtime.tensor(np.zeros(1000, "int32"))
        {before}
        kernel(a, tvm.runtime.tensor(np.array([600, 2**30], "int32")))
        print("sum", a.numpy().sum())
    """


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("A[i] = i + 0 * T.truncdiv(7, B[0] - i) + T.truncdiv(B[1], B[0] - i) // 2000000000", 136),
        ("A[T.if_then_else(i < B[0], i, B[1])] = i", 139),
        ("if i == B[0]:\n                    T.call_extern('int32', 'abort')\n                A[i] = i", 134),
    ],
    ids=["division", "wild store", "abort"],
)
def test_the_stores_before_a_crash_are_in_the_run(project, body, status):
    run = project.run(program(body), *ON, status=status)
    assert (run.status, run.stores().new.tolist()) == ("crashed", list(range(600)))


def test_out_of_bounds_is_logged_before_it_kills_the_program(project):
    run = project.run(
        program("A[T.if_then_else(i == B[0], B[1], i)] = i"), *ON, "--routine-log-when=out_of_bounds", status=139
    )
    assert [(store.buffer, store.index, store.fault) for store in run.stores()] == [("A", (2**30,), "write")]


def test_the_stores_of_a_hung_kernel_survive_a_kill_of_everything(project):
    spin = "A[i] = i\n                while A[i] == B[0]:\n                    A[0] = A[0] + 1"
    project.write("program.py", program(spin))
    launcher = project.start(
        *TRACER, "run", *ON, "--routine-max-stores=700", "program.py", start_new_session=True, stderr=subprocess.DEVNULL
    )
    wait_until(lambda: list(project.folder.glob("log_files/*-spool/*/*.tray")) and len(project.last().stores()))
    os.killpg(launcher.pid, signal.SIGKILL)
    launcher.wait()
    wait_until(lambda: project.last().status == "killed")
    assert project.last().stores().new.tolist() == [*range(601), *range(1, 100)]
    assert "past routine_max_stores" in " ".join(texts(project.last(), "note"))


@pytest.mark.parametrize(
    "target", ["llvm", pytest.param("c", marks=needs_tvm(26, "its C for printf does not compile"))]
)
def test_a_kernels_own_printf_is_recorded_once_and_in_order_under_its_call(project, target):
    if target == "c":
        need("g++")
    text = '"line %d\\n"' if target == "llvm" else 'T.reinterpret("handle", "line %d\\\\n")'
    source = program(f"A[i] = i\n                T.call_extern('int32', 'printf', {text}, i)", target)
    project.write("program.py", source)
    lines = [f"line {i}" for i in range(1000)]
    assert project.tracer("run", *ON, "program.py").stdout.splitlines() == [*lines, "sum 499500"]
    assert paths(project.last(), "output")[:-1] == [f"main/{line}" for line in lines]
    assert (len(project.last().stores()), texts(project.last(), "note")) == (1000, [])


def test_a_full_disk_ends_the_logging_and_not_the_program(project):
    busy = "for k in range(2000):\n                    A[i] = A[i] * 1103515245 + k * i"
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4 << 20, 4 << 20))"
    project.write("program.py", program(busy, before=limit))
    done = project.tracer("run", *ON, "program.py")
    assert (done.stdout, done.stderr.count("not affected")) == (project.python("program.py").stdout, 1)
    assert 0 < len(project.last().stores()) < 2_000_000
    assert "incomplete" in project.tracer("stores", "--index=0").stderr


def test_a_library_that_another_process_exported(project):
    need("g++")
    project.write(
        "export.py",
        """
        import tvm
        from tvm import relax
        builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType((2,), "float32"))
        with builder.function("main", [x]):
            builder.emit_func_output(builder.emit(relax.op.negative(x), "flipped"))
        tvm.compile(builder.get(), target="llvm").export_library("graph.so")
        """,
    )
    use = """
        import numpy as np, tvm
        machine = tvm.relax.VirtualMachine(tvm.runtime.load_module("./graph.so"), tvm.cpu())
        print(machine["main"](tvm.runtime.tensor(np.array([1, 2], "float32"))).numpy())
    """
    project.python("export.py")
    assert "neither compiled from TIR nor exported" in texts(project.run(use, *ON), "note")[0]
    project.tracer("run", "export.py")
    run = project.run(use, *ON)
    assert (run.stores().new.tolist(), run.tensors()[2].label) == ([-1, -2], "flipped")
    assert project.python("program.py").stdout == "[-1. -2.]\n"
