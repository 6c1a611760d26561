"""The nodes of a user's model, by which answers name what is behind a kernel or a tensor."""

import msgspec


class ModelNode(msgspec.Struct, frozen=True):
    """What is unknown is None. `module` is a path such as `transformer.h.0.mlp`.

    `file` and `line` are the innermost line of the model's own source.
    """

    name: str | None = None
    op: str | None = None
    module: str | None = None
    file: str | None = None
    line: int | None = None
