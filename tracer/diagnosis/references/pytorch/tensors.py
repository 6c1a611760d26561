"""Between PyTorch's values and NumPy's."""

import dataclasses
from typing import Any

import numpy as np

from tracer.store.format.arrays import Array, dtype_named


def as_tensor(array: Any) -> Any:
    import torch

    if not isinstance(array, np.ndarray):
        return list(map(as_tensor, array)) if isinstance(array, list) else array
    if array.dtype.kind != "V":
        return torch.from_numpy(array.copy())
    return torch.from_numpy(array.view(f"u{array.itemsize}").copy()).view(getattr(torch, array.dtype.name))


def as_numpy(value: Any) -> Any:
    """A copy. A size becomes a tuple and any other sequence a list."""
    import torch

    if isinstance(value, torch.Tensor):
        return viewed(value).copy()
    if isinstance(value, torch.Size):
        return tuple(value)
    if isinstance(value, list | tuple):
        return [as_numpy(each) for each in value]
    return None if callable(value) or dataclasses.is_dataclass(value) else value


def viewed(tensor: Any) -> Array:
    import torch

    tensor = tensor.detach().to_dense().resolve_conj()
    if tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float32, torch.float64):
        bits = tensor.view(getattr(torch, f"uint{8 * tensor.element_size()}"))
        return np.asarray(bits.numpy()).view(dtype_named(str(tensor.dtype).removeprefix("torch.")))
    return np.asarray(tensor.numpy())
