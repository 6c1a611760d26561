"""The layer over TVM's versions. `make versions` runs these on each."""

import json

import numpy as np
import pytest
import tvm
import tvm_ffi
from tvm import relax, te, tirx

from tracer.adapter.versions import ir, saving, traversal

TWO_BUFFERS = """
    import numpy as np, tvm
    from tvm.script import tirx as T

    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32"), C: T.Buffer((8,), "int32")):
        for i in range(8):
            C[i] = (A[i] << 2) - (B[i] & ~A[i])

    tvm.compile(main, "llvm")(*map(tvm.runtime.tensor, np.arange(24, dtype="int32").reshape(3, 8) ** 2))
"""


def random_module(seed):
    random = np.random.default_rng(seed)
    builder, x = relax.BlockBuilder(), relax.Var("x", ir.TensorType((te.var("n", "int64"), 4), "float32"))
    steps = [
        lambda y: relax.op.matmul(y, relax.const(random.random((4, 4), "float32"))),
        lambda y: relax.op.clip(y, -np.inf, float(random.random())),
        lambda y: relax.op.astype(relax.op.astype(y, "int8"), "float32"),
        relax.op.nn.softmax,
    ]
    with builder.function("main", [y := x]):
        for step in random.choice(steps, 5):
            y = builder.emit(step(y))
        builder.emit_func_output(y)
    return builder.get()


@pytest.mark.parametrize("seed", range(4))
def test_saved_ir_loads_as_it_was(seed):
    graph = random_module(seed)
    kernels = relax.transform.LegalizeOps()(graph)
    saved = [graph, kernels, {"a number": 2**40, "a text": "é"}, tirx.const(2**64 - 1, "uint64")]
    text = saving.save_json(saved)
    assert json.loads(text)["metadata"] == {"tvm_version": tvm.__version__}
    assert tvm_ffi.structural_equal(tvm.ir.load_json(text), saved, True)


def test_loads_from_two_buffers_are_not_the_same():
    a, b = (tirx.decl_buffer((4,), "float32", name) for name in "AB")
    assert traversal.is_same(a[0] + 1, a[0] + 1)
    assert not traversal.is_same(a[0] + 1, b[0] + 1)


def test_a_walk_skips_and_stops_and_a_rewrite_leaves_its_input():
    a, i = tirx.decl_buffer((4,), "int32", "A"), tirx.Var("i", "int32")
    store, seen = tirx.BufferStore(a, a[a[i]] * a[0], [i]), []
    traversal.walk(store, [(ir.TensorLoad, lambda load: seen.append(load) or traversal.SKIP)], parents_first=True)
    assert (len(seen), len(traversal.find_all(store, ir.TensorLoad))) == (2, 3)
    assert traversal.walk(store, [(tirx.Mul, lambda _: traversal.STOP)])
    b = tirx.decl_buffer((4,), "int32", "B")
    assert traversal.is_same(traversal.substitute(store, {a: b}), tirx.BufferStore(b, b[b[i]] * b[0], [i]))
    assert store.buffer.same_as(a)


def test_stores_and_their_operands_equal_numpys(project):
    run = project.run(TWO_BUFFERS, "--log-level=2", "--debug-log-from-routines")
    a, b, _ = np.arange(24).reshape(3, 8) ** 2
    assert run.stores().new.tolist() == ((a << 2) - (b & ~a)).tolist()
    operands = [[(each.buffer, each.value) for each in store.operands] for store in run.stores()]
    assert operands == [[("A", x), ("B", y), ("A", x)] for x, y in zip(a, b, strict=True)]


@pytest.mark.parametrize(
    ("removal", "lost", "diff_status"),
    [
        ("del tvm.s_tir.Schedule", "the steps of schedules", 0),
        ("del tvm.runtime.Module.time_evaluator", "timed calls", 3),
        ("[delattr(each, 'SBlock') for each in (tvm.s_tir, tvm.tirx) if hasattr(each, 'SBlock')]", "routine logs", 0),
    ],
)
def test_a_name_that_tvm_lacks_turns_off_only_what_needs_it(project, removal, lost, diff_status):
    start, kernel, call = TWO_BUFFERS.rsplit("\n\n", 2)
    program = f"{start}\n{kernel}\n    import tracer\n    {removal}\n    with tracer.record():\n    {call}"
    project.write("program.py", program)
    for _ in range(2):
        assert project.python("program.py").returncode == 0
    run = project.last()
    (note,) = [each.text for each in run.entries() if each.kind == "note"]
    assert note.startswith(f"with TVM {tvm.__version__}, tracer cannot record {lost} (")
    assert len(run.passes()) > 50 and all(each.ir_recorded for each in run.passes())
    assert len(run.tensors()) >= 3
    project.tracer("diff", status=diff_status)


def test_the_constants_of_a_graph_can_be_rewritten():
    def tensors(root):
        values = (ir.value_of(each) for each in traversal.find_all(root, ir.GenericConst))
        return [each.numpy() for each in values if isinstance(each, tvm_ffi.Tensor)]

    def doubled(constant):
        return relax.const(2 * tensors(constant)[0]) if tensors(constant) else constant

    function = random_module(2)["main"]
    old, new = tensors(function), tensors(traversal.rewrite(function, [(ir.GenericConst, doubled)]))
    assert old and np.array_equal(new, 2 * np.array(old))
