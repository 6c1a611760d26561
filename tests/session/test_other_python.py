"""`--python`, with real virtual environments that tracer is not installed in."""

import importlib.metadata
import json
import re
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest
from harness import ROOT, programs_own, texts

import tracer
from tracer import private_imports
from tracer.watch import reruns

KERNEL = """
    import numpy as np
    import tvm
    from tvm import te

    @tvm.transform.module_pass(opt_level=0, name="Tidy")
    def tidy(module, context):
        return module_adding({})

    def module_adding(number):
        a = te.placeholder((4,), name="A")
        return tvm.IRModule(dict(main=te.create_prim_func([a, te.compute((4,), lambda i: a[i] + number, name="B")])))

    b = tvm.runtime.tensor(np.zeros(4, "float32"))
    tvm.compile(tidy(module_adding(1.0)), "llvm")["main"](tvm.runtime.tensor(np.ones(4, "float32")), b)
    print(b.numpy())
"""


class Environment:
    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.python = folder / "bin/python"
        self.packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))

    def link(self, *distributions):
        for each in map(importlib.metadata.distribution, distributions):
            for name in {file.parts[0] for file in each.files} - {"..", "__pycache__"}:
                (self.packages / name).symlink_to(each.locate_file(name))
        return self


@pytest.fixture
def bare(project):
    return Environment(project.folder / "old")


@pytest.fixture
def with_tvm(bare):
    bare.link("apache-tvm", "apache-tvm-ffi", "numpy", "ml_dtypes", "typing_extensions")
    (bare.packages / "sitecustomize.py").write_text("import os; os.environ['IN_OLD'] = 'yes'")
    return bare


def test_the_program_sees_its_own_packages_and_no_others(project, bare):
    (bare.packages / "msgspec.py").write_text("version = 'mine'")
    (bare.packages / "tracer.py").write_text("raise SystemExit('another tracer')")
    source = f"""
        import importlib.util, sys
        import msgspec
        print(sys.executable, sys.path, msgspec.version, flush=True)
        for name in {sorted(private_imports.DEPENDENCIES - {"msgspec"} | {"numpy", "tvm", "pytest"})}:
            print(name, importlib.util.find_spec(name), name in sys.modules)
        import structlog
    """
    run = project.run(source, "--python", "old/bin/python", status=1)
    plain, recorded = (
        project.call(bare.python, "program.py"),
        project.tracer("run", "--python=old", "program.py", status=1),
    )
    assert "No module named 'structlog'" in plain.stderr
    assert (recorded.stdout, programs_own(recorded.stderr)) == (plain.stdout, plain.stderr)
    assert texts(run, "error") == ["ModuleNotFoundError: No module named 'structlog'"]
    assert (run.facts["interpreter"], run.facts.get("tvm")) == (str(bare.python), None)


@pytest.mark.parametrize("is_a_copy", [True, False])
def test_events_of_the_programs_own_structlog_are_recorded(project, bare, is_a_copy):
    bare.link("structlog")
    if is_a_copy:
        project.call("cp", "-rL", bare.packages / "structlog", project.folder)
    run = project.run("import structlog; structlog.get_logger().info('mine')", "--python", bare.python)
    assert texts(run, "log") == ["mine"]


def test_children_join_and_can_record_by_themselves(project, bare):
    bare.link("numpy")
    source = """
        import multiprocessing, os, subprocess, sys
        import tracer

        def say(text):
            tracer.get_logger().info(text)

        if __name__ == "__main__":
            for method in "fork", "spawn":
                (child := multiprocessing.get_context(method).Process(target=say, args=[method])).start()
                child.join()
            subprocess.run([sys.executable, "-c", "import program; program.say('empty')"], env={}, check=True)
            os.system(sys.executable + ''' -c "import program; program.say('shell')" ''')
            with tracer.record(db="inner.db"):
                print("inside")
    """
    run = project.run(source, "--python", bare.python, "--snapshot-every-sec=60")
    assert texts(run, "log") == ["fork", "spawn", "empty", "shell"]
    assert "inside" in [entry.text for entry in tracer.open("inner.db").run().entries()]


def test_runs_of_two_environments_are_of_one_program(project, with_tvm):
    project.write("program.py", KERNEL.format(1.0))
    old = tracer.run("program.py", python=with_tvm.python, log_level=2)
    assert "tracer diff" in project.tracer("run", "--log-level=2", "program.py").stderr
    assert [tensor.values.tolist() for tensor in old.tensors()][-1] == [2.0] * 4
    assert project.json("diff")["same"]


def test_blame_analyses_and_reproduces_with_that_python(project, with_tvm):
    project.write("program.py", KERNEL.format("2.0 if __import__('os').environ.get('IN_OLD') else 1.0"))
    verdict = tracer.blame("program.py", python="old/bin/python", rerun=True)
    assert (verdict.culprit, verdict.not_evaluated) == ("Tidy", [])
    assert "old/bin/python build_files/reproducers/" in str(verdict)
    assert project.call(with_tvm.python, verdict.reproducer).returncode == 1


def test_a_model_needs_the_packages_of_that_environment(project, with_tvm):
    from onnx import parser, save

    graph = "<ir_version: 8, opset_import: ['' : 17]> g (float[2] x) => (float[2] y) { y = Relu(x) }"
    save(parser.parse_model(graph.replace("'", '"')), "model.onnx")
    assert "need the onnx package" in project.refusal("run", "--python=old", "model.onnx")
    with_tvm.link("onnx", "protobuf")
    assert project.tracer("run", "--python=old", "model.onnx").stdout == "y: float32[2]\n"


def test_watch_and_modules(project, bare):
    (bare.packages / "only_there.py").write_text("print('hello')")
    assert next(reruns("-m", "only_there", python=bare.python)).run.status == "ok"
    assert f"no module 'pytest' in this folder or {bare.python}" in project.refusal("run", "--python=old", "-mpytest")


def test_what_is_no_fitting_python_is_refused(project, bare):
    project.write("program.py", "open('ran', 'w')")

    def answering(name, *answer):
        project.write(name, f"#!/bin/sh\necho; echo 'tracer {json.dumps(answer)}'").chmod(0o755)
        return f"./{name}"

    minor = sys.version_info.minor
    for path, message in [
        ("nowhere/python", "there is no nowhere/python"),
        ("", "there is no path"),
        (".", "there is no ./bin/python"),
        ("program.py", "does not start as Python does"),
        ("sh", "does not start as Python does"),
        ("true", "does not start as Python does"),
        (answering("newer", f"3.{minor + 1}.2", "", []), f"install tracer with Python 3.{minor + 1}."),
        (answering("older", "3.9.18", "", []), "is Python 3.9.18. tracer needs 3.11"),
        (answering("pypy", f"3.{minor}.0", ".pypy.so", []), "loads native modules named *.pypy.so"),
    ]:
        assert message in project.refusal("run", "--python", path, "program.py")
    assert "there is no nowhere" in project.refusal("watch", "--python=nowhere", "program.py")
    assert f"needs TVM, which {bare.python} lacks" in project.refusal("blame", "--python=old", "program.py")
    assert not Path("ran").exists() and not Path("log_files").exists()


def test_each_dependency_is_private_or_the_programs():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]["runtime"]
    names = {re.match(r"[\w-]+", each)[0].replace("-", "_") for each in declared}
    assert names - private_imports.DEPENDENCIES == {"ml_dtypes", "numpy"}
