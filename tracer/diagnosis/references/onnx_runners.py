"""Running an ONNX model without TVM. The onnx package is optional, so it is imported late."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.diagnosis.references.source_models import NoReference, Values
from tracer.store.format.arrays import Array

ONNXRUNTIME, EVALUATOR = "onnxruntime", "ONNX's reference evaluator"
_STANDARD_DOMAINS = "", "ai.onnx"
_IR_VERSION = 10  # Later ones add only types, and onnxruntime refuses a version that is newer than itself.
_FIRST_OPSET_OF_ONNXRUNTIME = 7
_NUMPY_BROADCASTS, _SOFTMAX_BY_AXIS = 7, 13  # The opsets that brought these.


def _with_onnxruntime(model: Any, feeds: Values) -> Any:
    import onnxruntime

    model.ir_version = min(model.ir_version, _IR_VERSION)
    _lower_opset(model)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"]).run(None, feeds)


def _lower_opset(model: Any) -> None:
    """To the oldest in which each of its operators has the same definition. onnx's default is often too new."""
    from onnx import defs

    def operators(graph: Any) -> set[str]:
        inner = [name for node in graph.node for each in node.attribute for name in operators(each.g)]
        return {*inner, *(node.op_type for node in graph.node if node.domain in _STANDARD_DOMAINS)}

    for opset in model.opset_import:
        if opset.domain in _STANDARD_DOMAINS and not model.functions:
            versions = [defs.get_schema(name, opset.version).since_version for name in operators(model.graph)]
            opset.version = min(opset.version, max([_FIRST_OPSET_OF_ONNXRUNTIME, *versions]))


def _with_the_evaluator(model: Any, feeds: Values) -> Any:
    from onnx.reference import ReferenceEvaluator

    versions = [each.version for each in model.opset_import if each.domain in _STANDARD_DOMAINS]
    has_old_broadcasts = any(each.name == "broadcast" for node in model.graph.node for each in node.attribute)
    if has_old_broadcasts and min(versions, default=0) < _NUMPY_BROADCASTS:
        raise NoReference("it broadcasts only as later opsets do")
    is_old = any(each < _SOFTMAX_BY_AXIS for each in versions)
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model, new_ops=_old_softmaxes() if is_old else None).run(None, feeds)


def _old_softmaxes() -> list[type]:
    """The evaluator has only the later definitions. Before opset 13, all axes from `axis` on count as one."""
    from onnx.reference.op_run import OpRun

    def log_softmax(rows: Array) -> Any:
        shifted = rows - rows.max(-1, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))

    def operator(name: str, of_rows: Callable[[Array], Any]) -> type:
        def run(self: Any, x: Array, **_: Any) -> tuple[Array]:
            axis = next((each.i for each in self.onnx_node.attribute if each.name == "axis"), 1)
            rows = x.reshape(*x.shape[:axis], -1).astype(np.float64) if x.size else x
            return ((of_rows(rows) if x.size else x).reshape(x.shape).astype(x.dtype),)

        return type(name, (OpRun,), {"op_domain": "", "_run": run})

    return [
        operator("Softmax", lambda rows: np.exp(log_softmax(rows))),
        operator("LogSoftmax", log_softmax),
        operator("Hardmax", lambda rows: np.arange(rows.shape[-1]) == rows.argmax(-1)[..., None]),
    ]


# Each may change the model that it is given.
RUNNERS: dict[str, Callable[[Any, Values], Any]] = {ONNXRUNTIME: _with_onnxruntime, EVALUATOR: _with_the_evaluator}
