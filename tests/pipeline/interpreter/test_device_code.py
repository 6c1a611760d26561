import itertools

import numpy as np
import pytest
import tvm
import tvm_ffi
from gpu_programs import CUDA, by_dlight, gpu_kernel, pipelined_copy, product, wmma_product
from tvm import te, topi
from tvm.s_tir import dlight

from tracer.pipeline.interpreter import Fault, Interpreter, Unsupported
from tracer.pipeline.interpreter.hazards import Checks
from tracer.pipeline.interpreter.rules import Rules

VALUES = np.arange(1, 65, dtype="float32")
LANE = np.arange(64) % 32
ALL = "T.uint32(0xFFFFFFFF)"


def run(function, a=VALUES, **options):
    """With no barriers but its own. Returns the result and the checks."""
    b, checks = np.zeros_like(a), Checks(implies_barriers=False, **options)
    Interpreter(tvm.IRModule({"main": function}), rules=Rules(checks=checks)).call("main", a.copy(), b)
    return b, checks


def found(checks):
    return sorted({(each.kind, each.subject.buffer) for each in checks.hazards.values()})


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("S[tx] = A[tx]\nSYNC\nB[tx] = S[63 - tx]", VALUES[::-1]),
        ("if tx == 0: B[T.Ramp(0, 1, 4)] = A[T.Ramp(1, 1, 4)]", [2, 3, 4, 5] + [0] * 60),
        ("S[0] = A[5]\nB[tx] = S[0]", np.full(64, 6)),
        ('S[tx] = A[tx]\nT.tvm_storage_sync("warp")\nB[tx] = S[tx // 32 * 32 + 31 - tx % 32]', VALUES + 31 - 2 * LANE),
        (f"B[tx] = T.tvm_warp_shuffle_down({ALL}, A[tx], 3, 32, 32)", VALUES + 3 * (LANE < 29)),
        (f"B[tx] = T.tvm_warp_shuffle_up({ALL}, A[tx], 2, 8, 32)", VALUES - 2 * (LANE % 8 >= 2)),
        (f"B[tx] = T.tvm_warp_shuffle({ALL}, A[tx], 17, 16, 32)", VALUES - LANE % 16 + 1),
        ('T.call_extern("float32", "atomicAdd", T.address_of(B[tx % 2]), A[tx])', [1024, 1056] + [0] * 62),
        (
            'if tx < 3:\n B[tx + 1] = T.call_extern("float32", "atomicAdd", T.address_of(B[0]), A[tx])',
            [6, 0, 1, 3] + [0] * 60,
        ),
        ("r[0] = 0\nwhile r[0] * r[0] < A[tx]:\n r[0] = r[0] + 1\nB[tx] = r[0]", np.ceil(np.sqrt(VALUES))),
        (
            "for i in range(9):\n if i == 2: continue\n if i > tx: break\n B[tx] = B[tx] + 1",
            [1, 2, 2, 3, 4, 5, 6, 7] + [8] * 56,
        ),
        ("for i in range(tx % 4):\n B[tx] = B[tx] + 1", np.arange(64) % 4),
        ("if tx >= 2: T.thread_return()\nS[tx] = A[tx]\nSYNC\nB[tx] = S[1 - tx]", [2, 1] + [0] * 62),
        ("if tx < 2: r[0] = A[tx]\nS[tx] = r[0] + 1\nif tx < 2: B[tx] = S[tx]", [2, 3] + [0] * 62),
        ("if tx < 16: B[T.Ramp(tx * 4, 1, 4)] = A[T.Ramp(60 - tx * 4, 1, 4)]", VALUES.reshape(16, 4)[::-1].ravel()),
    ],
)
def test_correct_kernels_give_their_result_and_no_hazard(body, expected):
    result, checks = run(gpu_kernel(body))
    np.testing.assert_array_equal(result, expected)
    assert found(checks) == [] and checks.not_checked == []


@pytest.mark.parametrize(
    ("body", "kind", "buffer"),
    [
        ("S[tx] = A[tx]\nB[tx] = S[63 - tx]", "race", "S"),
        ("S[tx] = A[tx]\nSYNC\nB[tx] = S[63 - tx]\nS[tx] = 0", "race", "S"),
        ("for i in range(2):\n S[tx] = A[tx]\n SYNC\n B[tx] = S[63 - tx]", "race", "S"),
        ('S[tx] = A[tx]\nT.tvm_storage_sync("warp")\nB[tx] = S[63 - tx]', "race", "S"),
        ("B[0] = A[tx]", "race", "B"),
        ("B[0] = B[0] + 1", "race", "B"),
        ('T.call_extern("float32", "atomicAdd", T.address_of(B[0]), A[tx])\nif tx == 63: B[1] = B[0]', "race", "B"),
        ('if tx == 0: B[0] = 0\nT.call_extern("float32", "atomicAdd", T.address_of(B[0]), A[tx])', "race", "B"),
        ("if tx < 32:\n SYNC", "barrier", None),
        ("for i in range(tx // 32 + 1):\n SYNC", "barrier", None),
        ("B[tx] = A[tx + 1]", "out_of_bounds", "A"),
        ("S[tx - 1] = A[tx]", "out_of_bounds", "S"),
        ("if tx < 60: S[tx] = A[tx]\nSYNC\nr[0] = S[63 - tx]\nB[tx] = r[0]", "uninitialised", "S"),
        ("if r[0] > 0: B[tx] = 1", "uninitialised", "r"),
        (
            f"if tx == 0: r[0] = 1\nS[tx] = T.tvm_warp_shuffle_down({ALL}, r[0], 1, 32, 32)\nif tx == 0: B[0] = S[0]",
            "uninitialised",
            "r",
        ),
        (f"if tx < 16: B[tx] = T.tvm_warp_shuffle_down({ALL}, A[tx], 1, 32, 32)", "undefined", None),
        ('B[tx] = T.Cast("float32", T.Cast("int32", A[tx]) * 100000000)', "undefined", None),
        ("if tx < 8: B[T.Ramp(tx * 4 + 1, 1, 4)] = T.Broadcast(A[tx], 4)", "misaligned", "B"),
    ],
)
def test_each_fault_is_found_at_its_buffer(body, kind, buffer):
    assert found(run(gpu_kernel(body))[1]) == [(kind, buffer)]


def test_a_barrier_does_not_order_blocks():
    (hazard,) = run(gpu_kernel("if bx == 0: B[tx] = A[tx]\nSYNC\nif bx == 2: A[tx] = 0", blocks=3))[1].hazards.values()
    assert [(each.verb, each.thread.block[0]) for each in hazard.touches] == [("reads", 0), ("writes", 2)]


def test_a_barrier_that_whole_blocks_skip_still_orders_the_others():
    body = "if bx == 1:\n S[tx] = A[tx]\n SYNC\n B[tx] = S[63 - tx]"
    assert found(run(gpu_kernel(body, blocks=2))[1]) == []


FENCE = 'T.call_extern("int32", "__threadfence")'
HANDSHAKE = f"if bx == 0: B[tx] = A[tx]\n{FENCE}\nif bx == 1 and A[tx] > -99: r[0] = B[tx]"


@pytest.mark.parametrize(
    ("body", "races", "unjudged"),
    [
        (HANDSHAKE, 0, 1),
        (HANDSHAKE.replace(" and A[tx] > -99", ""), 1, 0),
        (f"B[tx] = bx\n{FENCE}\nif A[tx] > 0: r[0] = 1", 1, 0),
        (f"for i in range(2):\n B[tx] = bx\n {FENCE}\n if A[tx] > 0: r[0] = 1", 0, 1),
    ],
)
def test_only_what_a_fence_and_a_flag_may_order_is_not_judged(body, races, unjudged):
    checks = run(gpu_kernel(body, blocks=2))[1]
    assert (len(checks.hazards), sum("fences" in each for each in checks.not_checked)) == (races, unjudged)


def test_an_unknown_intrinsic_is_refused():
    with pytest.raises(Unsupported, match="mystery"):
        run(gpu_kernel('T.call_extern("int32", "mystery", T.address_of(S[0]))'))


def test_a_sample_has_the_last_block():
    kernel = gpu_kernel("B[bx * 64 + tx] = 1", blocks=1000, size=63_999)
    checks = run(kernel, np.zeros(63_999, "float32"), most_work=1)[1]
    assert found(checks) == [("out_of_bounds", "B")] and checks.coverage == [(5, 1000)]


@pytest.mark.parametrize("seed", range(40))
def test_races_agree_with_a_comparison_of_all_pairs(seed):
    """Each store has a value of its own, so that none is excused."""
    generator, threads, lines, touches, phase = (
        np.random.default_rng(seed),
        4,
        ["S[tx] = 0\nS[tx + 4] = 0\nSYNC"],
        [],
        0,
    )
    for step in range(4):
        kind, scale, shift = generator.integers(0, 3), generator.choice([1, 1, 1, 2, 3]), generator.choice([0, 0, 1, 4])
        element = f"S[(tx * {scale} + {shift}) % 8]"
        lines.append([f"{element} = A[tx] + {10 * step}", f"B[tx] = {element}", "SYNC"][kind])
        phase += kind == 2
        touches += [(phase, (tx * scale + shift) % 8, tx, kind == 0) for tx in range(threads) if kind < 2]
    has_race = any(a[:2] == b[:2] and a[2] != b[2] and (a[3] or b[3]) for a, b in itertools.combinations(touches, 2))
    assert found(run(gpu_kernel("\n".join(lines), threads=threads))[1]) == [("race", "S")] * has_race


def test_without_checks_a_race_is_a_fault():
    with pytest.raises(Fault, match=r"thread 0 of block 0 reads B\[0\] and thread 1 of block 0 writes") as raised:
        Interpreter(tvm.IRModule({"main": gpu_kernel("B[0] = B[0] + A[tx]")})).call("main", VALUES, VALUES.copy())
    assert (raised.value.kind, raised.value.buffer, raised.value.index) == ("race", "B", (0,))


@tvm.instrument.pass_instrument
class Stages:
    """After the host and the device are parted, each change is put back into the whole."""

    def __init__(self, taken):
        self.taken = taken

    def run_after_pass(self, module, info):
        whole = self.taken[-1][1].clone()
        for name, function in module.functions.items():
            whole[name.name_hint] = function
        if not tvm_ffi.structural_equal(whole, self.taken[-1][1]):
            self.taken.append((info.name, whole))


def softmax():
    x = te.placeholder((3, 70), name="X")
    return by_dlight([x, topi.nn.softmax(x)], dlight.gpu.GeneralReduction())


@pytest.mark.parametrize(
    ("make", "shapes", "dtype", "reference"),
    [
        (lambda: by_dlight(product(33, 20, 5), dlight.gpu.Matmul()), [(33, 5), (20, 5)], "f4", lambda a, b: a @ b.T),
        (
            lambda: tvm.IRModule({"main": wmma_product()}),
            [(32, 16), (16, 16)],
            "f2",
            lambda a, b: a @ b.T,
        ),
        (softmax, [(3, 70)], "f4", lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
        (lambda: tvm.IRModule({"main": pipelined_copy()}), [(4, 64)], "f4", lambda a: a[:, ::-1]),
    ],
    ids=["matmul", "wmma", "softmax", "asynchronous copies"],
)
def test_every_stage_of_lowering_gives_numpys_result(make, shapes, dtype, reference):
    inputs = [np.random.default_rng(at).integers(-2, 3, shape).astype(dtype) for at, shape in enumerate(shapes)]
    stages = [("source", make())]
    with tvm.transform.PassContext(instruments=[Stages(stages)], config={"tirx.use_async_copy": True}):
        tvm.tirx.build(stages[0][1], CUDA)
    assert stages[-1][0].endswith(("LowerIntrin", "Simplify"))
    for name, module in stages:
        result = np.zeros_like(expected := reference(*inputs), order="C")
        Interpreter(module).call("main", *inputs, result)
        np.testing.assert_allclose(result, expected, rtol=1e-5, err_msg=name)
