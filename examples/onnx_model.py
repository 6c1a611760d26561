"""An ONNX model whose batch size stays open, compiled once and called at two sizes."""

import numpy as np
import onnx

from tracer import pipeline

model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["" : 17]>
    classify (float[batch, 2] x) => (float[batch, 3] chances, int64[batch] best)
    <float[2, 3] weights = {1, 0, -1, 0, 1, -1}> {
        scores = MatMul(x, weights)
        chances = Softmax(scores)
        best = ArgMax<axis = 1, keepdims = 0>(scores)
    }
""")
classify = pipeline.compile(model)  # A path will do as well.

for x in ([[2, 0]], [[0, 2], [-1, -1]]):
    chances, best = classify(x=np.array(x, "float32"))
    print(best, chances.max(axis=1).round(2))
