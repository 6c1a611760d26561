import os
import shutil
import time
from pathlib import Path

import onnx
import pytest
from harness import TRACER, texts, wait_until
from programs import WEIGHTS, save_model

import tracer
from tracer import watch as watching


@pytest.fixture
def program(project):
    project.write("parts/helper.py", "VALUE = 1")
    project.write("program.py", "import json, parts.helper\nprint('value', parts.helper.VALUE)")


def printed(rerun):
    return tuple(rerun["diff"]["log"].values())


@pytest.mark.parametrize("options", [[], ["--poll"]], ids=["events", "poll"])
def test_each_way_of_saving_gives_one_run(project, program, watch, options):
    watcher = watch(*options, "--watch-debounce-ms=500", "program.py")
    assert watcher.next() == {"run": 1, "status": "ok", "saved": [], "diff": None}
    project.write("parts/helper.py", "VALUE = 2")
    assert printed(rerun := watcher.next()) == ("value 1", "value 2") and rerun["saved"] == ["parts/helper.py"]
    os.replace(project.write("parts/.helper.py.tmp", "VALUE = 3"), "parts/helper.py")
    assert printed(watcher.next()) == ("value 2", "value 3")
    for value in range(4, 10):
        project.write("parts/helper.py", f"VALUE = {value}")
        project.write("program.py", f"import parts.helper\nprint('value', parts.helper.VALUE, {value})")
        time.sleep(0.03)
    assert printed(watcher.next()) == ("value 3", "value 9 9")
    project.write("unrelated.py", "")
    assert watcher.is_quiet() and (watcher.stop(), project.last().id) == (130, 4)


def test_cached_bytecode_hides_no_edit(project, program, watch):
    project.python("program.py")
    watcher, before = watch("program.py"), os.stat("parts/helper.py")
    watcher.next()
    os.utime(project.write("parts/helper.py", "VALUE = 2"), ns=(before.st_atime_ns, before.st_mtime_ns ^ 1))
    assert printed(watcher.next()) == ("value 1", "value 2")


def test_a_save_kills_the_run_and_what_it_started(project, watch):
    project.write("helper.py", "SECONDS = 100")
    source = """
        import helper, signal, subprocess, time
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        print("child", subprocess.Popen(["sleep", str(helper.SECONDS)]).pid, "started", flush=True)
        time.sleep(helper.SECONDS)
    """
    project.write("program.py", source)
    watcher = watch("program.py")
    watcher.await_words("started")
    project.write("helper.py", "SECONDS = 0")
    assert [(each["run"], each["status"]) for each in (watcher.next(), watcher.next())] == [(1, "killed"), (2, "ok")]
    status = Path("/proc", texts(tracer.open().run(1), "output")[0].split()[1], "status")
    assert not status.exists() or "zombie" in status.read_text()
    project.write("helper.py", "SECONDS = 100")
    watcher.await_words("started", 3)
    assert (watcher.stop(), project.last().status) == (130, "killed")


def test_it_outlasts_bad_edits_and_a_folder_made_anew(project, program, watch):
    watcher = watch("program.py")
    watcher.next()
    source = Path("program.py").read_text()
    project.write("program.py", "def (")
    assert watcher.next()["status"] == "failed"
    project.write("program.py", source + "\nimport absent")
    assert watcher.next()["diff"]["runs"] == {"a": 1, "b": 3}
    project.write("absent.py", "")
    assert watcher.next()["status"] == "ok"
    shutil.rmtree("parts")
    assert watcher.is_quiet()
    for value in (2, 3):
        project.write("parts/helper.py", f"VALUE = {value}")
        assert printed(watcher.next())[1] == f"value {value}"


def test_it_outlasts_its_own_folder(project, watch, monkeypatch):
    project.write("work/program.py", "print(1)")
    watcher = watch("work/program.py")
    watcher.next()
    monkeypatch.chdir(project.folder.parent)
    shutil.rmtree(project.folder)
    project.write("work/program.py", "print(2)")
    assert (watcher.next()["status"], texts(project.last(), "output")) == ("ok", ["2"])


def test_the_settings_file_is_read_again(project, program, watch):
    watcher = watch("--print-decimals-precision=5", "program.py")
    watcher.next()
    project.write("tracer.toml", "log_level = 2\nprint_decimals_precision = 1")
    assert watcher.next()["diff"]["settings"] == [{"name": "log_level", "a": 1, "b": 2}]
    project.write("tracer.toml", "log_levle = 2")
    watcher.await_words("Did you mean log_level?")
    project.write("tracer.toml", "log_level = 3\nkeep_runs = 1")
    assert watcher.next()["diff"]["runs"] == {"a": 2, "b": 3}


def test_a_settings_file_that_appears_takes_over(project, watch, monkeypatch):
    def change():
        rerun = watcher.next()
        return rerun["saved"], [each["b"] for each in rerun["diff"]["settings"]]

    above = project.write("pyproject.toml", "[project]")
    project.write("work/program.py", "")
    monkeypatch.setattr(project, "folder", project.folder / "work")
    watcher = watch("program.py")
    watcher.next()
    above.write_text("[project]\nname = 'other'")
    assert watcher.is_quiet()
    above.write_text("[tool.tracer]\nlog_level = 2")
    assert change()[1] == [2]
    project.write("pyproject.toml", "[tool.tracer]\nlog_level = 3")
    assert change() == (["pyproject.toml"], [3])
    project.write("tracer_config", "log_level=2")
    assert change() == (["tracer_config"], [2])
    project.write("tracer.json", "{}")
    assert watcher.is_quiet()


def test_a_named_settings_file_stays_the_one(project, program, watch):
    project.write("tracer.toml", "log_level = 2")
    watcher = watch("--config=tracer.toml", "program.py")
    watcher.next()
    project.write("tracer_config", "log_level=3")
    assert watcher.is_quiet()
    project.write("parts/helper.py", "VALUE = 2")
    assert watcher.next()["diff"]["settings"] == []


def test_no_output_in_a_watched_folder_starts_a_run(project, watch):
    project.write("data/input.txt", "1")
    project.write("program.py", "print(open('data/input.txt').read(), file=open('data/output.py', 'w'))\nprint('ran')")
    watcher = watch("--watch-paths=.", "--debug-backend=html", "program.py", told="told.txt")
    assert watcher.next()["status"] == "ok" and watcher.is_quiet()
    project.write("data/input.txt", "2")
    assert watcher.next()["saved"] == ["data/input.txt"] and watcher.is_quiet()


def test_watch_paths_take_the_place_of_the_programs_files(project, program, watch):
    project.write("trigger", "")
    watcher = watch("--watch-paths=trigger", "program.py")
    watcher.next()
    project.write("parts/helper.py", "VALUE = 2")
    assert watcher.is_quiet()
    project.write("trigger", "now")
    assert printed(watcher.next()) == ("value 1", "value 2")


def test_a_save_is_noticed_when_every_event_is_lost(project, program, monkeypatch):
    monkeypatch.setattr(watching.hints.Hints, "on_any_event", lambda *_: None)
    reruns = watching.reruns("program.py", label="watched")
    next(reruns)
    project.write("parts/helper.py", "VALUE = 2")
    rerun = next(reruns)
    reruns.close()
    assert (rerun.run.label, rerun.comparison.log.b) == ("watched", "value 2")


def test_the_edit_stands_beside_its_effect_on_the_ir(project, with_torch):
    # The module that hides PyTorch would be watched too.
    source = """
        import tvm
        from tvm import te
        a = te.placeholder((4,), name="A")
        tvm.compile(te.create_prim_func([a, te.compute((4,), lambda i: a[i] * {})]), "llvm")
    """
    project.write("program.py", source.format("2.0"))
    with open("told", "w") as told:
        process = project.start(*TRACER, "watch", "program.py", stdout=told, stderr=told)
    try:
        wait_until(lambda: "watching 1 file" in Path("told").read_text())
        project.write("program.py", source.format("3.0"))
        wait_until(lambda: Path("told").read_text().count("watching") == 2)
    finally:
        process.terminate()
        process.wait()
    edit, ir = Path("told").read_text().partition("edit      program.py:4\n")[2].split("\nIR   ")
    assert ["* 2.0" in edit, "* 3.0" in edit, "T.float32(2.0)" in ir, "T.float32(3.0)" in ir] == [True] * 4
    (change,) = project.json("diff", status=1)["edits"]
    assert (change["line"], change["added"]) == (4, Path("program.py").read_text().splitlines()[3:])
    tracer.open().prune(keep_runs=1, apply=True)
    assert tracer.open().check() == []


def test_a_model_is_watched(project, watch):
    save_model("model.onnx")
    watcher = watch("model.onnx", "--shape", "x=2,4", "--shape", "mask=2,8")
    assert watcher.next()["status"] == "ok"
    save_model("model.onnx", "Neg")
    assert watcher.next()["diff"]["ir"] is not None


def test_a_models_external_weights_are_watched(project, watch):
    model = onnx.load(save_model("model.onnx"))
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    watcher = watch("model.onnx", "--shape", "x=2,4", "--shape", "mask=2,8")
    assert watcher.next()["status"] == "ok"
    (-WEIGHTS).tofile("weights.bin")
    assert (rerun := watcher.next())["saved"] == ["weights.bin"] and rerun["diff"]["ir"] is not None


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.py"], "there is no script absent.py"),
        (["--watch-paths=absent", "program.py"], "there is no absent to watch"),
        (["--label=x"], "are for a program"),
    ],
)
def test_bad_input_at_the_start_is_refused(project, program, arguments, words):
    assert words in project.refusal("watch", *arguments)
