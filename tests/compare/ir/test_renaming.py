"""Differences in IR beside differences in names, and what later passes make of them."""

import numpy as np
import pytest
import tvm
from programs import module_pass, scale_function
from tvm import relax, te

import tracer
from tracer.adapter.versions.ir import TensorType
from tracer.compare.ir.renaming import real_changes
from tracer.compare.sequences import Aligner

op = relax.op


def chain(operators, prefix="lv", name="main", skip=1):
    """Each operator takes the value before, and the last adds the one `skip` further back."""
    builder = relax.BlockBuilder()
    values = [relax.Var("x", TensorType((4,), "float32"))]
    with builder.function(name, values[:1]):
        for number, operator in enumerate(operators):
            values.append(builder.emit(operator(values[-1]), f"{prefix}{number}"))
        builder.emit_func_output(builder.emit(op.add(values[-1], values[-1 - skip]), "result"))
    return builder.get()


def becomes(*modules):
    """Passes P0, P1, … that turn one module into these."""
    module = chain([op.abs])
    for number, made in enumerate(modules):
        module = module_pass(f"P{number}", lambda _, made=made: made)(module)


def effects(result):
    return [(each.reference, each.effect) for each in result.passes]


def test_renumbered_temporaries_do_not_bury_an_inserted_operator(record):
    operators = [op.exp, op.sin, op.cos, op.tanh] * 3
    a, b = (record(becomes, chain(each)) for each in (operators, [op.exp, op.negative, *operators[1:]]))
    excerpt = tracer.diff(a, b).ir.excerpt
    assert [line.partition(" = ")[2] for line in excerpt.added] == ["R.negative(lv0)", "R.sin(lv1)"]
    assert (len(excerpt.removed), excerpt.changed_lines) == (1, 3)


def test_another_operand_is_no_renaming(record):
    a, b = (record(becomes, chain([op.exp] * 3, skip=skip)) for skip in (1, 2))
    ir = tracer.diff(a, b).ir
    assert (ir.effect, ir.excerpt.changed_lines) == ("introduced", 2)


@pytest.mark.parametrize(
    ("a", "b", "removed", "added"),
    [
        ("y = f(x); return y", "t = f(x); y = g(t); return y", "y = f(x)", "t = f(x); y = g(t)"),
        ("p = f(x); q = g(x); return p", "q = f(x); p = g(x); return p", "p = f(x); q = g(x)", "q = f(x); p = g(x)"),
    ],
)
def test_a_line_of_the_same_text_is_never_shown_as_changed(a, b, removed, added):
    changed = [each for each in real_changes(a.split("; "), b.split("; "), {}, Aligner(200)) if not each.same]
    assert [("; ".join(each.a), "; ".join(each.b)) for each in changed] == [(removed, added)]


def test_a_renaming_is_reported_as_one_and_gives_way_to_a_real_change(record):
    a = record(becomes, chain([op.exp]), chain([op.sin]))
    b, c = (record(becomes, chain([op.exp], "t", "entry"), chain([last], "t", "entry")) for last in (op.sin, op.cos))
    renamed, changed = tracer.diff(a, b), tracer.diff(a, c)
    assert (renamed.same, renamed.ir.renames, effects(renamed)) == (False, [("main", "entry")], [("P0", "renamed")])
    assert (changed.ir.pass_name, changed.ir.function, changed.ir.excerpt.changed_lines) == ("P1", "entry", 2)
    assert changed.notes == ["after P0, the IR differs only in names"]


def test_a_renaming_stays_one_all_the_way_down(record):
    def build(*names):
        source = te.placeholder((4,), name=names[0])
        function = te.create_prim_func([source, te.compute((4,), lambda i: source[i] + 1, name=names[1])])
        tvm.compile(function, target="llvm")

    result = tracer.diff(record(build, "A", "B"), record(build, "left", "right"))
    assert {effect for _, effect in effects(result)} == {"renamed"}


def test_kernels_that_swap_their_names_change_their_caller(record):
    legal = relax.transform.LegalizeOps()(chain([op.exp, op.sin]))
    swapped = legal.clone()
    first, second = (name.name_hint for name in legal.get_global_vars() if name.name_hint.endswith(("exp", "sin")))
    swapped[first], swapped[second] = legal[second], legal[first]
    ir = tracer.diff(record(becomes, legal), record(becomes, swapped)).ir
    assert (ir.effect, ir.function) == ("introduced", "main")


def test_a_pass_introduces_carries_or_removes_a_difference(record):
    same, later = chain([op.tanh]), chain([op.sigmoid])
    a = record(becomes, chain([op.exp]), chain([op.exp, op.abs]), same, later)
    b = record(becomes, chain([op.sin]), chain([op.sin, op.abs]), same, later)
    assert effects(tracer.diff(a, b)) == [("P0", "introduced"), ("P1", "carried"), ("P2", "removed")]
    alone = [tracer.diff(a, b, pass_name=f"P{number}") for number in range(4)]
    assert [each.same for each in alone] == [False, False, True, True]
    assert [effects(each) for each in alone[1:]] == [[("P1", "carried")], [("P2", "removed")], []]


def test_a_changed_constant_is_named_though_others_were_renumbered(record):
    def adding(*values):
        return chain([lambda x, value=value: op.add(x, relax.const(np.full(4, value, "float32"))) for value in values])

    ir = tracer.diff(record(becomes, adding(1, 2, 3)), record(becomes, adding(9, 1, 2, 4))).ir
    assert (ir.constants, ir.excerpt.changed_lines) == (['metadata["ir.GenericConst"][3]: float32[4]'], 5)


def test_one_function_or_an_ignore_pattern_narrows_the_ir(record):
    def module(stamp, rows):
        return tvm.IRModule({"f": scale_function().with_attr("stamp", stamp), "g": scale_function(rows=rows)})

    a, b, c = (record(becomes, module(*each)) for each in [(1, 4), (2, 4), (1, 8)])
    assert [tracer.diff(a, c, function=name).same for name in "fg"] == [True, False]
    assert [tracer.diff(a, each, diff_ignore_pattern_pcre=r'"stamp": \d+').same for each in (b, c)] == [True, False]
    with pytest.raises(tracer.TracerError, match="Choose from: f, g, main"):
        tracer.diff(a, b, function="h")


def test_compiles_match_though_one_was_moved_repeated_or_added(record):
    def build(*sizes):
        for size in sizes:
            tvm.compile(scale_function(rows=size), target="llvm")

    base, moved, repeated, added = (record(build, *sizes) for sizes in [(1, 2), (2, 1), (1, 1, 2), (1, 3, 2)])
    assert (tracer.diff(base, moved).same, tracer.diff(base, repeated).ir) == (True, None)
    assert "run 3 repeats a compile, with the same IR" in tracer.diff(base, repeated).notes
    forward, backward = tracer.diff(base, added), tracer.diff(added, base)
    assert (forward.ir.only_in, backward.ir.only_in, len(forward.passes), forward.code) == ("b", "a", 1, None)
    ids = [next(each.id for each in run.entries() if each.kind == "compile") for run in (base, moved)]
    assert tracer.diff(base, moved, debug_scope_id_pairs=f"{ids[0]},{ids[1]}").same is False


def test_an_idle_pass_on_another_module_is_no_difference(record):
    def work(look):
        look and module_pass("Look")(chain([op.cos]))
        becomes(chain([op.exp]))

    result = tracer.diff(record(work, False), record(work, True))
    assert (result.same, result.notes) == (True, ["only run 2 ran Look, which made no difference to the IR"])


def test_a_forced_pair_sets_passes_of_two_names_against_each_other(record):
    def work(name, operator):
        module_pass(name, lambda _: chain([operator]))(chain([op.abs]))

    a, b = record(work, "Old", op.exp), record(work, "New", op.sin)
    assert len(tracer.diff(a, b).passes) == 2
    forced = tracer.diff(a, b, debug_scope_id_pairs=f"{a.passes()[0].id},{b.passes()[0].id}")
    assert (len(forced.passes), forced.ir.only_in, "R.exp" in forced.ir.excerpt.removed[0]) == (1, None, True)
