"""Run a script under TVM's DumpIR, with any version of TVM: python dump_ir.py FOLDER SCRIPT.py [ARGS...]"""

import runpy
import sys

import tvm
from tvm.ir.instrument import DumpIR

folder, *sys.argv = sys.argv[1:]
with tvm.transform.PassContext(instruments=[DumpIR(folder)]):
    runpy.run_path(sys.argv[0], run_name="__main__")
