"""Seeded models, in no front end's terms. Each front end has a table of the operators named here."""

import dataclasses
from typing import Any

import numpy as np


@dataclasses.dataclass(eq=False)
class Node:
    """The arguments are nodes, or plain attributes. An "input", "weight" or "constant" has only its values."""

    operator: str
    arguments: tuple[Any, ...]

    def __add__(self, other):
        return apply("add", self, other)

    def __sub__(self, other):
        return apply("subtract", self, other)

    def __mul__(self, other):
        return apply("multiply", self, other)

    def __truediv__(self, other):
        return apply("divide", self, other)

    def __matmul__(self, other):
        return apply("matmul", self, other)


def apply(operator, *arguments):
    return Node(operator, arguments)


class Model:
    """A few layers of a transformer, a convolutional network or a quantised network.

    If it `is_dynamic`, it takes any number of rows. The input and the `weights` are its parameters.
    """

    def __init__(self, chance, dtype, is_dynamic=False, has_images=True):
        self.dtype, self.is_dynamic, self.weights = dtype, is_dynamic, []
        self._chance, self._numbers = chance, np.random.default_rng(chance.randrange(2**32))
        rows, width = chance.choice([3, 8, 16]), chance.choice([8, 24, 64, 200])
        is_image = chance.random() < 0.3 and has_images and not self.is_integer
        self.shape = (1, 4, 8, 8) if is_image else (rows, width)
        x = self.input = apply("input", self.draw(self.shape))
        layers = self._on_integers() if self.is_integer else self._on_images() if is_image else self._on_rows()
        for _ in range(chance.randint(3, 6)):
            x = chance.choice(layers)(x)
        self.output = chance.choice([x, x, apply("sum", x), apply("max" if self.is_integer else "log_softmax", x)])

    @property
    def is_integer(self):
        return "int" in self.dtype

    @property
    def parameters(self):
        return [self.input, *self.weights]

    @property
    def values(self):
        return [each.arguments[0] for each in self.parameters]

    def draw(self, shape, scale=1.0):
        if self.is_integer:
            return self._numbers.integers(-20, 21, shape).astype(self.dtype)
        return (scale * self._numbers.standard_normal(shape)).astype(self.dtype)

    def evaluate(self, operators, parameters, emit=lambda value: value):
        """In a front end's terms. `operators` also says what a "constant" is."""
        known = dict(zip(self.parameters, parameters, strict=True))

        def value(node):
            if not isinstance(node, Node):
                return node
            if node not in known:
                result = operators[node.operator](*map(value, node.arguments))
                known[node] = result if node.operator == "constant" else emit(result)
            return known[node]

        return value(self.output)

    def _tensor(self, *shape, scale=1.0):
        values = self.draw(shape, scale)
        if self._chance.random() < 0.5:
            return apply("constant", values)
        self.weights.append(apply("weight", values))
        return self.weights[-1]

    def _number(self, value):
        return apply("constant", np.array(value, self.dtype))

    def _activation(self, x):
        return apply(self._chance.choice(["relu", "gelu", "silu", "tanh", "sigmoid", "leaky_relu", "erf"]), x)

    def _on_rows(self):
        tensor, number, width = self._tensor, self._number, self.shape[1]
        whole = self.shape[self.is_dynamic :]

        def weight():
            return tensor(width, width, scale=width**-0.5)

        return [
            lambda x: self._activation(x @ weight() + tensor(width)),
            lambda x: x @ weight() @ weight(),
            lambda x: (x @ weight()) * apply("sigmoid", x @ weight()) - x,
            lambda x: apply("softmax", x @ apply("transpose", x) / number(width)) @ x,
            lambda x: apply("layer_norm", x, tensor(width), tensor(width)),
            lambda x: apply("rms_norm", x, tensor(width)),
            lambda x: (x - apply("mean", x)) / apply("sqrt", apply("variance", x) + number(0.1)),
            lambda x: apply("where", apply("greater", x, tensor(*whole)), x, x * number(0.5)),
            lambda x: apply("swap_halves", x, width) - tensor(width),
        ]

    def _on_images(self):
        tensor = self._tensor
        return [
            lambda x: self._activation(apply("conv2d", x, tensor(4, 4, 3, 3, scale=1 / 6), 1) + tensor(1, 4, 1, 1)),
            lambda x: apply("conv2d", x, tensor(4, 1, 3, 3, scale=1 / 3), 4) - x,
            lambda x: apply("max_pool", x) / self._number(2),
            lambda x: apply("average_pool", x) - tensor(1, 4, 8, 8),
            lambda x: apply("group_norm", x, tensor(4), tensor(4)),
        ]

    def _on_integers(self):
        """No value leaves the range of int32."""
        tensor, number, width = self._tensor, self._number, self.shape[1]

        def saturated(x):
            return apply("minimum", apply("maximum", x, number(-128)), number(127))

        return [
            lambda x: saturated(apply("floor_divide", x @ tensor(width, width) + tensor(width), number(4 * width))),
            lambda x: saturated(apply("floor_divide", x @ apply("transpose", x) @ x, number(2000 * width))) - x,
            lambda x: saturated(apply("floor_divide", x * tensor(width) - tensor(width), number(8))),
            lambda x: apply("maximum", x, number(-3)) - tensor(width),
            lambda x: apply("where", apply("greater", x, tensor(width)), x, number(5) - x),
            lambda x: apply("swap_halves", x, width) + tensor(width),
        ]
