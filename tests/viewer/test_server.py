"""What the server refuses, and what it leaves alone."""

import hashlib
import random
import re
import socket
import subprocess
import time
import urllib.parse
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, TRACER, wait_until
from programs import WEIGHTS, call_graph, layer, module_pass
from tvm import relax
from viewing import serve  # noqa: F401

import tracer
from tracer.viewer.app import ROUTES

# ruff: noqa: F811
log = tracer.get_logger()


@pytest.fixture
def viewer(record, serve):
    record(lambda: log.info("hello"))
    return serve()


def test_it_listens_on_the_loopback_address_and_sends_a_policy(viewer):
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[0-9a-f]{48}", viewer.address)
    for path in ("", "main.js", "api/runs", "absent"):
        assert "default-src 'none'" in viewer.request(path)[1]["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9"}, 200),
        ({"Host": "example.com"}, 400),
        ({"Host": "127.0.0.1.example.com"}, 400),
        ({"Origin": "http://example.com"}, 403),
        ({"Origin": "http://127.0.0.1:9"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec_Fetch_Site": "cross-site"}, 403),
        ({"Sec_Fetch_Site": "same-site"}, 403),
    ],
)
def test_other_hosts_and_origins_are_refused(viewer, headers, status):
    found, _, body = viewer.request("api/children?run=1", **headers)
    assert (found, b"hello" in body) == (status, status == 200)


def test_it_serves_no_file_but_its_own(viewer, project):
    with tracer.record(db="other.db"):
        log.info("private")
    (project.folder / "log_files/snapshots").mkdir()
    (project.folder / "log_files/snapshots/debug-1-1.db").symlink_to(project.folder / "other.db")
    assert {viewer.request(path)[0] for path in ("../app.py", "%2e%2e/app.py", "/etc/passwd", "other.db")} == {404}
    for run in ("other.db", "OTHER.DB:1", f"{project.folder}/other.db", "../../other.db", "debug-1-1.db"):
        assert "no snapshot" in viewer.ask("children", 400, run=run)["error"]
    assert viewer.request("api/runs", "POST")[0] == 405


def test_it_never_writes_yet_a_dead_run_reads_as_killed(project, serve):
    project.write("program.py", "import os, time, tracer\nprint('up', flush=True)\ntime.sleep(60)")
    with project.start(*TRACER, "run", "program.py", stdout=subprocess.PIPE, start_new_session=True) as launcher:
        launcher.stdout.readline()
        wait_until(lambda: project.python("-m", "tracer", "runs").stdout.count("running"))
        project.call("kill", "-9", "--", f"-{launcher.pid}", executable="/bin/kill")

    def digest():
        return hashlib.sha256(Path("log_files/debug.db").read_bytes()).digest()

    viewer, before = serve(), digest()
    wait_until(lambda: viewer.ask("runs")["runs"][0]["status"] == "killed")
    assert digest() == before and Path("log_files/debug.db-spool").exists()


def test_a_taken_port_and_a_missing_database_are_named(project, record):
    assert "there is no database" in project.refusal("view", "--headless")
    record(lambda: None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}: address already in use" in project.refusal("view", "--headless", "--port", port)
    assert "no port 70000" in project.refusal("view", "--port=70000")


@pytest.mark.parametrize(("flags", "is_opened"), [("", True), ("H", False)])
def test_a_browser_opens_unless_headless(project, record, monkeypatch, flags, is_opened):
    record(lambda: None)
    project.write("browser", '#!/bin/sh\necho "$1" > opened').chmod(0o755)
    monkeypatch.setenv("BROWSER", str(project.folder / "browser"))
    monkeypatch.setenv("TRACER", flags)
    with project.start(*TRACER, "view", "--port=0", stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        opened = project.folder / "opened"
        wait_until(opened.exists) if is_opened else time.sleep(1)
        server.terminate()
    assert opened.exists() == is_opened


def test_a_slow_search_blocks_nobody_and_stops_with_its_asker(record, serve):
    record(lambda: [log.info("a" * 3000) for _ in range(4000)])
    viewer = serve()
    threads = Path(f"/proc/{viewer.process.pid}/task")

    def working():
        time.sleep(0.05)
        return sum(each.read_text().rpartition(") ")[2][0] == "R" for each in threads.glob("*/stat"))

    with socket.create_connection(("127.0.0.1", urllib.parse.urlsplit(viewer.address).port)) as slow:
        search = f"/api/search?token={viewer.token}&run=1&regex=true&text=a{{300}}[b-z]"
        slow.sendall(f"GET {search} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        wait_until(working)
        assert len(viewer.ask("children", run=1)["items"]) == 100
        slow.setblocking(False)
        with pytest.raises(BlockingIOError):
            slow.recv(1)
    wait_until(lambda: not any(working() for _ in range(5)))


def test_search_visits_the_matches_in_order_both_ways(record, serve):
    def grow(rng, depth=0):
        for _ in range(rng.randrange(5)):
            name = rng.choice(["hit", "miss"])
            if depth < 4 and rng.random() < 0.5:
                with tracer.scope(name):
                    grow(rng, depth + 1)
            else:
                log.info(name)

    runs = [record(grow, random.Random(seed)) for seed in range(8)]
    viewer = serve()
    for run in runs:
        expected = [entry.id for entry in run.entries() if entry.text == "hit"]
        for back in (False, True):
            found = [""]
            while found[-1] is not None:
                found.append(viewer.ask("search", run=run.id, text="hit", back=back, entry=found[-1])["entry"])
            assert found[1:-1] == (expected[::-1] if back else expected)


@pytest.mark.parametrize("seed", range(3))
def test_a_plane_is_that_slice_of_the_tensor(record, serve, seed):
    rng = np.random.default_rng(seed)
    values = rng.standard_normal(rng.integers(1, 6, 4))
    record(lambda: log.info("values", values=values))
    viewer = serve()
    for _ in range(20):
        axes, at = rng.permutation(4)[:2].tolist(), [int(rng.integers(size)) for size in values.shape]
        plane = viewer.ask(
            "plane", run=1, tensor="1:field:0", axes=str(axes)[1:-1].replace(" ", ""), at=",".join(map(str, at))
        )
        others = tuple(at[axis] for axis in range(4) if axis not in axes)
        np.testing.assert_array_equal(plane["cells"], np.moveaxis(values, axes, [2, 3])[others])
    assert plane["histogram"]["counts"] == np.histogram(values, 48)[0].tolist()


def test_one_nan_or_outlier_among_a_million_stands_out(record, serve):
    values = np.ones((1000, 1001), "float32")
    values[999, 1000], values[500, 7] = np.nan, -9
    record(lambda: log.info("values", values=values))
    plane = serve().ask("plane", run=1, tensor="1:field:0")
    down, across = plane["block"]
    assert (plane["cells"][-1][-1], plane["cells"][500 // down][7 // across]) == ("nan", -9)


def test_no_address_makes_a_route_fail(record, serve):
    for _ in range(2):
        record(call_graph, layer(), log_level=2, debug_log_from_routines=True)
    viewer, rng = serve(), random.Random(0)
    call = viewer.ask("tensors", run=1)["calls"][0]["tensors"][0]
    names = "parent after before around end entry call from to pass function side line step rows tensor against axes at"
    values = ["", "0", "1", "5", "-1", "9" * 30, "1e999", "nan", "x", "(", "1,0", "-1,-1", "main", "\0", call["key"]]
    for route in ROUTES:
        for _ in range(40):
            more = rng.sample(
                [*names.split(), *"window prune truncate highlight regex text atol run since with".split()], 3
            )
            sound = {"run": 2, "with": 1, "pass": 3, "entry": 3, "tensor": call["key"], "function": "main", "line": 1}
            sound |= {"call": call["call"], "text": "a", "side": "b", "step": 0}
            query = urllib.parse.urlencode(sound | {name: rng.choice(values) for name in more})
            assert viewer.request(f"api/{route}?{query}")[0] in (200, 400), (route, query)


def test_every_route_is_documented():
    assert set(re.findall(r"^\| `/api/(\w+)`", (ROOT / "docs/viewer.md").read_text(), re.MULTILINE)) == set(ROUTES)


def origin(viewer, run, function, words):
    """The pass that wrote the line with these words, asked of the run's last pass."""
    where = {"run": run.id, "pass": run.passes()[-1].id, "function": function}
    rows = range(len(viewer.ask("diff_rows", **where)["kinds"]))
    sides = (row["b"] for row in viewer.ask("diff_rows", rows=",".join(map(str, rows)), **where)["rows"] if row["b"])
    (line,) = (side["line"] for side in sides if words in "".join(text for text, _ in side["pieces"]))
    found = viewer.ask("origin", side="b", line=line, **where)["pass"]
    return found and found["name"]


def test_a_line_is_traced_past_a_change_that_a_dump_lacks(project, serve):
    def dump(side, name, *lines):
        return f"*** IR Dump {side} {name} on f ***\ndefine void @f() {{\n  " + "\n  ".join(lines) + "\n}\n"

    first = dump("Before", "First", "ret void") + dump("After", "First", "fence", "ret void")
    second = "".join(dump(side, "Second", "fence", "unseen", "ret void") for side in ("Before", "After"))
    run, viewer = tracer.import_dump(project.write("dump.ll", first + second)), serve()
    assert [origin(viewer, run, "f", words) for words in ("fence", "unseen", "ret")] == ["First", None, None]


def test_a_constant_is_traced_to_the_pass_that_set_it(record, serve):
    def program():
        module = module_pass("Doubles", lambda _: layer(2 * WEIGHTS))(layer())
        module_pass("Activates", lambda _: layer(2 * WEIGHTS, relax.op.tanh))(module)

    run, viewer = record(program), serve()
    assert [origin(viewer, run, "main", words) for words in ("sha256", "R.tanh")] == ["Doubles", "Activates"]


def test_every_element_that_differs_is_counted(record, serve):
    for sign in (1, -1):
        record(lambda sign=sign: log.info("values", big=np.array([2**62 + sign, 5]), zero=np.array([0.0 * sign, 1])))
    viewer = serve()
    big, zero = (viewer.ask("plane", run=1, with_=2, tensor=key, against=key) for key in ("1:field:0", "1:field:1"))
    assert (big["differing"], big["cells"], zero["differing"]) == (1, [["2", "0"]], 1)


def test_the_size_of_a_dump_is_that_of_all_its_functions(project, serve):
    dumps = [("f", 5), ("g", 3), ("f", 1)]
    text = "".join(f"*** IR Dump After P on {f} ***\ndefine void @{f}() {{\n" + "  x\n" * n + "}\n" for f, n in dumps)
    tracer.import_dump(project.write("dump.ll", text))
    one, both, shrunk = (each["lines"] for each in serve().ask("sizes", run=1)["passes"])
    assert (both - one, shrunk - both) == (one - 2, -4)
