"""The loops that overhead.py times. Each prints the seconds that all its calls took, the first one included.

python overhead_programs.py (layers CALLS WIDTH | distilgpt2 STEPS) [--watch instrument|profiler] [--change CALL]
"""

import argparse
import collections
import time

import numpy as np
import tvm
from tvm import relax
from tvm.relax import op

HEADS, HEAD, PROMPT = 12, 64, [464, 2068, 7586, 21831, 18045, 625, 262]  # "The quick brown fox jumps over the"


def machine(inputs, compute, pipeline=lambda module: module):
    builder = relax.BlockBuilder()
    parameters = {name: relax.Var(name, relax.TensorType(each.shape, str(each.dtype))) for name, each in inputs.items()}
    with builder.function("main", list(parameters.values())):
        with builder.dataflow():
            result = builder.emit_output(compute(parameters))
        builder.emit_func_output(result)
    vm = relax.VirtualMachine(tvm.compile(pipeline(builder.get()), "llvm"), tvm.cpu())
    seconds = collections.Counter()

    def profile(function, name, before, result, *arguments):
        seconds[name] += -time.perf_counter() if before else time.perf_counter()

    if options.watch:
        vm.set_instrument(profile if options.watch == "profiler" else lambda *_: None)
    return vm["main"]


def layers(calls, width):
    """A width of 64 has 128 kB of weights, and one of 1,024 has 32 MB."""
    generator, shapes = (
        np.random.default_rng(0),
        {"x": (width, 1), "up": (4 * width, width), "down": (width, 4 * width)},
    )
    arrays = {name: generator.standard_normal(shape, "float32") / 4 for name, shape in shapes.items()}
    step = machine(arrays, lambda p: op.tanh(op.matmul(p["down"], op.nn.relu(op.matmul(p["up"], p["x"])))))
    state, *weights = map(tvm.runtime.tensor, arrays.values())
    began = time.perf_counter()
    for call in range(1, calls + 1):
        if call == options.change:
            weights[0].copyfrom(arrays["up"] * 1.001)
        state = step(state, *weights)
    return time.perf_counter() - began


def decode_step(p):
    """One token of GPT-2. Vectors are columns, and the cache has a place for each position, chosen by `here`."""

    def dense(x, name):
        return op.matmul(p[f"{name}.weight"], x) + p[f"{name}.bias"]

    def normalised(x, name):
        return op.nn.layer_norm(x, p[f"{name}.weight"], p[f"{name}.bias"], axes=[0, 1])

    x = op.reshape(
        op.take(p["wte.weight"], p["token"], 0, "clip") + op.take(p["wpe.weight"], p["at"], 0, "clip"),
        (HEADS * HEAD, 1),
    )
    cache = []
    for layer in (f"h.{number}" for number in range(6)):
        parts = op.split(dense(normalised(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn"), 3)
        query, key, value = (op.reshape(relax.TupleGetItem(parts, at), (HEADS, 1, HEAD)) for at in range(3))
        keys, values = (p[f"{layer}.{name}"] + new * p["here"] for name, new in [("keys", key), ("values", value)])
        cache += [keys := relax.BlockBuilder.current().emit(keys), values := relax.BlockBuilder.current().emit(values)]
        scores = op.matmul(query, op.permute_dims(keys, (0, 2, 1))) * relax.const(HEAD**-0.5) + p["mask"]
        x = x + dense(op.reshape(op.matmul(op.nn.softmax(scores), values), (HEADS * HEAD, 1)), f"{layer}.attn.c_proj")
        x = x + dense(
            op.nn.gelu_tanh(dense(normalised(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")), f"{layer}.mlp.c_proj"
        )
    return relax.Tuple([op.matmul(p["wte.weight"], normalised(x, "ln_f")), *cache])


def distilgpt2(steps):
    """Greedy decoding with a KV cache. Its 328 MB of weights are arguments of each call."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    weights = {}
    for name, values in load_file(hf_hub_download("distilbert/distilgpt2", "model.safetensors")).items():
        if values.ndim <= 2:
            shaped = values[:, None] if values.ndim == 1 else values.T if ".h." in name else values
            weights[name.removeprefix("transformer.")] = tvm.runtime.tensor(np.ascontiguousarray(shaped))
    empty = np.zeros((HEADS, steps, HEAD), "float32")
    cache = {f"h.{layer}.{name}": tvm.runtime.tensor(empty) for layer in range(6) for name in ("keys", "values")}

    def inputs(token, at):
        places = np.arange(steps)
        arrays = {"token": np.array([token]), "at": np.array([at]), "here": (places == at)[:, None].astype("float32")}
        arrays["mask"] = np.where(places <= at, 0, -1e9).astype("float32")
        return {name: tvm.runtime.tensor(each) for name, each in arrays.items()}

    step = machine(inputs(0, 0) | cache | weights, decode_step, relax.get_pipeline("zero"))
    tokens, cached = list(PROMPT), list(cache.values())
    began = time.perf_counter()
    for at in range(steps):
        logits, *cached = step(*inputs(tokens[at], at).values(), *cached, *weights.values())
        tokens += [int(logits.numpy().argmax())] if at + 1 == len(tokens) else []
    seconds = time.perf_counter() - began
    print(tokens)
    return seconds


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("program", choices=["layers", "distilgpt2"])
parser.add_argument("sizes", type=int, nargs="+")
parser.add_argument("--watch", choices=["instrument", "profiler"], help="with a VM instrument in Python")
parser.add_argument("--change", type=int, help="change a weight before this call")
options = parser.parse_args()
print({"layers": layers, "distilgpt2": distilgpt2}[options.program](*options.sizes))
