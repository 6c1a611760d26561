import os

import pytest
from harness import ROOT, Project

import tracer
from tracer.settings import process

FROM_OUTSIDE = ("TRACER", "_TRACER", "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE", "NO_COLOR", "COLUMNS", "LINES")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Each test works in an empty folder, with no settings from outside and none from an earlier test."""
    clean = {name: value for name, value in os.environ.items() if not name.upper().startswith(FROM_OUTSIDE)}
    before = dict(os.environ)
    os.environ.clear()
    os.environ.update(clean)
    os.environ["PYTHONPATH"] = str(ROOT / "tests/without_torch")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(process, "_loaded", None)
    yield Project(tmp_path)
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def with_torch(project):
    """The test's child processes can import PyTorch."""
    del os.environ["PYTHONPATH"]


@pytest.fixture
def record():
    """Records a function as one run of this process, and returns the run."""

    def record(function, *args, **settings):
        with tracer.record(**settings) as run:
            function(*args)
        return run

    return record
