"""Evaluates TIR and Relax with NumPy. It uses no pass, simplifier or code generator of TVM's, so it can judge them.

y = Interpreter(module).call("main", x)
"""

from tracer.pipeline.interpreter.faults import Fault, Unsupported
from tracer.pipeline.interpreter.modules import Interpreter

__all__ = ["Fault", "Interpreter", "Unsupported"]
