"""The commands that compile the benchmarks' models. MiniLM is downloaded; the others come with onnx."""

from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download

_SCRIPT = Path(__file__).parent / "compile_model.py"
_LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"


def programs() -> dict[str, list[object]]:
    return {
        "MiniLM": [_SCRIPT, hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), "--fuse"],
        "SqueezeNet": [_SCRIPT, _LIGHT / "light_squeezenet.onnx"],
        "ResNet-50": [_SCRIPT, _LIGHT / "light_resnet50.onnx"],
    }
