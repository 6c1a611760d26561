import shutil
import sys
import zipfile

from harness import ROOT

import tracer


def test_the_wheel_holds_every_module_and_runs_beside_a_users_pipeline(project):
    source = project.folder / "source"
    for name in ("tracer", "pipeline", "viewer"):
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    modules = {
        str(path.relative_to(source))
        for name in ("tracer", "pipeline", "viewer")
        for path in (source / name).rglob("*.*")
    }
    built = project.python("-m", "build", "--no-isolation", "--outdir", "dist", source)
    assert built.returncode == 0, built.stderr
    (wheel,) = (project.folder / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("installed")
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {
        *(name if name.startswith("tracer/") else f"tracer/{name}" for name in modules),
    }

    project.write("pipeline.py", "NAME = 'mine'")
    project.write("program.py", "import pipeline, tracer.pipeline; print(pipeline.NAME, tracer.pipeline.__file__)")
    done = project.tracer("run", "program.py", env={"PYTHONPATH": str(project.folder / "installed")})
    assert done.stdout == f"mine {project.folder}/installed/tracer/pipeline/__init__.py\n"


def test_importing_tracer_loads_nothing_else(project):
    code = (
        "import sys, tracer; print(sorted(name for name in sys.modules if name.split('.')[0] in {'tracer', "
        "'tvm', 'numpy'}))"
    )
    assert project.call(sys.executable, "-c", code).stdout == "['tracer']\n"


def test_every_public_name_loads_and_none_is_a_module():
    assert all(callable(getattr(tracer, name)) for name in tracer.__all__)
