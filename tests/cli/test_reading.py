import difflib
import json
import os
import sys

import numpy as np
import pytest
from harness import ROOT, TRACER
from programs import call_graph, call_kernel, layer, scale_function

import tracer


@pytest.fixture
def compiled(record):
    return record(call_graph, layer(), label="layer")


def test_runs(project, compiled):
    (run,) = project.json("runs")
    assert {key: run[key] for key in ("id", "label", "status", "exit_code")} == {
        "id": 1,
        "label": "layer",
        "status": "ok",
        "exit_code": 0,
    }
    assert run.keys() >= {"command", "started", "seconds"}
    assert project.tracer("runs").stdout.splitlines()[1].split()[:3] == ["1", "layer", "ok"]


def test_show_folds_for_people_and_never_in_json(project, compiled):
    lines = project.json_lines("show")
    assert lines[0].items() >= {"parent": None, "depth": 1, "kind": "compile", "highlight": False}.items()
    assert sum(line["kind"] == "pass" for line in lines) == len(compiled.passes())
    folded, whole = (project.tracer("show", *flag).stdout for flag in ([], ["--all"]))
    assert ("passes changed nothing" in folded, "LoopPartition" in folded, "LoopPartition" in whole) == (
        True,
        False,
        True,
    )
    assert "(x: float32[2, 4]) -> output: float32[2, 8]" in folded


def test_passes(project, compiled):
    (legalize,) = (each for each in project.json("passes") if each["name"] == "LegalizeOps")
    assert legalize.items() >= {"depth": 3, "changed": ["main", "matmul", "relu"], "status": "ok"}.items()
    assert all(each["changed"] for each in project.json("passes", "--changed"))
    assert "tirx.Filter#2" in project.tracer("passes").stdout


def test_passes_count_their_lines(project, compiled):
    (legalize,) = (each for each in project.json("passes", "--lines") if each["name"] == "LegalizeOps")
    before, after = (compiled.ir(**{side: "LegalizeOps"}, function="main").splitlines() for side in ("before", "after"))
    kernels = sum(len(compiled.ir(after="LegalizeOps", function=name).splitlines()) for name in ("matmul", "relu"))
    signs = [line[0] for line in difflib.ndiff(before, after)]
    assert (legalize["added"], legalize["removed"]) == (signs.count("+") + kernels, signs.count("-"))
    assert f"+{legalize['added']} -{legalize['removed']} in main" in project.tracer("passes", "--lines").stdout


def test_ir_and_code(project, compiled):
    legalize = next(each for each in compiled.passes() if each.name == "LegalizeOps")
    for name in ("LegalizeOps", "LegalizeOps#1", legalize.id):
        assert project.tracer("ir", "--after", name, "--function=relu").stdout == compiled.ir(
            after="LegalizeOps", function="relu"
        )
    assert compiled.ir(after="FlattenBuffer") == compiled.ir(after="tirx.FlattenBuffer")
    changes = [
        line
        for line in project.json("ir", "--after=LegalizeOps", "--function=main", "--diff")["text"].splitlines()
        if "matmul" in line
    ]
    assert [(line[0], "R.call_tir" in line) for line in changes] == [("-", False), ("+", True)]
    assert (
        project.json("code", "--function", "relu")["text"] == project.tracer("code", "layer", "--function=relu").stdout
    )


def test_stores_read_as_the_contract_shows(project):
    a, b = np.full((4, 4), 2, "float32"), np.arange(4, dtype="float32")
    with tracer.record(log_level=2, debug_log_from_routines=True):
        call_kernel(scale_function(), a, b, np.zeros_like(a))
    element = ["stores", "--kernel=main", "--buffer=C", "--index=2,3"]
    assert (
        project.tracer(*element).stdout.splitlines()[1].strip()
        == "C[2, 3]{=0.00} = 6.00 = A[2, 3]{=2.00} * B[3]{=3.00}"
    )
    assert "= 6.0000 =" in project.tracer(*element, "--print-decimals-precision=4").stdout
    (store,) = project.json_lines(*element)
    operands = [{"buffer": "A", "index": [2, 3], "value": 2.0}, {"buffer": "B", "index": [3], "value": 3.0}]
    assert store | {"call": 0} == {
        "kernel": "main",
        "call": 0,
        "buffer": "C",
        "index": [2, 3],
        "old": 0.0,
        "new": 6.0,
        "operands": operands,
    }
    assert "Choose from: C" in project.refusal("stores", "--buffer=D")
    assert "C has rank 2" in project.refusal("stores", "--buffer=C", "--index=1")
    assert "whole numbers" in project.refusal("stores", "--index=a")


def test_routine_logs_at_too_low_a_level_get_a_warning(project):
    project.write("program.py", "")
    assert "but log_level is 1" in project.tracer("run", "--debug-log-from-routines", "program.py").stderr
    assert "has no routine logs" in project.tracer("stores").stderr


def test_search_says_where_a_line_comes_and_goes(project):
    with tracer.record():
        tracer.get_logger().info("about to run R.matmul")
        call_graph(layer())
    in_log, in_ir = project.json_lines("search", r"R\.matmul")
    assert (in_log["kind"], in_ir["function"], in_ir["appears"], in_ir["goes"]) == ("log", "main", None, "LegalizeOps")
    assert (
        "relu: appears after LegalizeOps, goes after s_tir.ConvertBlocksToOpaque"
        in project.tracer("search", r"T\.max").stdout
    )
    assert all(
        each["appears"] and "Filter" not in str(each["goes"]) for each in project.json_lines("search", r"T\.max")
    )
    assert "position 2" in project.refusal("search", "a(")


def test_a_pattern_that_runs_away_is_stopped(project, record):
    record(lambda: tracer.get_logger().info("a" * 5000 + "!"))
    assert "ran for over" in project.refusal("search", r"(a|aa)+(a*)*\1$")


def test_names_of_runs(project):
    project.write("one.py", "")
    project.write("two.py", "")
    for arguments in (["--label=x", "one.py"], ["--label=x", "two.py"], ["one.py"]):
        project.tracer("run", *arguments)
    database = tracer.open()
    assert [
        database.run(name).id for name in ("last", "prev", "x", 1, "2", "log_files/debug.db", "log_files/debug.db:x")
    ] == [3, 1, 2, 1, 2, 3, 2]
    assert "prev is run 1, the last earlier run of the same program" in project.tracer("diff", status=3).stdout
    assert project.json("diff", "x", status=3)["runs"] == {"a": 2, "b": 3}
    for label in ("7", "Last", "prev", "a.db:1", ""):
        assert "cannot name a run" in project.refusal("run", "--label", label, "one.py")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["show", "9"], "no run '9' in log_files/debug.db. Choose from: last, prev, layer, 1."),
        (["diff"], "only one run"),
        (["ir", "--after", "Legalize"], "Did you mean LegalizeOps?"),
        (["ir", "--after", "LegalizeOps#2"], "Choose from: LegalizeOps."),
        (["ir", "--after", "StmtSimplify"], "s_tir.StmtSimplify, tirx.StmtSimplify"),
        (["ir", "--after", "LegalizeOps", "--function", "x"], "Choose from: matmul, relu, main."),
        (["ir"], "name one point"),
        (["code", "--function", "main"], "Choose from: matmul, relu."),
        (["shwo"], "Did you mean show?"),
        (["run"], "name a script"),
        (["run", "absent.py"], "there is no script absent.py"),
        (["run", "-m", "absent.module"], "no module 'absent.module'"),
        (["run", "--shape", "x=1", "absent.py"], "are for a model"),
        (["runs", "--log-level"], "needs a value"),
    ],
    ids=str,
)
def test_bad_input_gets_one_line_with_the_choices(project, compiled, arguments, words):
    assert words in project.refusal(*arguments)


def test_logged_text_cannot_steer_the_terminal(project, record):
    for word in ("a", "b"):
        record(
            lambda word: tracer.get_logger().info(f"\x1b[2J{word}\r\x9b", **{"\x1b]0;": "\x07"}), word, label="\x1b[31m"
        )
    for arguments, status in [(["show"], 0), (["runs"], 0), (["diff"], 1), (["search", "2J"], 0)]:
        output = project.tracer(*arguments, status=status, text=False).stdout.decode()
        assert ("\\x1b" in output, set(output) & set("\x1b\r\x9b\x07")) == (True, set())


def test_a_closed_pipe_ends_a_command_quietly(project, compiled):
    done = project.call("bash", "-o", "pipefail", "-c", f"{sys.executable} -m tracer code | true")
    assert (done.returncode, done.stderr) == (0, "")


def test_reading_never_imports_tvm(project, compiled):
    project.write("trap/tvm.py", "raise SystemExit('TVM was imported')")
    commands = ["runs", "show", "passes", "ir --after LegalizeOps", "code", "stores", "diff 1 1", "search x", "config"]
    for command in commands:
        assert project.call(*TRACER, *command.split(), env={"PYTHONPATH": "trap"}).returncode == 0


def test_debug_files_go_to_a_new_folder_in_build_dir(project, record):
    project.write("out/debug-1/mine.txt", "mine")
    run = record(call_graph, layer(), build_dir="out", output_debug_files_in_build_directory=True)
    names = sorted(os.listdir("out/debug-1.2"))
    assert (names[:2], names[-1][3:], os.listdir("out/debug-1")) == (
        ["000_input.py", "001_LegalizeOps.py"],
        "_code.ll",
        ["mine.txt"],
    )
    assert (project.folder / "out/debug-1.2" / names[1]).read_text() == run.ir(after="LegalizeOps")


def test_the_demo_names_the_pass_the_function_and_the_element(project):
    for extra in ([], ["--expand"]):
        project.tracer("run", ROOT / "examples/low_rank_layer.py", *extra)
    found = json.loads(project.tracer("diff", "--json", status=1).stdout)
    assert found["ir"] == {"pass": "ExpandMatmulOfSum", "function": "main"}
    assert [node["name"] for node in found["value"].pop("nodes")] == ["weight", "y"]
    assert found["value"] == {"kernel": "main", "buffer": "output", "index": [1, 0], "a": 8 * 200 * 48.5, "b": "inf"}
    text = project.tracer("diff", status=1).stdout
    assert text.startswith("run 2 differs from run 1\n")
    assert "R.matmul" in project.tracer(*text.splitlines()[-1].split()[2:]).stdout


def test_a_reader_leaves_no_file_beside_the_database(project):
    project.run("print('a')")
    for command in ("show", "diff 1 1", "report", "search a"):
        project.tracer(*command.split())
        assert [each.name for each in project.folder.glob("log_files/*")] == ["debug.db"]
