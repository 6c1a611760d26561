"""One script builds and exports a library, and another loads and calls it."""

import json

import pytest
import zstandard

BUILD = """
import sys
import numpy as np, tvm, tvm_ffi
from tvm import relax, tirx
from tvm.script import relax as R

@tirx.transform.prim_func_pass(opt_level=0, name="Tidy")
def tidy(function, *_):
    open("passes.txt", "a").write("ran ")
    return function.with_body(tvm_ffi.structural_map(function.body, [(tirx.Sub, lambda node: node.b - node.a)]))

weight = relax.const(np.ones(300, "float32"))

@R.function
def main(x: R.Tensor((300,), "float32")):
    return R.subtract(x, weight)

module = relax.transform.LegalizeOps()(tvm.IRModule({"main": main}))
tvm.compile(tidy(module) if "faulty" in sys.argv else module, "llvm").export_library("model.so")
"""
LOAD = """
import numpy as np, tvm
from tvm import relax
machine = relax.VirtualMachine(tvm.runtime.load_module("model.so"), tvm.cpu())
machine["main"](tvm.runtime.tensor(np.full(300, 3, "float32")))
"""


@pytest.fixture
def scripts(project):
    project.write("build.py", BUILD)
    project.write("load.py", LOAD)
    return project


def verdict_of(project, status):
    return json.loads(project.tracer("blame", "--json", "load.py", status=status).stdout)


def test_the_build_that_made_the_library_is_judged(scripts):
    scripts.tracer("run", "build.py", "faulty")
    (scripts.folder / "model.so").rename(scripts.folder / "faulty.so")
    scripts.tracer("run", "build.py")
    assert verdict_of(scripts, 0)["summary"] == "nothing is wrong in 1 call"

    (scripts.folder / "faulty.so").replace(scripts.folder / "model.so")
    verdict = verdict_of(scripts, 1)
    assert (verdict["pass"], verdict["function"], verdict["expected"], verdict["actual"]) == ("Tidy", "subtract", 2, -2)
    assert (verdict["build_run"], verdict["reproducer"]) == (1, None)
    assert verdict["place"].endswith("build.py:18")
    assert (scripts.folder / "passes.txt").read_text() == "ran "


def test_a_build_with_larger_constants_than_the_setting_allows_is_not_kept(scripts):
    scripts.tracer("run", "--max-history-constant-bytes=1000", "build.py", "faulty")
    assert "exceed max_history_constant_bytes" in verdict_of(scripts, 3)["not_evaluated"][0]


def test_a_history_that_holds_code_is_not_loaded(scripts):
    scripts.tracer("run", "build.py")
    (path,) = scripts.folder.glob("build_files/kernels/*.history")
    history = json.loads(zstandard.decompress(path.read_bytes()))
    graph = json.loads(history["modules"])
    graph["nodes"].append({"type": "ffi.Module", "data": ""})
    path.write_bytes(zstandard.compress(json.dumps(history | {"modules": json.dumps(graph)}).encode()))
    assert verdict_of(scripts, 3)["not_evaluated"] == ["main, since the IR that it was built from holds compiled code"]
    path.write_bytes(b"cut short")
    assert "cannot be read" in verdict_of(scripts, 3)["not_evaluated"][0]
