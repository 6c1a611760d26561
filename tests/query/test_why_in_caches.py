import numpy as np
import pytest
import tvm
import tvm_ffi
from decoders import APPEND, POP, VIEW, compile_in_a_run, decode
from programs import logged, machine, prim_func
from tvm import relax
from tvm.relax.frontend import nn
from tvm_versions import needs_tvm

from tracer.adapter.versions.ir import TensorType

ON = {"log_level": 2, "debug_log_from_routines": True}


@pytest.fixture
def decoded(record):
    compile_in_a_run(record)
    return lambda *args: record(decode, *args, **ON)


def read_from_cache(run, row):
    """What layer 1 read for the second element of a row of the last output."""
    (added,) = run.why(buffer="output.0", index=(row, 1)).steps
    return added.operands[1].steps[0].operands[0]


def test_why_follows_a_nan_through_a_cache_to_its_step_layer_and_kernel(project, decoded):
    cause = read_from_cache(decoded([4, -1, 9]), 1)
    (made,) = cause.steps
    assert (cause.step.number, cause.through.row, made.step.number, made.store.kernel) == (3, 1, 2, "tir_sqrt")
    assert ([node.module for node in made.nodes], made.operands[0].value) == (["layers.1"], -1)
    shown = project.tracer("why", "--buffer=output.0", "--index=1,1").stdout
    assert "through row 1 of cache 2; in step 2 of decode, layers.1" in shown
    assert "y[0, 1] of step 2 of decode" in shown.splitlines()[4]
    assert project.json("why", "--buffer=output.0", "--index=1,1")["steps"][0]["step"]["number"] == 3


def test_equal_rows_are_told_apart_and_a_popped_row_is_forgotten(decoded):
    def pop(number, caches):
        if number == 2:
            tvm.get_global_func(POP)(caches, 1)
            return -1
        return None

    run = decoded([4, 4, 4, 4], pop)
    assert [read_from_cache(run, row).steps[0].step.number for row in range(3)] == [1, 3, 4]


def test_why_does_not_follow_what_python_wrote_to_a_cache(decoded):
    def change(number, caches):
        if number == 2:
            tvm.get_global_func(VIEW)(caches[1]).copyfrom(np.float32([[7, 2], [1, 2]]))
            for cache in caches:
                tvm.get_global_func(APPEND)(cache, tvm.runtime.tensor(np.float32([[1, 2]])))
            return 1
        return None

    run = decoded([4, 4, 4], change)
    causes = [read_from_cache(run, row) for row in range(4)]
    assert [each.origin for each in causes] == ["cache", None, "cache", None]
    assert causes[0].source == "row 0 of cache 2 was last written by something that is not recorded"
    assert causes[2].source.endswith("attention_kv_cache_append, called from Python")


@needs_tvm(26, "a number in Relax is spelled otherwise")
def test_why_says_that_it_cannot_see_inside_another_kind_of_cache(record):
    class Reader(nn.Module):
        def read(self, state):
            get = relax.op.call_dps_packed(
                "vm.builtin.rnn_state_get",
                [state._expr, relax.prim_value(0), relax.prim_value(0)],
                TensorType((1, 2), "float32"),
            )
            return nn.wrap_nested(get, "got") * 2.0

    def read():
        module, _ = Reader().export_tvm({"read": {"state": nn.spec.Object(nn.Object)}})
        get = tvm_ffi.convert(lambda storage, slots, history, result: result.copyfrom(np.float32([[3, 4]])))
        zeros, function = tvm.runtime.tensor(np.zeros(2, "float32")), tvm.get_global_func
        state = function("vm.builtin.rnn_state_create")(1, 1, 1, [get], [get], [zeros])
        function("vm.builtin.kv_state_add_sequence")(state, 0)
        function("vm.builtin.kv_state_begin_forward")(state, tvm_ffi.Shape([0]), tvm_ffi.Shape([1]))
        machine(module)["read"](state)

    run = record(read, **ON)
    cause = run.why(buffer="output", index=(0, 1)).steps[0].operands[0]
    assert (cause.value, cause.origin) == (4, "cache") and cause.source.startswith("rnn_state_get computed it")
    assert not [each.text for each in run.entries() if each.kind == "note" and "gap" in each.fields]


def test_the_path_of_a_nan_comes_first_however_long_it_is(project):
    kernel = prim_func("""
        def main(A: T.Buffer((13,), "float32"), B: T.Buffer((13,), "float32"), C: T.Buffer((13,), "float32")):
            C[0] = T.sqrt(A[0])
            for i in range(1, 13):
                B[i] = A[i] * T.float32(2)
                C[i] = B[i] + C[i - 1]
    """)
    run, _ = logged(kernel, np.arange(-1, 12, dtype="float32"), *np.zeros((2, 13), "float32"))
    lines = project.tracer("why", "--buffer=C", "--index=12").stdout.splitlines()
    assert lines[1].startswith("the NaN begins in main")
    assert [line[3:].partition("{")[0] for line in lines[2:15]] == [f"C[{at}]" for at in range(12, -1, -1)]
    assert "A[0] = -1.00  an input" in lines[15] and lines[-1].endswith("12 other operands")
    assert len(run.why(buffer="C", index=[12], depth=3).nonfinite_path()) == 4


def test_a_reduction_that_starts_at_minus_inf_shows_the_store_of_the_nan():
    kernel = prim_func("""
        def main(A: T.Buffer((3,), "float32"), C: T.Buffer((1,), "float32")):
            C[0] = A[0]
            for i in range(1, 3):
                C[0] = C[0] + A[i]
    """)
    for last, shown in [(np.nan, [2]), (np.inf, [0, 2])]:
        run, _ = logged(kernel, np.float32([-np.inf, 1, last]), np.zeros(1, "float32"))
        assert [step.store.number for step in run.why(buffer="C", index=[0]).steps] == shown
