"""The inputs of a model that `tracer run` calls: from `--input` files, the model's examples, or the seed."""

import math
import re
from collections.abc import Iterable

import numpy as np

from tracer.errors import TracerError
from tracer.pipeline.models import Input, Model
from tracer.pipeline.passes.index_width import MOST_ELEMENTS, too_large
from tracer.settings.schema import Settings
from tracer.store.format.arrays import Array, is_float

_MOST_ELEMENTS = 2**34


def model_inputs(
    model: Model, shape_options: Iterable[str], input_options: Iterable[str], settings: Settings
) -> dict[str, Array]:
    shapes = {name: _shape(name, text) for name, text in _named(model, "--shape", shape_options, "1,16").items()}
    given = {
        name: _load(model, name, path) for name, path in _named(model, "--input", input_options, "FILE.npy").items()
    }
    for name, array in given.items():
        if shapes.setdefault(name, array.shape) != array.shape:
            raise TracerError(
                f"--shape gives {name} the shape {list(shapes[name])}, but its file has {list(array.shape)}. "
                "Leave one out."
            )
    for name, array in model.examples.items():
        if name not in given and shapes.setdefault(name, array.shape) == array.shape:
            given[name] = array
    model.check_shapes(shapes)
    fixed = {name: _fixed_shape(declared) for name, declared in model.inputs.items() if name not in shapes}
    if free := [name for name, shape in fixed.items() if shape is None]:
        declared = ", ".join(f"{name} is {model.inputs[name]}" for name in free)
        example = " ".join(f"--shape {name}={_example(model.inputs[name])}" for name in free)
        raise TracerError(f"{model.name} leaves sizes open: {declared}. Fix them, for example with {example}")
    shapes |= {name: shape for name, shape in fixed.items() if shape is not None}
    return {
        name: given[name] if name in given else _generated(name, declared, shapes[name], position, settings)
        for position, (name, declared) in enumerate(model.inputs.items())
    }


def _named(model: Model, flag: str, options: Iterable[str], example: str) -> dict[str, str]:
    named: dict[str, str] = {}
    for option in options:
        name, equals, value = (part.strip() for part in option.partition("="))
        if not equals:
            raise TracerError(f"{flag} {option}: write NAME={example}. The inputs are {', '.join(model.inputs)}.")
        model.check_name(name)
        if named.setdefault(name, value) != value:
            raise TracerError(f"{flag} is given twice for {name}. Leave one out.")
    return named


def _shape(name: str, text: str) -> tuple[int, ...]:
    sizes = [size for size in re.split(r"[\s,xX]+", text.strip("[]() ")) if size]
    if not all(size.isdecimal() and len(size) < 19 for size in sizes):
        raise TracerError(f"--shape {name}={text}: sizes are whole numbers from 0 up, with commas, such as 1,16.")
    return tuple(map(int, sizes))


def _load(model: Model, name: str, path: str) -> Array:
    try:
        with open(path, "rb") as file:
            array: Array = np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise TracerError(f"--input {name}: cannot read {path}: {error.strerror}.") from None
    except (ValueError, MemoryError):
        raise TracerError(
            f"--input {name}: {path} is not a whole .npy file of numbers. Write it with numpy.save."
        ) from None
    declared = model.inputs[name]
    if array.dtype.newbyteorder("=") != declared.dtype:
        raise TracerError(
            f"--input {name}: {path} holds {array.dtype}, and the model takes {declared}. Convert it with astype."
        )
    return array.astype(declared.dtype, copy=False)


def _fixed_shape(declared: Input) -> tuple[int, ...] | None:
    sizes = [size for size in declared.sizes or () if isinstance(size, int)]
    return tuple(sizes) if sizes == declared.sizes else None


def _example(declared: Input) -> str:
    return ",".join(
        str(size if isinstance(size, int) else 16 if axis else 1) for axis, size in enumerate(declared.sizes or "??")
    )


def _generated(name: str, declared: Input, shape: tuple[int, ...], position: int, settings: Settings) -> Array:
    if math.prod(shape) > MOST_ELEMENTS and not settings.big_models:
        raise too_large(name, math.prod(shape))
    if math.prod(shape) > _MOST_ELEMENTS:
        raise TracerError(
            f"{name} would have {math.prod(shape):,} elements, and the limit is {_MOST_ELEMENTS:,}. "
            "Use a smaller shape."
        )
    if settings.randomness_lib == "for_tests":
        bits = _fixed_bits(math.prod(shape), settings.fixed_state_for_init, position).reshape(shape)
        # From -1 to 1, in steps that float32 holds exactly.
        values = (bits >> 8).astype(np.float32) / 2**23 - 1 if is_float(declared.dtype) else bits >> 31
        return np.asarray(values).astype(declared.dtype, copy=False)
    generator = np.random.default_rng([settings.fixed_state_for_init, position])
    if is_float(declared.dtype):
        return generator.standard_normal(shape, np.float32).astype(declared.dtype, copy=False)
    return generator.integers(0, 2, shape, np.int8).astype(declared.dtype)


def _fixed_bits(count: int, seed: int, position: int) -> Array:
    """The generator `for_tests`, as docs/pipeline.md defines it. Users' expected values depend on every digit."""
    start = _mixed(np.array([(seed + position * 0x9E3779B9) % 2**32], np.uint32))
    return _mixed(start + np.arange(1, count + 1).astype(np.uint32) * np.uint32(0x9E3779B9))


def _mixed(bits: Array) -> Array:
    """MurmurHash3's last step."""
    for shift, factor in [(16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)]:
        bits = (bits ^ bits >> shift) * np.uint32(factor)
    return bits
