"""`--skip`, `--replace` and `tracer edit`."""

import json
import re
import shutil
import sys

import numpy as np
import pytest
import tvm
from harness import need

import tracer
import tracer.watch
from tracer.store.format.scripts import parsable

PROGRAM = """
    import sys
    import numpy as np
    import tvm
    from tvm import relax
    from tvm.script import relax as R

    @R.function
    def main(x: R.Tensor((2, 4), "float32")):
        with R.dataflow():
            add = R.add(x, R.const(np.arange(4, dtype="float32")))
            y = R.add(R.multiply(add, add), R.const(np.full(4, 10, "float32")))
            R.output(y)
        return y

    written = tvm.IRModule({"main": main})
    with tvm.transform.PassContext(required_pass=["FuseOps"] * ("required" in sys.argv)):
        module = relax.get_pipeline("zero")(relax.transform.CanonicalizeBindings()(written))
    try:
        executable = tvm.compile(module, "c" if "c" in sys.argv else "llvm")
    except Exception:
        print("the program goes on")
    machine = relax.VirtualMachine(executable, tvm.cpu())
    print(machine["main"](tvm.runtime.tensor(np.full((2, 4), 3, "float32"))).numpy()[0].tolist())
    print(written["main"].same_as(main))
"""
SUM = 3 + np.arange(4.0)


def printed(values):
    return f"{values.tolist()}\nTrue\n"


def edited(project, text, old, new, name="edit.txt"):
    assert old in text
    (project.folder / name).write_text(text.replace(old, new))
    return 1 + text[: text.index(old)].count("\n")


@pytest.mark.parametrize("arguments", [[], ["required"]])
def test_a_pass_is_left_out_however_it_is_called(project, arguments):
    project.run(PROGRAM)
    skips = "--skip", "FuseOps", "--skip", "CanonicalizeBindings", "--skip", "StmtSimplify#1"
    done = project.tracer("run", *skips, "program.py", *arguments)
    assert done.stdout == printed(SUM**2 + 10)
    run = project.last()
    names = [each.name for each in run.passes(changed=True)]
    assert "FuseOps" not in names and "CanonicalizeBindings" not in [each.name for each in run.passes()]
    assert "fused" not in run.code() and "fused" in tracer.open().run("1").code()
    assert run.experiment == ["--skip FuseOps", "--skip CanonicalizeBindings", "--skip 'StmtSimplify#1'"]


def test_an_edit_of_the_ir_takes_effect_and_is_marked_and_kept(project):
    plain = project.run(PROGRAM, "--label=baseline")
    edited(project, plain.ir(after="LegalizeOps"), "] * add", "] - add")
    text = "\ufeff" + (project.folder / "edit.txt").read_text().replace("\n", "\r\n")
    (project.folder / "edit.txt").write_text(text, newline="")
    done = project.tracer("run", "--label=baseline-too", "--replace", "LegalizeOps=edit.txt", "program.py")
    assert done.stdout == printed(SUM - SUM + 10)
    assert "run 2, an experiment, ok" in done.stderr
    result = project.json("diff", status=1)
    assert result["ir"] == {"pass": "LegalizeOps", "function": "multiply"}
    assert result["experiments"] == {"a": None, "b": ["--replace LegalizeOps=edit.txt"]}
    for command in (["runs"], ["show"], ["report"]):
        assert "[experiment: --replace LegalizeOps=edit.txt]" in project.tracer(*command).stdout

    (project.folder / "edit.txt").unlink()
    again = tracer.edit(project.last(), after="FuseOps", editor=lambda _: None)
    assert again.tensors()[-1].max == 10  # The first edit was kept with its run.
    done = project.tracer("run", "--prev-run-prefix=baseline", "program.py")
    assert "run 4 is the same as run 1" in done.stderr
    assert project.json("diff")["runs"] == {"a": 1, "b": 4}


def changing(old, new):
    def editor(file):
        text = file.read_text()
        assert old in text
        file.write_text(text.replace(old, new))

    return editor


UNFUSED = PROGRAM.replace('relax.get_pipeline("zero")', "")


def test_an_edit_of_an_experiment_at_an_earlier_pass_is_not_lost(project):
    first = tracer.edit(project.run(UNFUSED), after="FlattenBuffer", editor=changing("] * ", "] + "))
    assert first.tensors()[-1].max == (SUM + SUM + 10).max()
    second = tracer.edit(first, after="LegalizeOps", editor=changing("] + ", "] - "))
    assert second.tensors()[-1].min == (2 * (3 - np.arange(4)) - 10).min()
    edit = project.write("same.sh", '#!/bin/sh\nsed -i "s/] \\* /] - /" "$1"\n')
    edit.chmod(0o755)
    done = project.tracer("edit", first.id, "--after", "LegalizeOps", env={"VISUAL": str(edit)}, status=2)
    assert "would overwrite what --replace LegalizeOps=" in done.stderr and "does to multiply" in done.stderr


def test_a_second_file_does_not_undo_the_first(project):
    plain = project.run(UNFUSED)
    edited(project, plain.ir(after="LegalizeOps"), "] + ", "] - ", "early.txt")
    edited(project, plain.ir(after="FlattenBuffer"), "] * ", "] + ", "late.txt")
    options = "--replace", "LegalizeOps=early.txt", "--replace", "FlattenBuffer=late.txt"
    assert "may undo --replace LegalizeOps" in project.tracer("run", *options, "program.py", status=2).stderr
    code = "--replace", f"code={project.write('code.ll', plain.code())}"
    assert "may undo" in project.tracer("run", *options[:2], *code, "program.py", status=2).stderr
    edited(project, plain.ir(after="FlattenBuffer", function="multiply"), "] * ", "] + ", "late.txt")
    assert project.tracer("run", *options, "program.py").stdout == printed(2 * (3 - np.arange(4.0)) - 10)


def test_an_edit_before_fusion_is_not_lost_under_one_after_it(project):
    first = tracer.edit(project.run(PROGRAM), after="FuseTIR", editor=changing("] + ", "] - "))
    editor = {"VISUAL": "sed -i 's/] [*] /] + /'"}
    done = project.tracer("edit", first.id, "--after", "LegalizeOps", env=editor, status=2)
    assert "does to fused_add_multiply_add" in done.stderr


def test_two_builds_with_one_name_are_each_edited(project):
    source = """
        import numpy as np, tvm
        from tvm import te

        for number in (10.0, 100.0):
            A = te.placeholder((1,), name="A")
            kernel = tvm.compile(te.create_prim_func([A, te.compute((1,), lambda i: A[i] + number)]), "llvm")
            kernel(*(tvm.runtime.tensor(np.ones(1, "float32")) for _ in range(2)))
    """
    first = tracer.edit(project.run(source), after="FlattenBuffer#2", editor=changing("100.0", "200.0"))
    second = tracer.edit(first, after="FlattenBuffer#1", editor=changing("10.0", "20.0"))
    assert [each.max for each in second.tensors() if each.role == "output"] == [21, 201]


def test_edited_code_hides_no_edit_of_the_ir(project):
    experiment = tracer.edit(project.run(PROGRAM), code=True, editor=changing(" = fadd ", " = fsub "))
    assert "would hide a change of its IR" in project.refusal("edit", experiment.id, "--after", "FuseOps")


def test_an_edit_may_have_comments_at_the_margin_and_plain_python(project):
    text = project.run(PROGRAM).ir(after="LegalizeOps").replace("] * add", "] - add") + "\ndef helper(): ...\n"
    edited(project, text, "                T.reads(", "#                T.reads(")
    done = project.tracer("run", "--replace", "LegalizeOps=edit.txt", "program.py")
    assert done.stdout == printed(SUM - SUM + 10)


def test_a_misspelt_function_is_no_plain_run(project):
    line = edited(project, project.run(PROGRAM).ir(after="LegalizeOps"), "def multiply(", "def multipy(")
    message = project.refusal("run", "--replace", "LegalizeOps=edit.txt", "program.py")
    assert f"edit.txt:{line - 1}: the module has no function multipy" in message and "multiply" in message


def test_llvm_ir_that_parses_but_cannot_run_is_refused_with_its_line(project):
    code = project.run(PROGRAM).code()
    product = re.search(r"= fmul (<\d+ x float>|float) (%\w+)", code)
    later = re.search(r"(%\w+) = fadd ", code[product.end() :])[1]
    line = edited(project, code, product[0], f"= fmul {product[1]} {later}")
    command = "run", "--replace", "code=edit.txt", "program.py"
    assert f"edit.txt:{line}: Instruction does not dominate all uses" in project.refusal(*command)
    line = edited(project, code, "\nattributes #0 ", "\ndeclare float @nowhere(float)\nattributes #0 ")
    assert f"edit.txt:{line + 1}: nothing that the program has loaded defines nowhere" in project.refusal(*command)


def test_one_function_is_edited_with_its_constants_and_the_programs_module_stays(project):
    plain = project.run(PROGRAM)
    edited(project, plain.ir(after="CanonicalizeBindings", function="main"), "R.multiply", "R.add")
    done = project.tracer("run", "--replace", "CanonicalizeBindings=edit.txt", "program.py")
    assert done.stdout == printed(SUM + SUM + 10)


def test_an_unedited_round_trip_at_every_pass_gives_the_same(project):
    plain, options = project.run(PROGRAM), []
    passes = plain.passes(changed=True)
    packed = next(each.id for each in passes if each.name == "tirx.MakePackedAPI")
    for number, each in enumerate(passes):
        # TVM cannot parse a kernel once it is packed.
        if (text := plain.ir(after=each.id)) and each.id < packed and "num_args" not in text:
            options += ["--replace", f"{each.reference}={project.write(f'{number}.txt', text)}"]
    assert len(options) > 30
    done = project.tracer("run", *options, "--replace", f"code={project.write('code', plain.code())}", "program.py")
    assert done.stdout == printed(SUM**2 + 10)
    project.tracer("diff", "--only", "values")


def test_an_edited_kernel_keeps_its_texts_of_several_lines(project):
    source = r"""
        import numpy as np, tvm
        from tvm.script import tirx as T

        @T.prim_func(s_tir=True)
        def main(A: T.Buffer((1,), "float32")):
            assert A[0] > 0, "not\npositive"
            T.call_extern("int32", "puts", "one\ntwo")
            T.call_extern("int32", "puts", "one\ntwo")
            T.call_extern("int32", "puts", "three\nfour")
            A[0] = A[0] + A[0]

        tvm.compile(main, "llvm")(values := tvm.runtime.tensor(np.full(1, 3, "float32")))
        print(values.numpy())
    """
    edited(project, project.run(source).ir(after="BindTarget"), "] + A", "] * A")
    done = project.tracer("run", "--replace", "BindTarget=edit.txt", "program.py")
    assert sorted(done.stdout.split()) == ["[9.]", "four", "one", "one", "three", "two", "two"]


@pytest.mark.parametrize("function", [None, "fused_add_multiply_add"])
@pytest.mark.parametrize(
    ("target", "old", "new", "wrong"),
    [("llvm", " = fadd ", " = fsub ", " = fudge "), ("c", "] + ", "] - ", "] + + ) ")],
)
def test_generated_code_is_edited(project, function, target, old, new, wrong):
    need("cc")
    project.write("program.py", PROGRAM)
    project.tracer("run", "program.py", target)
    code = project.last().code(function=function)
    edited(project, code, old, new)
    assert project.tracer("run", "--replace", "code=edit.txt", "program.py", target).stdout != printed(SUM**2 + 10)
    result = project.json("diff", status=1)
    assert result["code"] == {"function": "fused_add_multiply_add"} and not result["not_compared"]
    line = edited(project, code, old, wrong)
    assert f"edit.txt:{line}: " in project.refusal("run", "--replace", "code=edit.txt", "program.py", target)


def test_cuda_is_edited(project):
    plain = project.run("""
        import tvm
        from tvm.script import tirx as T

        @T.prim_func(s_tir=True)
        def main(A: T.Buffer((32,), "float32")):
            for i in T.thread_binding(32, "threadIdx.x"):
                A[i] = A[i] * T.float32(3)

        print(tvm.compile(main, "nvidia/nvidia-a100").mod.imports[0].inspect_source("cuda"))
    """)
    edited(project, plain.code(), "] * ", "] / ")
    assert "] / " in project.tracer("run", "--replace", "code=edit.txt", "program.py").stdout
    if shutil.which("nvcc"):
        line = edited(project, plain.code(), "] * ", "] * unknown * ")
        assert f"edit.txt:{line}: " in project.refusal("run", "--replace", "code=edit.txt", "program.py")


@pytest.mark.parametrize(("wrong", "reason"), [("] * unknown", "Undefined variable: unknown"), ("] * * add", "syntax")])
def test_an_error_in_an_edit_stops_the_program_with_its_line(project, wrong, reason):
    line = edited(project, project.run(PROGRAM).ir(after="LegalizeOps"), "] * add", wrong)
    message = project.refusal("run", "--replace", "LegalizeOps=edit.txt", "program.py")
    assert f"edit.txt:{line}: " in message and reason in message
    assert len(tracer.open().runs()) == 1


@pytest.mark.parametrize(
    ("option", "reason"),
    [
        (["--skip", "FuseOp"], "Did you mean FuseOps"),
        (["--skip", "FuseOps#2"], "the last use of that pass is FuseOps#1"),
        (["--replace", "FuseOps=other.py"], "no module after FuseOps has a function of other.py"),
        (["--replace", "code=other.py"], "no LLVM IR, C or CUDA"),
    ],
)
def test_a_change_that_matches_nothing_is_an_error(project, option, reason):
    project.write("program.py", PROGRAM)
    project.write("other.py", "@T.prim_func\ndef other():\n    T.evaluate(0)")
    (line,) = project.tracer("run", *option, "program.py", status=2).stderr.splitlines()
    assert "matched nothing" in line and reason in line


def test_a_bad_option_is_refused_before_the_program_runs(project):
    project.write("program.py", "print('ran')")
    project.write("empty.py", "")
    for option, reason in [("FuseOps", "PASS=FILE"), ("FuseOps=none.py", "cannot read"), ("code=empty.py", "is empty")]:
        assert reason in project.refusal("run", "--replace", option, "program.py")


def editor(project, old, new):
    script = (
        f"import pathlib, sys; p = pathlib.Path(sys.argv[1]); p.write_text(p.read_text().replace({old!r}, {new!r}))"
    )
    return {"VISUAL": "", "EDITOR": f"{sys.executable} {project.write('editor.py', script)}"}


def test_edit_goes_through_the_editor_and_ends_with_the_diff(project):
    project.run(PROGRAM, "--log-level=2")
    command = "edit", "--after", "FuseTIR", "--function", "fused_add_multiply_add", "--json"
    result = json.loads(project.tracer(*command, env=editor(project, "] * ", "] + "), status=1).stdout)
    assert (result["value"]["a"], result["value"]["b"]) == (19, 16) and not result["not_compared"]
    assert result["value"]["kernel"] == "fused_add_multiply_add"


def test_edit_says_before_the_editor_opens_that_a_stage_does_not_parse(project):
    project.run(PROGRAM)
    message = project.refusal("edit", "--after", "MakePackedAPI", env={"VISUAL": "", "EDITOR": "touch opened"})
    assert "cannot parse the IR after tirx.MakePackedAPI" in message and "after which it can is " in message
    assert not (project.folder / "opened").exists()


def test_a_file_of_which_nothing_parses_is_no_plain_run(project):
    project.run(PROGRAM)
    project.write("edit.txt", project.tracer("ir", "--after", "MakePackedAPI").stdout)
    done = project.tracer("run", "--replace", "MakePackedAPI=edit.txt", "program.py", status=2)
    assert "TVM cannot parse fused_add_multiply_add as it is after tirx.MakePackedAPI, even unedited" in done.stderr


def test_edit_asks_before_it_runs_anything_from_another_database(project):
    project.run(PROGRAM)
    shutil.copy(project.last().path, "theirs.db")
    options = {"env": {"VISUAL": "", "EDITOR": "touch opened"}}
    asked = project.tracer("edit", "theirs.db:1", "--code", input="", status=2, **options)
    assert f"cd {project.folder} && tracer run program.py" in asked.stderr and "nothing was run" in asked.stderr
    assert not (project.folder / "opened").exists() and len(tracer.open().runs()) == 1
    project.tracer("edit", "theirs.db:1", "--code", input="y\n", **options)
    assert project.last().experiment


def test_an_experiment_neither_reads_nor_fills_the_cache(project):
    program = """
        import numpy as np
        from tvm import te
        from tracer import pipeline

        A = te.placeholder((2,), name="A")
        print(pipeline.compile(te.compute((2,), lambda i: A[i] * 3.0), use_cache=True)(np.ones(2, "float32")))
    """
    edited(project, project.run(program).ir(after="BindTarget"), "3.0", "5.0")
    assert project.tracer("run", "--replace", "BindTarget=edit.txt", "program.py").stdout == "[5. 5.]\n"
    assert project.tracer("run", "program.py").stdout == "[3. 3.]\n"


def test_saving_an_edit_runs_it_again(project):
    text = project.run(PROGRAM).ir(after="LegalizeOps")
    edited(project, text, "] * add", "] * add")
    runs = tracer.watch.reruns("program.py", replace=["LegalizeOps=edit.txt"])
    next(runs)
    edited(project, text, "] * add", "] - add")
    assert next(runs).comparison.value.b == 10
    runs.close()


def test_a_printed_module_parses_back(project):
    run = project.run(
        PROGRAM.replace('R.const(np.arange(4, dtype="float32"))', "x").replace(
            'R.const(np.full(4, 10, "float32"))', "x"
        )
    )
    project.tracer("export", "--format", "dumpir", "-o", "dump")
    for name in ("LegalizeOps", "FuseOps", "CallTIRRewrite", "AttachGlobalSymbol"):
        for text in (run.ir(after=name), next(project.folder.glob(f"dump/*_{name}.py")).read_text()):
            assert "main" in [each.name_hint for each in tvm.script.from_source(text).functions]


def test_a_variable_with_the_name_of_a_function_stays_a_variable():
    text = 'def main(x: R.Tensor):\n    add = R.call_tir(add, (x,))\n    y = exp(add, "exp")\n    return (add, y)'
    expected = (
        'def main(x: R.Tensor):\n    add = R.call_tir(M.add, (x,))\n    y = M.exp(add, "exp")\n    return (add, y)'
    )
    assert parsable(text, ["main", "add", "exp"], "M") == expected


THREE_BUILDS = """
    import multiprocessing
    import numpy as np
    import tvm
    from tvm import te

    def scale(factor):
        A = te.placeholder((1,), name="A")
        kernel = tvm.compile(te.create_prim_func([A, te.compute((1,), lambda i: A[i] * factor)]), "llvm")
        kernel(tvm.runtime.tensor(np.ones(1, "float32")), result := tvm.runtime.empty((1,), "float32"))
        print(int(result.numpy()[0]), flush=True)

    scale(3.0)
    child = multiprocessing.get_context("fork").Process(target=scale, args=[5.0])
    child.start()
    child.join()
    scale(7.0)
"""


def test_uses_and_builds_are_counted_across_processes(project):
    plain = project.run(THREE_BUILDS)
    edited(project, plain.ir(after="FlattenBuffer#2"), "(5.0)", "(9.0)")
    for target, expected in [("FlattenBuffer#2", "3 9 7"), ("FlattenBuffer", "9 5 7")]:
        assert project.tracer("run", "--replace", f"{target}=edit.txt", "program.py").stdout.split() == expected.split()
    last_build = "".join(plain.code().partition("; build 3 of 3")[1:]).replace("\n", " \t\n")
    edited(project, last_build, "7.000000e+00", "9.000000e+00")
    assert project.tracer("run", "--replace", "code=edit.txt", "program.py").stdout.split() == ["3", "5", "9"]


def test_functions_beside_an_edit_keep_their_code(project):
    plain = project.run(PROGRAM.replace("R.multiply(add, add)", "R.nn.softmax(R.multiply(add, add))"))
    edited(project, plain.ir(after="FlattenBuffer"), "T.exp(", "T.exp2(")
    project.tracer("run", "--replace", "FlattenBuffer=edit.txt", "program.py")
    assert "the experiment replaces fused_softmax_add after" in project.tracer("show", "--all").stdout
    assert project.json("diff", status=1)["code"] == {"function": "fused_softmax_add"}
