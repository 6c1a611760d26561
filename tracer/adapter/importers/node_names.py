"""What a model says of each of its nodes: the module that it belongs to, and the line of source that made it."""

import itertools
import re
from typing import Any

from tracer.store.format.model_nodes import ModelNode

_FRAME = re.compile(r'File "([^"\n]+)", line (\d+)')
_NOT_THE_MODELS = re.compile(r"^<(?!ipython|stdin|string)|(?:-packages|/pytorch)/torch/")
_QUOTED = re.compile(r"'([^']*)'")
_DYNAMO_ROOT = re.compile(r"[LG]\['(\w+)'\]")
_DYNAMO_MEMBER = re.compile(r"\._(?:modules|parameters|buffers)\['([^']+)'\]")


class TorchNames:
    def __init__(self, graph: Any) -> None:
        roots = {root[1] for node in graph.nodes if (root := _DYNAMO_ROOT.match(_module_of(node)))}
        self._only_model = roots.pop() if len(roots) == 1 else None

    def describe(self, node: Any) -> ModelNode:
        module = node.target if node.op == "call_module" else self._path(_module_of(node))
        return ModelNode(node.name, operator_of(node), module or None, *_own_line(node.meta.get("stack_trace") or ""))

    def of_input(self, node: Any) -> str:
        """`torch.compile` passes weights as inputs, and knows where it took each from."""
        source = getattr(getattr(node.meta.get("grapharg"), "source", None), "name", None)
        source = source() if callable(source) else source
        return self._path(source or "") or str(node.target)

    def _path(self, expression: str) -> str:
        """`torch.compile` writes `h.0` as `L['self']._modules['h']._modules['0']`."""
        if not (root := _DYNAMO_ROOT.match(expression)):
            return expression
        rest = _DYNAMO_MEMBER.sub(r".\1", expression[root.end() :])
        return rest.removeprefix(".") if root[1] in (self._only_model, "self") else root[1] + rest


class OnnxNames:
    def __init__(self, graph: Any) -> None:
        paths = (weight.name.split(".")[:-1] for weight in graph.initializer)
        self._modules = {module for path in paths for module in itertools.accumulate(path, "{}.{}".format)}

    def describe(self, node: Any) -> ModelNode:
        """A node without a name goes by that of its first output."""
        notes = {each.key: each.value for each in getattr(node, "metadata_props", ())}
        scopes = _QUOTED.findall(notes.get("pkg.torch.onnx.name_scopes", ""))  # The modules, and then the node itself.
        module = scopes[-2] if len(scopes) > 1 else self._module_in(node.name)
        name = node.name or next(iter(node.output), None)
        return ModelNode(name, node.op_type, module or None, *_own_line(notes.get("pkg.torch.onnx.stack_trace", "")))

    def _module_in(self, name: str) -> str | None:
        """PyTorch's older exporter writes `/layer1/layer1.0/conv1/Conv`.

        It leaves out modules that were not called and renames those called twice, so a weight must confirm the path.
        """
        scopes = name.split("/")[1:-1] if name.startswith("/") else []
        pairs = itertools.pairwise([*scopes, ""])
        path = ".".join(scope for scope, inner in pairs if not inner.startswith(f"{scope}."))
        return path if path in self._modules else None


def operator_of(node: Any) -> str:
    """Such as `aten.cumsum.default`, `relu` or `Linear`."""
    if node.op == "call_module":
        return type(node.graph.owning_module.get_submodule(node.target)).__name__
    is_registered = hasattr(node.target, "overloadpacket")
    return str(node.target if is_registered else getattr(node.target, "__name__", node.target))


def _module_of(node: Any) -> str:
    modules = list((node.meta.get("nn_module_stack") or {}).values())
    return str(modules[-1][0]) if modules else ""


def _own_line(stack_trace: str) -> tuple[str | None, int | None]:
    own = [(file, int(line)) for file, line in _FRAME.findall(stack_trace) if not _NOT_THE_MODELS.search(file)]
    return own[-1] if own else (None, None)
