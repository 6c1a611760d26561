"""Compile with TVM, and call the result with NumPy arrays.

routine = pipeline.compile("model.onnx", shapes={"x": (1, 16)})
y = routine(x)
"""

from tracer.pipeline.building import compile, lower, stages
from tracer.pipeline.routines import Routine

__all__ = ["Routine", "compile", "lower", "stages"]
