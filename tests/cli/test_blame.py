import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from harness import ROOT, TRACER, wait_until

import tracer
from tracer.diagnosis.redaction import Redactor
from tracer.diagnosis.verdict import Verdict

PROGRAM = """
import sys
import numpy as np, tvm, tvm_ffi
from tvm import te, tirx

@tirx.transform.prim_func_pass(opt_level=0, name="Tidy")
def tidy(function, *_):
    return function.with_body(tvm_ffi.structural_map(function.body, [(tirx.Sub, lambda node: node.b - node.a)]))

a = te.placeholder((4,), "float32", "A")
module = tidy(tvm.IRModule({"main": te.create_prim_func([a, te.compute((4,), lambda i: a[i] - 1.0, "B")])}))
tvm.compile(module, "llvm")["main"](tvm.runtime.tensor(np.float32([1, 3, 5, 7])), tvm.runtime.empty((4,), "float32"))
print("done with", sys.argv[1:])
"""
SOFTMAX = '<ir_version: 9, opset_import: ["": 18]> g (float[n, 16] x) => (float[n, 16] y) { y = Softmax(x) }'


def test_the_verdict_the_record_and_the_reproducer(project):
    project.write("program.py", PROGRAM)
    done = project.tracer("blame", "--json", "program.py", "--timeout", status=1)
    verdict = json.loads(done.stdout)
    assert done.stderr.count("done with ['--timeout']") == 1
    expected = {"failure": "wrong_result", "stage": "pass", "pass": "Tidy", "function": "main"}
    assert verdict.items() >= (expected | {"index": [1], "expected": 2.0, "actual": -2.0}).items()

    (note,) = [entry for entry in project.last().entries() if entry.kind == "note"]
    assert note.fields["blame"] == verdict
    assert note.text.startswith("the pass Tidy breaks main\n")
    assert "- " in project.tracer("ir", "--after", verdict["pass_use"], "--diff").stdout

    script = Path(verdict["reproducer"])
    assert script.parent.parent == project.folder / "build_files/reproducers"
    assert "tracer" not in script.read_text()
    assert "B\\[1\\] is -2, not 2" in script.with_name("README.md").read_text()
    failed = project.python(script)
    assert failed.returncode == 1
    assert "Mismatched elements: 3 / 4" in failed.stderr
    script.write_text(script.read_text().replace("node.b - node.a", "node.a - node.b"))
    assert project.python(script).returncode == 0


def test_the_program_runs_once_unless_it_may_be_rerun(project):
    prologue = 'import sys; print("ran", file=open("runs.txt", "a")); open("out.txt", "w").write(sys.stdin.read())'
    dumping = PROGRAM.replace("    return", '    print("dumped", file=open("dump.txt", "a"), flush=True)\n    return')
    project.write("program.py", prologue + dumping)
    text = " ".join(project.tracer("blame", "program.py", input="results", status=1).stdout.split())
    assert "with that, the kept module gives the right result for the kept inputs runs the program ran once" in text
    assert "reproduce.py" in text
    assert [Path(name).read_text() for name in ("runs.txt", "out.txt", "dump.txt")] == ["ran\n", "results", "dumped\n"]

    text = project.tracer("blame", "--rerun", "program.py", input="", status=1).stdout
    assert "blame ran the program again 1 time\n" in text
    assert Path("runs.txt").read_text() == "ran\n" * 3


def test_what_is_stored_and_written_is_as_private_as_the_database(project):
    home = str(project.folder)
    project.write("first.py", "")
    project.tracer("run", "first.py")
    Path("log_files/debug.db").chmod(0o600)
    uses_home = PROGRAM.replace("    return", "    assert str(FOLDER) == os.path.expanduser('~/data')\n    return")
    script = project.write("program.py", f"import os, pathlib\nFOLDER = pathlib.Path.home() / 'data'{uses_home}")
    verdict = json.loads(project.tracer("blame", "--json", script, env={"HOME": home}, status=1).stdout)

    (note,) = [entry for entry in project.last().entries() if entry.kind == "note"]
    assert home not in note.text + json.dumps(note.fields)
    assert note.fields["blame"]["place"].startswith("~/program.py:")
    folder = Path(verdict["reproducer"]).parent
    assert not [file for file in folder.iterdir() if home.encode() in file.read_bytes()]
    assert {each.stat().st_mode & 0o077 for each in [folder, *folder.iterdir()]} == {0}


def test_secrets_are_what_the_stored_command_hides():
    given = ["--token", "hunter2", "--db=sql://me:it's@host/x", "--max-tokens", "64"]
    redactor = Redactor.of(given)
    assert redactor.text("hunter2, it's and 64 for me") == "***, *** and 64 for me"
    source = redactor.source("options = ['Bearer hunter2', 64, b'hunter2']")
    assert source == "options = ['Bearer ***', 64, b'*******']"


def test_a_system_that_refuses_a_limit_on_memory(project):
    """macOS does."""
    project.write(
        "system/resource.py",
        """
        import importlib.machinery, importlib.util, os, sys

        others = [each for each in sys.path if each != os.path.dirname(__file__)]
        spec = importlib.machinery.BuiltinImporter.find_spec("resource")
        real = importlib.util.module_from_spec(spec or importlib.machinery.PathFinder.find_spec("resource", others))
        real.__spec__.loader.exec_module(real)
        globals().update({name: value for name, value in vars(real).items() if not name.startswith("_")})

        def setrlimit(kind, limits):
            if kind == real.RLIMIT_DATA:
                open("refused", "w").close()
                raise ValueError("current limit exceeds maximum limit")
            real.setrlimit(kind, limits)
        """,
    )
    project.write("program.py", PROGRAM)
    done = project.tracer("blame", "program.py", env={"PYTHONPATH": str(project.folder / "system")}, status=1)
    assert done.stdout.startswith("the pass Tidy breaks main")
    assert Path("refused").exists() or "resource" in sys.builtin_module_names


def test_the_python_in_the_docs(project):
    project.write("train.py", PROGRAM)
    onnx.save(onnx.parser.parse_model(SOFTMAX), "model.onnx")
    np.save("y.npy", np.full((1, 16), 1 / 16))
    np.save("x.npy", np.ones((1, 16), "float32"))
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs/blame.md").read_text(), re.DOTALL)[0]
    project.write("page.py", code)
    done = project.python("page.py")
    assert (done.returncode, done.stdout) == (0, "1 Tidy main\nnothing_wrong\n"), done.stderr
    assert "done with ['--epochs', '1']" in done.stderr
    assert tracer.open().run("half").id == 2


def test_a_model_that_is_refused_leaves_no_run(project):
    project.write("model.onnx", "not a model")
    assert "not an ONNX model" in project.refusal("blame", "model.onnx")
    assert project.json("runs") == []


def test_a_hang_ends_with_the_programs_children(project):
    project.write("program.py", "import subprocess; subprocess.run(['sleep', '600'])")
    # The child holds the pipe, so this returns only if that is gone too.
    done = project.tracer("blame", "--timeout", "1", "program.py", status=3)
    assert done.stdout.startswith("could not tell why it hangs\n")
    assert project.last().status == "killed"


def test_a_terminated_blame_ends_the_program(project):
    project.write("program.py", "import time; print('begun', flush=True); time.sleep(600)")
    blame = project.start(*TRACER, "blame", "program.py", stderr=subprocess.PIPE)
    assert blame.stderr.readline() == "begun\n"
    wait_until(lambda: len(os.listdir(f"/proc/{blame.pid}/task")) > 1)  # It has begun to follow the run.
    time.sleep(0.5)
    blame.terminate()
    blame.communicate(timeout=100)  # The program's output would keep the pipe open.
    assert blame.returncode == 143


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a script"),
        (["absent.py"], "there is no script absent.py"),
        (["--timeout", "inf", "program.py"], "the timeout cannot be inf"),
        (["--timeout", "0", "program.py"], "the timeout cannot be 0"),
        (["--expect", "absent.npy", "program.py"], "cannot read absent.npy"),
        (["--expect", "program.py", "program.py"], "not a whole .npy file"),
    ],
)
def test_bad_input(project, arguments, message):
    project.write("program.py", "")
    assert message in project.refusal("blame", *arguments)


def test_users_text_stays_text():
    name = "<script>\x1b[2J```*"
    verdict = Verdict("culprit", f"the pass {name} breaks main", details=[name], change=[f"- {name}"])
    assert "<script" not in verdict._repr_html_()
    assert verdict._repr_html_().count("&lt;script&gt;") == 3
    assert "\x1b" not in str(verdict) + verdict.markdown()
    assert "````diff\n- <script>" in verdict.markdown()
    assert verdict.markdown().count("\\<script\\>") == 2


def test_the_command_starts_without_tvm():
    code = "import sys, tracer.cli.blame; sys.exit('tvm' in sys.modules or 'numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
