"""A small language model with a KV cache and 4-bit weights. One run builds and exports it, and another decodes.

python benchmarks/decoder.py build SEED [--fault KIND]
python benchmarks/decoder.py decode
"""

import argparse
import json
import random
from pathlib import Path

import numpy as np
import tvm
import tvm_ffi
from blame_subject import passes_in, planted
from tvm import relax, te, tirx
from tvm.relax.frontend import nn
from tvm.relax.frontend.nn import op

WIDTH, HEADS, WORDS, LAYERS, GROUP = 32, 2, 40, 2, 16
PROMPT, STEPS = [3, 14, 15, 9], 3
SCALE = (WIDTH // HEADS) ** -0.5


class Quantised(nn.Module):
    """Eight weights to a word, and one scale to a group."""

    def __init__(self, inputs, outputs):
        self.words = nn.Parameter((outputs, inputs // 8), "uint32")
        self.scales = nn.Parameter((outputs, inputs // GROUP), "float32")

    def forward(self, x):
        def dequantise(words, scales):
            def weight(row, column):
                code = (words[row, column // 8] >> (column % 8 * 4).astype("uint32")) & tirx.const(15, "uint32")
                return (code.astype("float32") - 7.0) * scales[row, column // GROUP]

            return te.compute((words.shape[0], words.shape[1] * 8), weight, "weight")

        return op.matmul(x, op.permute_dims(op.tensor_expr_op(dequantise, "dequantise", [self.words, self.scales])))


def masked(scores):
    def score(head, query, key):
        is_past = key <= query + scores.shape[2] - scores.shape[1]
        return tirx.if_then_else(is_past, scores[head, query, key], tirx.min_value("float32"))

    return te.compute(scores.shape, score, "masked")


class Block(nn.Module):
    def __init__(self):
        self.norm = nn.RMSNorm(WIDTH, -1, 1e-5, bias=False)
        self.qkv, self.out = Quantised(WIDTH, 3 * WIDTH), Quantised(WIDTH, WIDTH)
        self.up, self.down = Quantised(WIDTH, 2 * WIDTH), Quantised(2 * WIDTH, WIDTH)
        self.keys, self.values = (nn.KVCache(16, [HEADS, WIDTH // HEADS]) for _ in "kv")

    def forward(self, x, length):
        q, k, v = op.split(op.reshape(self.qkv(self.norm(x)), (x.shape[0], 3 * HEADS, WIDTH // HEADS)), 3, axis=1)
        self.keys.append(k)
        self.values.append(v)
        scores = op.matmul(op.permute_dims(q, [1, 0, 2]), op.permute_dims(self.keys.view(length), [1, 2, 0])) * SCALE
        shares = op.softmax(op.tensor_expr_op(masked, "mask", [scores]), -1)
        mixed = op.matmul(shares, op.permute_dims(self.values.view(length), [1, 0, 2]))
        x = x + self.out(op.reshape(op.permute_dims(mixed, [1, 0, 2]), (x.shape[0], WIDTH)))
        return x + self.down(op.silu(self.up(x)))


class Decoder(nn.Module):
    def __init__(self):
        self.embedding = nn.Embedding(WORDS, WIDTH)
        self.blocks = nn.ModuleList([Block() for _ in range(LAYERS)])
        self.head = Quantised(WIDTH, WORDS)

    def step(self, tokens, length):
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x, length)
        return self.head(x)


def logits_by_numpy(weights, tokens):
    """Of all tokens at once, with no cache."""

    def linear(name, x):
        codes = (weights[f"{name}.words"][..., None] >> np.arange(0, 32, 4, dtype="uint32")) & 15
        return x @ ((codes.reshape(len(codes), -1) - 7.0) * np.repeat(weights[f"{name}.scales"], GROUP, 1)).T

    x = weights["embedding.weight"][tokens].astype("float64")
    for block in (f"blocks.{number}" for number in range(LAYERS)):
        normal = x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5) * weights[f"{block}.norm.weight"]
        q, k, v = np.split(linear(f"{block}.qkv", normal).reshape(len(x), 3 * HEADS, -1).swapaxes(0, 1), 3)
        shares = np.tril(np.exp(q @ k.swapaxes(1, 2) * SCALE))
        x = x + linear(f"{block}.out", (shares / shares.sum(2, keepdims=True) @ v).swapaxes(0, 1).reshape(x.shape))
        up = linear(f"{block}.up", x)
        x = x + linear(f"{block}.down", up / (1 + np.exp(-up)))
    return linear("head", x)


def build(seed, fault):
    packed = {"param_mode": "packed", "effect_mode": "packed"}
    module, parameters = Decoder().export_tvm(
        {"step": {"tokens": nn.spec.Tensor(["n"], "int32"), "length": int, "$": packed}}
    )
    target, chance, sequence = tvm.target.Target("llvm"), random.Random(seed), tvm.transform.Sequential
    lowering, finishing, for_devices = tirx.get_tir_pipeline("default")
    on_graphs, on_kernels = passes_in(relax.get_default_pipeline(target)), passes_in(lowering)
    report, after = [], None
    if fault:
        passes = chance.choice([on_graphs, on_kernels])
        at = chance.randint(0, len(passes))
        after, passes[at:at] = passes[at - 1].info.name if at else "the start", [planted(fault, seed, False, report)]
    tirx.register_tir_pipeline("decoder", lambda: (sequence(on_kernels), finishing, for_devices))
    tvm.compile(module, target, relax_pipeline=sequence(on_graphs), tir_pipeline="decoder").export_library("decoder.so")
    Path("truth.json").write_text(json.dumps({"function": next(iter(report), None), "after": after}))

    numbers, weights = np.random.default_rng(seed), {}
    for name, parameter in parameters:
        shape, size = [int(each) for each in parameter.shape], 0.04 if name.endswith("scales") else 1
        is_packed = parameter.dtype == "uint32"
        weights[name] = (
            numbers.integers(2**32, size=shape, dtype="uint32")
            if is_packed
            else size * numbers.standard_normal(shape, "float32")
        )
    np.savez("weights.npz", **weights)


def decode():
    weights = dict(np.load("weights.npz"))
    machine = relax.VirtualMachine(tvm.runtime.load_module("decoder.so"), tvm.cpu())
    caches, tensors = machine["_initialize_effect"](), [tvm.runtime.tensor(each) for each in weights.values()]
    tokens, rows = list(PROMPT), []
    for _ in range(1 + STEPS):
        new = tvm.runtime.tensor(np.int32(tokens[len(rows) :]))
        logits, caches = machine["step"](new, tvm_ffi.Shape([len(tokens)]), caches, tensors)
        rows.extend(logits.numpy())
        tokens.append(int(rows[-1].argmax()))
    right = logits_by_numpy(weights, tokens[:-1])
    error = np.nan_to_num(np.abs(np.array(rows) - right).max() / np.abs(right).max(), nan=np.inf)
    truth = Path("truth.json")
    truth.write_text(json.dumps(json.loads(truth.read_text()) | {"error": float(error)}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["build", "decode"])
    parser.add_argument("seed", type=int, nargs="?", default=0)
    parser.add_argument("--fault")
    options = parser.parse_args()
    build(options.seed, options.fault) if options.part == "build" else decode()
