import shutil
import sys
import venv
import zipfile
from pathlib import Path

import pytest
import setuptools
from harness import ROOT

import tracer


def test_the_wheel_holds_every_module_and_runs_beside_a_users_pipeline(project):
    source = project.folder / "source"
    for name in ("tracer", "pipeline", "viewer"):
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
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


@pytest.mark.parametrize("has_tilelang", [False, True])
def test_an_install_brings_tvm_unless_tilelang_has_brought_one(project, has_tilelang):
    venv.create("environment")
    if has_tilelang:
        (packages,) = project.folder.glob("environment/lib/*/site-packages")
        project.write(packages / "tilelang-0.1.16.dist-info/METADATA", "Name: tilelang\nVersion: 0.1.16")
    command = project.folder / "environment/bin/python", "setup.py", "-q", "egg_info", "--egg-base", project.folder
    done = project.call(*command, cwd=ROOT, env={"PYTHONPATH": str(Path(setuptools.__file__).parents[1])})
    assert done.returncode == 0, done.stderr
    required = (project.folder / "tvm_tracer.egg-info/requires.txt").read_text().partition("\n\n")[0].split()
    assert [each for each in required if "tvm" in each] == ([] if has_tilelang else ["apache-tvm>=0.25"])
    assert any(each.startswith("structlog") for each in required)


def test_importing_tracer_loads_nothing_else(project):
    code = (
        "import sys, tracer; print(sorted(name for name in sys.modules if name.split('.')[0] in {'tracer', "
        "'tvm', 'numpy'}))"
    )
    assert project.call(sys.executable, "-c", code).stdout == "['tracer']\n"


def test_every_public_name_loads_and_none_is_a_module():
    assert all(callable(getattr(tracer, name)) for name in tracer.__all__)
