import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

PRELUDE = """
import numpy as np
import tvm
import tvm_ffi
from tvm import relax, s_tir, te, tirx
from tvm.script import ir as I, relax as R, tirx as T

rng = np.random.default_rng(0)

def normal(*shape, dtype="float32"):
    return rng.standard_normal(shape).astype(dtype)

def graph(build, *inputs):
    builder = relax.BlockBuilder()
    parameters = [relax.Var(f"x{at}", relax.TensorType(each.shape, each.dtype.name)) for at, each in enumerate(inputs)]
    with builder.function("main", parameters):
        with builder.dataflow():
            result = builder.emit_output(build(builder.emit, *parameters))
        builder.emit_func_output(result)
    return builder.get()

def rewritten(function, kind, change):
    return function.with_body(tvm_ffi.structural_map(function.body, [(kind, change)]))

def call(module, *inputs, target="llvm", **options):
    machine = relax.VirtualMachine(tvm.compile(module, tvm.target.Target(target), **options), tvm.cpu())
    return machine["main"](*map(tvm.runtime.tensor, inputs))

def call_kernel(module, *inputs, target="llvm", **options):
    tvm.compile(module, target, **options)["main"](*map(tvm.runtime.tensor, inputs))
"""


def serving(*modules):
    command = [sys.executable, Path(__file__).with_name("server.py"), *modules]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process
        process.stdin.close()


@pytest.fixture(scope="session")
def server():
    yield from serving()


@pytest.fixture(scope="session")
def server_with_torch():
    yield from serving("torch._dynamo", "torch.export._trace", "tvm.relax.frontend.torch")


@pytest.fixture
def blame(server, project):
    def blame(*parts, timeout=100, expect=None, rerun=False):
        project.write("program.py", PRELUDE + "".join(map(textwrap.dedent, parts)))
        print(json.dumps([str(project.folder), timeout, expect, rerun]), file=server.stdin, flush=True)
        verdict = json.loads(server.stdout.readline())
        assert "trouble" not in verdict, verdict
        return verdict

    return blame
