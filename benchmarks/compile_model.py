"""The program that the benchmarks record: an ordinary script that compiles one model."""

import argparse
from pathlib import Path

import numpy as np
import onnx
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

parser = argparse.ArgumentParser()
parser.add_argument("model", type=Path)
parser.add_argument("--fuse", action="store_true", help="run the zero pipeline first")
parser.add_argument("--call", action="store_true", help="call the model once")
parser.add_argument("--dump", help="write TVM's DumpIR files to this folder")
parser.add_argument("--time", action="store_true", help="time the passes with TVM's PassTimingInstrument")
options = parser.parse_args()

shapes = {name: [1, 16] for name in ("input_ids", "attention_mask", "token_type_ids")}
instruments = [tvm.instrument.DumpIR(options.dump)] if options.dump else []
instruments += [tvm.instrument.PassTimingInstrument()] if options.time else []
with tvm.transform.PassContext(instruments=instruments):
    module = relax.transform.DecomposeOpsForInference()(from_onnx(onnx.load(options.model), shape_dict=shapes))
    executable = tvm.compile(relax.get_pipeline("zero")(module) if options.fuse else module, target="llvm")

if options.call:
    generator = np.random.default_rng(0)
    types = [parameter.ty for parameter in module["main"].params]
    inputs = [(2 * generator.random([int(size) for size in each.shape])).astype(str(each.dtype)) for each in types]
    relax.VirtualMachine(executable, tvm.cpu())["main"](*map(tvm.runtime.tensor, inputs))
