import contextlib
import random
import threading
import time

import numpy as np
import pytest
import tvm
from programs import WEIGHTS, X, call_graph, layer, module_pass, product, scale_function
from tvm import relax

import tracer
from tracer import pipeline

START = tvm.IRModule({name: scale_function().with_attr("global_symbol", name) for name in "fgh"})


def tag(name, function, value):
    """A pass that sets an attribute on one function; with no value, it changes nothing."""

    def change(module):
        changed = module.clone()
        changed[function] = module[function].with_attr(name, value)
        return changed

    return module_pass(name) if value is None else module_pass(name, change)


def apply(steps):
    tvm.transform.Sequential([tag(*step) for step in steps])(START)


def first_ir(a, b):
    forward, backward = tracer.diff(a, b).as_dict(), tracer.diff(b, a).as_dict()
    assert (forward["ir"], forward["same"]) == (backward["ir"], backward["same"])
    return forward["ir"]


@pytest.mark.parametrize("seed", range(12))
def test_one_planted_edit_is_found_at_its_place(record, seed):
    generator = random.Random(seed)
    steps = [(f"P{n}", generator.choice("fgh"), generator.choice([None, 1])) for n in range(8)]
    at, function = generator.randrange(8), generator.choice("fgh")
    name, own_function, _ = steps[at]
    edited, expected = [
        ([*steps[:at], ("Extra", function, 1), *steps[at:]], {"pass": "Extra", "function": function}),
        ([*steps[:at], (name, own_function, 2), *steps[at + 1 :]], {"pass": name, "function": own_function}),
        ([*steps[:at], ("Idle", function, None), *steps[at:]], None),
    ][seed % 3]
    a, b = record(apply, steps), record(apply, edited)
    assert first_ir(a, b) == expected
    assert tracer.diff(a, b).same is (expected is None)
    assert tracer.diff(b, b).same is True


def test_a_wrapper_that_only_one_run_has_is_no_difference(record):
    result = tracer.diff(record(tag("P", "f", 1), START), record(apply, [("P", "f", 1)]))
    assert (result.same, result.notes) == (True, ["only run 2 ran sequential, which made no difference to the IR"])


def test_a_difference_that_a_later_pass_removes_is_still_found(record):
    a, b = (record(apply, [("P", "f", value), ("P", "f", 3)]) for value in (1, 2))
    assert first_ir(a, b) == {"pass": "P", "function": "f"}


def test_a_pass_is_blamed_for_what_it_does_around_its_inner_passes(record):
    def outer(value):
        return module_pass("Outer", lambda module: tag("Inner", "g", 1)(tag_directly(module, value)))(START)

    def tag_directly(module, value):
        return tvm.IRModule({"f": module["f"].with_attr("x", value), "g": module["g"]})

    assert first_ir(record(outer, 1), record(outer, 2)) == {"pass": "Outer", "function": "f"}


def test_a_changed_weight_differs_before_any_pass_and_in_the_output(record):
    changed = WEIGHTS.copy()
    changed[2, 5] += 1
    a, b = record(call_graph, layer()), record(call_graph, layer(changed))
    found = tracer.diff(a, b).as_dict()
    assert (found["ir"], found["code"]) == ({"pass": None, "function": "main"}, None)
    expected = {
        "kernel": "main",
        "buffer": "output",
        "index": (0, 5),
        "a": (X @ WEIGHTS)[0, 5],
        "b": (X @ changed)[0, 5],
        "nodes": [],
    }
    assert found["value"] == expected


def test_a_weight_overwritten_between_compiles_is_hashed_again(record):
    def work(second):
        weights = tvm.runtime.tensor(WEIGHTS)
        module = layer(weights)
        tvm.compile(module, target="llvm")
        weights.copyfrom(second)
        tvm.compile(module, target="llvm")

    assert first_ir(record(work, WEIGHTS), record(work, WEIGHTS + 1)) == {"pass": None, "function": "main"}


def test_a_disabled_pass_is_named(record):
    def build(disabled):
        with tvm.transform.PassContext(disabled_pass=disabled):
            call_graph(layer())

    a, b = record(build, []), record(build, ["tirx.NarrowDataType"])
    assert first_ir(a, b) == {"pass": "tirx.NarrowDataType", "function": "matmul"}


def test_code_names_the_function_that_changed_and_not_one_that_was_renumbered(record):
    def build(rows):
        sizes = {"f": 4, "g": rows, "h": 4}
        tvm.compile(
            tvm.IRModule(
                {name: scale_function(rows=size).with_attr("global_symbol", name) for name, size in sizes.items()}
            ),
            target="llvm",
        )

    assert tracer.diff(record(build, 4), record(build, 64)).code.function == "g"


def test_a_pass_that_fails_in_one_run(record):
    def work(fail):
        with contextlib.suppress(ValueError):
            module_pass("Fragile", lambda module: int("x") if fail else module)(START)

    assert first_ir(record(work, False), record(work, True)) == {"pass": "Fragile", "function": None}


def test_the_order_in_which_threads_compile_does_not_count(record):
    def work(activations):
        for activation in activations:
            thread = threading.Thread(target=call_graph, args=[layer(activation=activation), np.ones_like(X)])
            thread.start()
            thread.join()

    a, b, c = (
        record(work, order)
        for order in [(relax.op.abs, relax.op.exp), (relax.op.exp, relax.op.abs), (relax.op.exp, relax.op.sin)]
    )
    assert (tracer.diff(a, b).same, tracer.diff(a, c).same) == (True, False)


@pytest.mark.parametrize("pause", [0, 0.1])
def test_a_weight_overwritten_between_passes_is_shown_as_each_saw_it(record, pause):
    def work():
        bias = tvm.runtime.tensor(np.zeros(8, "float32"))
        module = layer(bias=bias)
        for value in (1, 2, 3):
            bias.copyfrom(np.full(8, value, "float32"))
            module_pass("Keep")(module)
            time.sleep(pause)

    run = record(work)
    assert all(f"float32[8] [{value}.0," in run.ir(after=f"Keep#{value}") for value in (1, 2, 3))


def test_a_helper_pass_on_another_module_does_not_mislead(record):
    def with_helper(module):
        module_pass("Helper")(tvm.IRModule())
        return tag("Inner", "g", 1)(module)

    result = tracer.diff(record(module_pass("Outer"), START), record(module_pass("Outer", with_helper), START))
    assert (result.ir.pass_name, result.ir.function, result.ir.inside) == ("Inner", "g", ["Outer"])


def test_no_pass_agrees_in_a_compile_that_one_run_lacks(record):
    found = tracer.diff(record(print, "no compile"), record(pipeline.compile, product(2, 2, 2))).ir
    assert (found.pass_name, found.only_in, found.agreeing) == (None, "b", 0)
