import contextlib
import hashlib
import inspect
import re
import sqlite3
import textwrap
import threading
import time

import numpy as np
import programs
import pytest
import tvm
from harness import ROOT, paths, texts
from programs import layer, module_pass
from tvm import relax
from tvm_versions import respelled

import tracer
from tracer.adapter.versions import ir
from tracer.adapter.versions.traversal import rewrite


@tvm.instrument.pass_instrument
class PassLog:
    """What TVM itself tells an instrument, with the IR printed on the spot."""

    def __init__(self):
        self.events, self.passes, self._open = [], [], []

    def enter_pass_ctx(self):
        self.events.append("enter")

    def exit_pass_ctx(self):
        self.events.append("exit")

    def run_before_pass(self, module, info):
        self._open.append({"name": info.name, "depth": len(self._open) + 1, "before": printed(module)})
        self.passes.append(self._open[-1])

    def run_after_pass(self, module, info):
        self._open.pop()["after"] = printed(module)


def printed(module):
    return {
        name.name_hint: code_of(function.script(name=name.name_hint)) for name, function in module.functions.items()
    }


def code_of(text):
    return re.sub(r"\n# [Mm]etadata.*", "", text).strip()


def names(run):
    return [each.name for each in run.passes()]


def test_the_ir_at_every_pass_of_a_whole_compile_is_what_tvm_prints():
    module, pass_log, target = layer(bias=np.ones(8, "float32")), PassLog(), tvm.target.Target("llvm")
    folded = module_pass(
        "AddFoldable", lambda module: tvm.IRModule({**dict(module.functions.items()), "k": foldable()})
    )
    with tracer.record(log_level=3) as run, tvm.transform.PassContext(instruments=[pass_log]):
        tvm.compile(folded(module), target, relax_pipeline=relax.get_default_pipeline(target))
    passes = run.passes()
    assert len(passes) > 140
    assert [(each.name, each.depth) for each in passes] == [(each["name"], each["depth"]) for each in pass_log.passes]
    for recorded, seen in zip(passes, pass_log.passes, strict=True):
        before, after = seen["before"], seen["after"]
        assert set(recorded.changed) >= {name for name in {*before, *after} if before.get(name) != after.get(name)}
        assert recorded.changed == [] or before != after
        for side in ("before", "after"):
            shown = {name: code_of(run.ir(**{side: recorded.id}, function=name)) for name in seen[side]}
            assert shown == seen[side], (recorded.name, side)


def foldable():
    builder = relax.BlockBuilder()
    with builder.function("k", []):
        with builder.dataflow():
            total = builder.emit_output(relax.op.exp(relax.const(np.ones(3, "float32"))))
        builder.emit_func_output(total)
    return builder.get()["k"]


def test_a_tir_function_reads_as_it_does_in_tvms_listing_of_the_module(record):
    module = relax.transform.LegalizeOps()(layer())
    shown = record(module_pass("Keep"), module).ir(after="Keep", function="matmul")
    assert textwrap.indent(shown[shown.index("@T.prim_func") :], "    ") in module.script()


@pytest.mark.parametrize(("old", "new"), [("v_i", "row"), ('sblock("C")', 'sblock("D")')])
def test_a_pass_that_only_renames_is_seen(record, old, new):
    module = tvm.IRModule({"main": programs.scale_function()})

    def rename(module):
        if old == "v_i":
            return tvm.script.from_source(module.script().replace(old, new))
        schedule = tvm.s_tir.Schedule(module)
        block = schedule.get(schedule.get_sblock("C"))
        renamed = ir.SBlock(block.iter_vars, block.reads, block.writes, "D", block.body)
        swap = [(ir.SBlock, lambda each: renamed if each.name_hint == "C" else each)]

        return tvm.IRModule({"main": module["main"].with_body(rewrite(module["main"].body, swap))})

    run = record(module_pass("Rename", rename), module)
    assert (new in run.ir(after="Rename"), run.passes()[0].changed) == (True, ["main"])


def test_a_pass_that_changes_its_module_in_place(record):
    def add(module):
        module["extra"] = programs.scale_function()
        return module

    run = record(module_pass("Add", add), layer())
    assert ("extra" in run.ir(before="Add"), run.passes()[0].changed) == (False, ["extra"])


def test_passes_are_seen_under_any_context_and_the_users_instruments_notice_nothing():
    def work(maybe_recording):
        early, first, second = PassLog(), PassLog(), PassLog()
        with tvm.transform.PassContext(instruments=[early]), maybe_recording() as run:
            module_pass("InOlderContext")(layer())
            with tvm.transform.PassContext(instruments=[first]) as context:
                module_pass("Beside")(layer())
                with tvm.transform.PassContext():
                    module_pass("Nested")(layer())
                context.override_instruments([second])
                module_pass("Replaced")(layer())
                count = len(context.instruments)
        return run, count, [(each.events, [seen["name"] for seen in each.passes]) for each in (early, first, second)]

    plain = work(contextlib.nullcontext)
    run, *recorded = work(tracer.record)
    assert names(run) == ["InOlderContext", "Beside", "Nested", "Replaced"]
    assert tuple(recorded) == plain[1:]


def test_passes_on_other_threads():
    with tracer.record() as run:
        threads = [threading.Thread(target=module_pass(f"T{n}"), args=[layer()]) for n in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert sorted((each.name, each.depth, each.ir_recorded) for each in run.passes()) == [
        (f"T{n}", 1, True) for n in range(4)
    ]


def test_a_pass_that_raises_fails_with_those_around_it():
    def broken(module):
        raise ValueError("mine")

    with tracer.record() as run:
        with pytest.raises(ValueError, match="mine"):
            tvm.transform.Sequential([module_pass("Good"), module_pass("Bad", broken), module_pass("Never")])(layer())
        module_pass("Later")(layer())
    expected = [("sequential", 1, "failed"), ("Good", 2, "ok"), ("Bad", 2, "failed"), ("Later", 1, "ok")]
    assert [(each.name, each.depth, each.status) for each in run.passes()] == expected
    assert paths(run, "error") == ["sequential/Bad/ValueError: mine"]
    assert "R.matmul" in run.ir(before="Bad")


def test_a_pass_has_its_time_and_the_users_line():

    with tracer.record() as run:
        module_pass("Slow", lambda module: time.sleep(0.05) or module)(layer())
        line = inspect.currentframe().f_lineno - 1
    (slow,) = run.passes()
    assert (slow.file, slow.line, slow.seconds >= 0.05) == (__file__, line, True)


def test_builds_inside_a_pass_are_counted_below_level_3(record):
    def fold():
        relax.transform.FoldConstant()(tvm.IRModule({"k": foldable()}))

    folded, full = record(fold), record(fold, log_level=3)
    (entry,) = folded.entries()
    assert (entry.fields["nested_builds"], entry.fields["nested_passes"]) == (1, len(full.passes()) - 1)
    assert paths(full, "codegen") == ["FoldConstant/tirx.build/llvm"]


def test_constants_are_listed_by_their_numbers_in_the_text(record):
    module = layer(bias=np.arange(8, dtype="float32"))
    text = record(module_pass("Keep"), module).ir(after="Keep")
    assert respelled('R.add(product, metadata["ir.GenericConst"][1])') in text
    assert respelled('# metadata["ir.GenericConst"][1] = float32[8] [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]') in text

    assert f"[0] = float32[4, 8] sha256:{hashlib.sha256(programs.WEIGHTS).hexdigest()[:32]}" in text
    assert "float32[4, 8] [0.0, 0.125," in record(module_pass("Keep"), module, limit_constant_fill_size=32).ir(
        after="Keep"
    )


def test_a_pool_that_ends_its_workers_loses_no_ir(project):
    run = project.run(
        """
        import multiprocessing, tvm
        from tvm import te

        def build(size):
            a = te.placeholder((size,), name="A")
            tvm.compile(te.create_prim_func([a, te.compute((size,), lambda i: a[i] + 1)]), target="llvm")

        build(1)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(build, [2, 3])
        """
    )
    assert (len(texts(run, "compile")), all(each.ir_recorded for each in run.passes())) == (3, True)
    assert run.code().count("define dllexport") >= 3


def test_a_repeat_run_stores_no_text_again(project):

    project.write("program.py", (ROOT / "examples/low_rank_layer.py").read_text())
    counts = []
    for _ in range(2):
        project.tracer("run", "program.py")
        counts.append(sqlite3.connect("log_files/debug.db").execute("SELECT count(*) FROM blobs").fetchone())
    assert counts[0] == counts[1] > (20,)
    assert project.json("diff")["same"] is True
