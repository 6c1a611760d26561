"""Each setting is tried on a build of the pipeline's and on a program's own."""

import re

import numpy as np
import pytest
import tvm
from harness import refusal, texts
from programs import WEIGHTS, X, call_graph, call_kernel, layer, module_pass, scale_function
from tvm import relax
from tvm_versions import CAN_SAVE_IR

import tracer
from tracer import pipeline
from tracer.adapter.versions.ir import TensorType


def by_pipeline():
    return pipeline.compile(layer(), use_vectorized_exec=False)(X)


def by_hand():
    return call_graph(layer())


@pytest.fixture(params=[by_pipeline, by_hand])
def traced(request, capfd):
    def run_with(**settings):
        with tracer.record(**settings) as run:
            np.testing.assert_array_equal(request.param(), np.maximum(X @ WEIGHTS, 0))
        printed = capfd.readouterr()
        assert printed.out == "" and texts(run, "output") == [] and texts(run, "note") == []
        return printed.err.replace("tracer: ", "")

    return run_with


def headings(text):
    return re.findall(r"^(?:IR|code) after (.*):$", text, re.MULTILINE)


def test_nothing_is_said_by_default(traced):
    assert traced() == ""


def test_explain(traced):
    text = traced(explain="Parsing,unrollloop,codegen,FlattenBufer", log_level=0)
    assert headings(text) == ["parsing", "tirx.UnrollLoop", "codegen"]
    assert "R.matmul" in text and "ModuleID" in text
    assert text.endswith("no stage or pass named FlattenBufer has run. Did you mean tirx.FlattenBuffer?\n")
    assert {"parsing", "legalize", "kernels", "lowered", "codegen"} <= set(headings(traced(explain="all")))


def test_phases_and_device(traced):
    phases = re.findall(r"^(\w+) +[\d.]+ [mµ]?s$", traced(show_compilation_phases=True), re.MULTILINE)
    assert [each for each in phases if each not in ("fusion", "schedule")] == [
        "parsing",
        "legalize",
        "kernels",
        "lowered",
        "codegen",
    ]
    assert re.fullmatch(
        r'target \{"kind":"llvm".*\n +device cpu:0 \(\S+, \d+ cores?\)\n', traced(show_device_info=True)
    )


def test_calls_and_launches(traced):
    assert re.sub(" after .*", "", traced(trace_calls=True)).splitlines() == [
        "enter main",
        "  enter matmul",
        "  exit matmul",
        "  enter relu",
        "  exit relu",
        "exit main",
    ]
    launch = "  launch relu(float32[2, 8], float32[2, 8]) on cpu:0\n"
    assert traced(trace_enqueues=True).endswith(launch)
    assert traced(trace_enqueues=True, syncdebug=True).endswith(launch + "  cpu:0 has finished relu without an error\n")


def test_copies_and_states(traced):
    copies = [line.partition(" from ")[2] for line in traced(trace_copies=True).splitlines()][-2:]
    assert copies == ["the host to cpu:0 (float32[2, 4], 32 bytes)", "cpu:0 to the host (float32[2, 8], 64 bytes)"]
    assert re.search(r"32 bytes\): (it is not there yet|line \d+ of .*programs.py asks for it)", traced(show_why=True))
    assert "is now on cpu:0 only: relu wrote it" in traced(show_state=True)


def test_a_programs_own_shared_tensor(capfd):
    padded = np.zeros(68, "int8")
    with tracer.record(trace_skipped_copies=True):
        tvm.runtime.from_dlpack(padded[-padded.ctypes.data % 64 :][:4])
    assert capfd.readouterr().err == "tracer: skip copying a tensor to cpu:0 (int8[4], 4 bytes)\n"


def test_statistics(traced):
    text = traced(enable_statistics=True)
    assert re.search(r"^pass +time +count +mean +place$", text, re.MULTILINE)
    assert re.search(r"^matmul +\S+ \S+ +1 +\S+ \S+ +\S+\.py:\d+$", text, re.MULTILINE)


def test_the_checks_pass_a_sound_build(traced):
    said = traced(verify_each_pass=True, check_serialization=True)
    assert said == "" or (not CAN_SAVE_IR and said.startswith("check_serialization is skipped"))


def test_a_kernel_called_straight_from_python_is_traced(capfd):
    with tracer.record(trace_calls=True):
        call_kernel(scale_function(), *(np.ones(shape, "float32") for shape in [(4, 4), 4, (4, 4)]))
    assert capfd.readouterr().err.startswith("tracer: enter main\ntracer: exit main after")


def returning_a_stranger(module):
    main = module["main"]
    result = TensorType((2, 8), "float32")
    module["main"] = relax.Function(
        main.params, relax.SeqExpr([], relax.Var("stranger", result)), result, attrs=main.attrs
    )
    return module


def holding_a_function(module):
    return module.with_attr("callback", tvm.runtime.convert(print))


@pytest.mark.parametrize(
    ("check", "damage", "words"),
    [
        ("verify_each_pass", returning_a_stranger, "Culprit leaves the IR ill-formed: "),
        pytest.param(
            "check_serialization",
            holding_a_function,
            "Culprit leaves IR that does not survive saving and loading: ",
            marks=pytest.mark.skipif(not CAN_SAVE_IR, reason="TVM crashes when it saves IR"),
        ),
    ],
)
def test_the_checks_name_the_first_pass_that_fails(check, damage, words):
    nested = tvm.transform.Sequential([module_pass("Before"), module_pass("Culprit", damage), module_pass("After")])
    stages = pipeline.stages()
    stages["parsing"].append(nested)
    assert refusal(pipeline.compile, layer(), stages=stages, **{check: True}).startswith(words)
    with tracer.record(**{check: True}) as run:  # A program's own passes go on, as they would unrecorded.
        module_pass("Later")(nested(layer()))
    (note,) = texts(run, "note")
    assert note.startswith(words)


def test_short_flags_with_no_run_open(project):
    project.write(
        "program.py",
        """
        from tvm import te
        from tracer import pipeline

        a = te.placeholder((4,), name="A")
        print(pipeline.compile(te.compute((4,), lambda i: a[i] * 3))([1, 2, 3, 4]))
    """,
    )
    done = project.python("program.py", env={"TRACER": "scm,SHOW_CODE,TC,D:0", "TRACER_ENABLE_STATISTICS": "1"})
    assert done.stdout == "[ 3.  6.  9. 12.]\n" and not (project.folder / "log_files").exists()
    assert headings(done.stderr.replace("tracer: ", "")) == ["parsing", "codegen"]
    assert "copy A from the host" in done.stderr and "program.py:5" in done.stderr
