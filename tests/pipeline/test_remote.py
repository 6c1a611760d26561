import contextlib
import gc
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from harness import refusal, texts
from programs import WEIGHTS, X, graph, layer, normal, prim_func, product
from tvm import relax

import tracer
from tracer import pipeline

SERVER = """
import sys
from tvm import rpc
server = rpc.Server("127.0.0.1", port=20000, port_end=40000, silent=True, {})
print(server.port, flush=True)
sys.stdin.read()
server.terminate()
"""


@contextlib.contextmanager
def serving(options=""):
    with subprocess.Popen([sys.executable, "-c", SERVER.format(options)], stdin=-1, stdout=-1, text=True) as process:
        yield f"127.0.0.1:{int(process.stdout.readline())}"


@pytest.fixture(scope="module")
def server():
    with serving() as address:
        yield address


@pytest.mark.parametrize("backend", ["llvm", "sync_cc"])
def test_routines_run_on_the_server_and_are_recorded_here(server, backend):
    with tracer.record(remote=server, backend=backend) as run:
        model, kernel = pipeline.compile(layer()), pipeline.compile(product(2, 8, 4))
        results = [model(X), model(X), kernel(X, WEIGHTS)]
    np.testing.assert_array_equal(results, [np.maximum(X @ WEIGHTS, 0)] * 2 + [X @ WEIGHTS])
    assert texts(run, "call") == ["main"] * 3
    assert texts(run, "transfer").count(f"x from the host to {server}/cpu:0") == 1
    np.testing.assert_array_equal([each.values for each in run.tensors() if each.role == "output"], results)
    assert "its kernel calls are not recorded" in texts(run, "note")[0]


def test_a_server_gets_the_weights_of_a_cached_build(server):
    weights = normal(4, 257).round()
    for remote in (None, server, server):
        routine = pipeline.compile(layer(weights), target="llvm", remote=remote, use_cache=True)
        np.testing.assert_array_equal(routine(X), np.maximum(X @ weights, 0))


def test_the_code_runs_in_the_servers_process(server):
    whose = prim_func("""
        def main(B: T.Buffer((1,), "int32")):
            B[0] = T.call_extern("int32", "getpid")
    """)
    assert pipeline.compile(whose)() == os.getpid() != pipeline.compile(whose, remote=server)()


def test_several_outputs_and_a_profile(server):
    routine = pipeline.compile(graph(lambda a: relax.Tuple([a + a, a * a]), a=(2,)), remote=server, treps=3)
    assert [each.tolist() for each in routine([3, 4])] == [[6, 8], [9, 16]]
    assert len(routine.profile([3, 4]).seconds) == 3


def test_a_tensor_that_outlives_its_routine_does_not_block_the_server(server):
    x = pipeline.compile(layer(), remote=server).to_device(X)
    gc.collect()
    np.testing.assert_array_equal(pipeline.compile(layer(), remote=server)(x), np.maximum(X @ WEIGHTS, 0))


def test_a_server_that_has_stopped():
    with serving() as address:
        routine = pipeline.compile(layer(), remote=address)
        x = routine.to_device(X)
    assert address in refusal(routine, X) and address in refusal(routine.to_host, x)
    assert "Connection refused" in refusal(pipeline.compile, layer(), remote=address)
    with serving() as address:  # On the same port, unless another program has taken it.
        np.testing.assert_array_equal(pipeline.compile(layer(), remote=address)(X), np.maximum(X @ WEIGHTS, 0))


def test_a_server_that_wants_a_key():
    with serving("key='mine'") as address:
        assert "Start it without --key" in refusal(pipeline.compile, layer(), remote=address)


@pytest.mark.parametrize(("listens", "words"), [(False, "Connection refused"), (True, "is no TVM RPC server")])
def test_no_server_there(listens, words):
    with socket.socket() as other:
        other.bind(("127.0.0.1", 0))
        if listens:
            other.listen()
            threading.Thread(target=lambda: (client := other.accept()[0]).sendall(b"HTTP" + client.recv(99))).start()
        address = f"127.0.0.1:{other.getsockname()[1]}"
        message = refusal(pipeline.compile, layer(), remote=address, output_dlls_in_build_directory=True)
    assert address in message and words in message and not Path("build_files").exists()
