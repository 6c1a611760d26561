"""The nodes of a user's model, by which answers name what is behind a kernel or a tensor.

A `ModuleNodes` is attached as a listing: to a compile, to each call of a Relax function, to a pass that changed one,
and as `nodes before` to the first pass. Each function has two parts in it, and the schedules have one.
"""

import msgspec

ROLE, ROLE_BEFORE = ROLES = "nodes", "nodes before"
SCHEDULES = "(schedules)"
UNKNOWN = -1  # Among the numbers of nodes, it says that there are others, which are not known.
PARAMETER, INPUT = "parameter", "input"  # The `op` of a weight, and of any other argument of the model.

Schedules = dict[str, str | None]  # What scheduled each kernel, such as `dlight gpu.Matmul`.


class ModelNode(msgspec.Struct, frozen=True):
    """What is unknown is None. `module` is a path such as `transformer.h.0.mlp`.

    `file` and `line` are the innermost line of the model's own source.
    """

    name: str | None = None
    op: str | None = None
    module: str | None = None
    file: str | None = None
    line: int | None = None


class CallSite(msgspec.Struct, array_like=True):
    """A binding that calls an operator, a kernel or a function. Nodes are given by their numbers in the list."""

    variable: str
    callee: str
    nodes: tuple[int, ...]
    arguments: list[tuple[int, ...]]


class FunctionNodes(msgspec.Struct, array_like=True):
    """`inputs` and `outputs` go by the names of a call's tensors. A function `is_plain` if it has no branch."""

    sites: list[CallSite]
    inputs: dict[str, tuple[int, ...]]
    outputs: dict[str, tuple[int, ...]]
    is_plain: bool


class ChosenCalls(msgspec.Struct):
    """Some calls in a version of a Relax function: `callees` are its first calls, and `chosen` positions in that list.

    With `among`, only the calls of those kernels count.
    """

    function: str
    callees: list[str]
    chosen: list[int]
    among: list[str] | None = None


class ModuleNodes(msgspec.Struct):
    functions: dict[str, tuple[list[ModelNode], FunctionNodes]]
    schedules: Schedules
