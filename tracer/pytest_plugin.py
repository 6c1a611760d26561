"""Two fixtures: `tracer_baseline` compares a test with a stored run, and `tracer_sanitize` checks its kernels.

pytest loads this in every project that has tracer installed, so the rest loads only when a test needs it.
"""

import contextlib
import hashlib
import re
import tempfile
import warnings
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

import tracer

if TYPE_CHECKING:
    from tracer.diagnosis.sanitizer.watching import Checking

_FLAG = "--update-tracer-baselines"
_BASELINE = pytest.StashKey[Path]()
_CHECKING = pytest.StashKey["Checking"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(_FLAG, action="store_true", help="store the runs of tests that use tracer_baseline as baselines")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "tracer(**settings): settings for tracer_baseline, and `only` to narrow its diff"
    )
    config.addinivalue_line("markers", "tracer_sanitize(shapes, all_blocks, timeout): options for that fixture")


@pytest.fixture
def tracer_baseline(request: pytest.FixtureRequest) -> Path:
    """Record this test, and fail it if the run is not the same as its baseline. Gives the baseline's path."""
    name = request.node.nodeid.partition("::")[2]
    stem = re.sub(r"[^\w.-]+", "_", name).strip("_")[:100]
    if stem != name:  # Two ids must not share a file.
        stem += f"-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"
    path = request.node.stash[_BASELINE] = request.path.parent / "baselines" / request.path.stem / f"{stem}.db"
    return path


@pytest.fixture
def tracer_sanitize(request: pytest.FixtureRequest) -> Generator[None, None, None]:
    """Check each kernel that this test compiles. A finding fails the test, and what was not checked is a warning."""
    from tracer.diagnosis.sanitizer.report import Options
    from tracer.diagnosis.sanitizer.watching import Checking

    checking = request.node.stash[_CHECKING] = Checking(Options.of(**_marked(request.node, "tracer_sanitize")))
    yield
    checking.abandon()


@pytest.hookimpl(wrapper=True, specname="pytest_runtest_call")
def pytest_runtest_call_sanitized(item: pytest.Item) -> Generator[None, None, None]:
    """A test that skips for want of a GPU, after it has compiled its kernels, still fails on a finding."""
    if (checking := item.stash.get(_CHECKING, None)) is None:
        return (yield)
    try:
        yield
    except (Exception, pytest.skip.Exception):
        _fail_on_findings(checking)
        raise
    return _fail_on_findings(checking)


def _fail_on_findings(checking: "Checking") -> None:
    report = checking.finish()
    if report.findings:
        pytest.fail(str(report), pytrace=False)
    reasons = list(map(str, report.not_checked))
    for each in reasons or ([] if report.checked else ["anything, since the test compiled no kernel"]):
        warnings.warn(f"tracer_sanitize has not checked {each}", stacklevel=1)


def _marked(item: pytest.Item, marker: str) -> dict[str, Any]:
    return {name: value for mark in reversed(list(item.iter_markers(marker))) for name, value in mark.kwargs.items()}


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Here and not in the fixture, so that a difference fails the test and not its teardown."""
    if (baseline := item.stash.get(_BASELINE, None)) is None:
        return (yield)
    settings = _marked(item, "tracer")
    only = settings.pop("only", None)
    is_update = item.config.getoption(_FLAG)
    with tempfile.TemporaryDirectory(prefix="tracer-") as folder:
        # An update is recorded aside, so that a baseline holds one run, and survives a test that fails.
        with tracer.record(db=Path(folder, "run.db") if is_update else None, **settings) as run:
            yield
        if is_update:
            baseline.parent.mkdir(parents=True, exist_ok=True)
            return _store(run, baseline)
    if not baseline.exists():
        pytest.fail(f"there is no baseline {baseline}. Record it with `pytest {_FLAG}`.", pytrace=False)
    if report := _report(baseline, run, only):
        pytest.fail(f"{report}\nIf the change is meant, run `pytest {_FLAG}`.", pytrace=False)
    return None


def _store(run: "tracer.Run", baseline: Path) -> None:
    from tracer.store.database.connection import Connection

    with contextlib.closing(Connection(run.path)) as connection:
        connection.copy_to(baseline)


def _report(baseline: Path, run: "tracer.Run", only: str | None) -> str | None:
    """None if the run is the same. One that could not be compared in full is not."""
    from tracer.render.diff.layout import report_lines
    from tracer.render.diff.summary import report_of
    from tracer.text.lines import plain_text
    from tracer.text.words import path_text

    with tracer.open(baseline) as database:
        result = tracer.diff(database.run(), run, only=only)
    if result.same:
        return None
    names = path_text(baseline), f"{path_text(run.path)}:{run.id}"
    return plain_text(report_lines(report_of(result, names), 120))
