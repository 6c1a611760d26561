import contextlib
import io
import os
import termios

import pytest
from harness import TRACER, paths, texts

import tracer

PRINTS = """
    import ctypes, os, sys, threading, tracer
    with tracer.scope("python"):
        print("one")
        print("two", file=sys.stderr)
    with tracer.scope("native"):
        ctypes.CDLL(None).printf(b"three, with no line end")
    with tracer.scope("program"):
        os.system("echo four")
    print("five")
"""


def test_output_is_recorded_under_the_open_scope(project):
    run = project.run(PRINTS)
    assert paths(run, "output") == [
        "python/one",
        "python/two",
        "native/three, with no line end",
        "program/four",
        "five",
    ]
    one, two, *_ = (entry for entry in run.entries() if entry.kind == "output")
    assert (one.fields, one.line, two.fields) == ({"stream": "stdout"}, 3, {"stream": "stderr"})


def test_never_capture_stdout(project):
    project.write("program.py", PRINTS)
    assert "five" in project.tracer("run", "--never-capture-stdout", "program.py").stdout
    assert (texts(project.last(), "output"), len(texts(project.last(), "scope"))) == ([], 3)


def test_threads_that_print_at_once_do_not_mix(project):
    run = project.run(
        """
        import threading, tracer
        def work(name):
            with tracer.scope(name):
                for n in range(200):
                    print(name, n)
        for name in "abc":
            threading.Thread(target=work, args=[name]).start()
        """,
        env={"PYTHONUNBUFFERED": "1"},
    )
    assert sorted(paths(run, "output")) == sorted(f"{name}/{name} {n}" for name in "abc" for n in range(200))


def test_record_captures_and_then_gives_the_output_back(project):
    project.write(
        "program.py",
        "import os, tracer\nprint(0)\nwith tracer.record():\n    print(1)\n    os.system('echo 2')\nprint(3)",
    )
    assert project.python("program.py").stdout.split() == ["0", "1", "2", "3"]
    assert texts(project.last(), "output") == ["1", "2"]


def test_a_replaced_stdout_as_in_a_notebook_is_recorded():
    with contextlib.redirect_stdout(io.StringIO()) as shown, tracer.record() as run:
        print("in a cell")
    assert (shown.getvalue(), texts(run, "output")) == ("in a cell\n", ["in a cell"])


def test_tvms_warnings_are_logs_under_their_pass(project):
    run = project.run(
        """
        import tvm
        from tvm import relax
        builder = relax.BlockBuilder()
        x, at = relax.Var("x", relax.TensorType((4,), "float32")), relax.Var("at", relax.TensorType((2,), "int64"))
        with builder.function("main", [x, at]):
            builder.emit_func_output(relax.op.take(x, at, axis=0))
        relax.transform.LegalizeOps()(builder.get())
        """,
        '--loggers=[{"name": "tvm", "filename": "tvm.log"}]',
    )
    (warning,) = (entry for entry in run.entries() if entry.kind == "log")
    assert (warning.logger, warning.level) == ("tvm", "warning")
    assert paths(run, "log")[0].startswith("LegalizeOps/Fast mode")
    assert "Fast mode" in (project.folder / "log_files/tvm.log").read_text()


def test_a_stem_of_a_dash_prints_the_run_and_keeps_no_file(project):
    project.write("program.py", "import tracer; tracer.get_logger().info('hello', n=1)")
    (project.folder / "tmp").mkdir()
    done = project.tracer("run", "--log-file-stem=-", "program.py", env={"TMPDIR": str(project.folder / "tmp")})
    assert "info hello n=1" in done.stdout
    assert (sorted(os.listdir()), os.listdir("tmp")) == (["program.py", "tmp"], [])


def test_log_dir_and_stem_name_the_database(project):
    project.write("program.py", "")
    project.tracer("run", "--log-dir=elsewhere", "--log-file-stem=mine", "program.py")
    assert os.listdir("elsewhere") == ["mine.db"]


def on_a_terminal(project, *arguments, **environment):
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (30, 111))
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    process = project.start(*TRACER, *arguments, env=os.environ | {"TERM": "xterm"} | environment, **streams)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):
        while data := os.read(screen, 65536):
            shown += data
    os.close(screen)
    assert process.wait() == 0
    return shown.decode()


def test_a_terminal_stays_a_terminal(project):
    project.write(
        "program.py", "import os, sys; print(sys.stdout.isatty(), sys.stderr.isatty(), os.get_terminal_size().columns)"
    )
    assert on_a_terminal(project, "run", "program.py").startswith("True True 111\r\ntracer: ")
    assert texts(project.last(), "output") == ["True True 111"]
    assert "\x1b[" in on_a_terminal(project, "show")
    assert "\x1b[" not in on_a_terminal(project, "show", NO_COLOR="1")


@pytest.mark.parametrize("flag", ["--progress", "--no-progress"])
def test_progress_shows_during_a_long_compile(project, flag):
    project.write(
        "program.py",
        """
        import time, tvm
        tvm.transform.module_pass(lambda module, _: time.sleep(1.5) or module, opt_level=0, name="Slow")(tvm.IRModule())
        print("done")
        """,
    )
    shown = on_a_terminal(project, "run", flag, "program.py")
    assert ("running the pass Slow\r\x1b[Kdone" in shown) == (flag == "--progress")
    assert texts(project.last(), "output") == ["done"]


def test_a_last_line_without_its_newline_is_marked(project):
    run = project.run("print('one'); print('two', end='')")
    assert [(each.text, each.fields.get("unended")) for each in run.entries()] == [("one", None), ("two", True)]
