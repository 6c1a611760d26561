"""An output that a kernel's caller allocates and returns."""

from typing import Any

import numpy as np


class Unwritten(np.ndarray):
    """It holds zeros, but nothing has written them."""

    @classmethod
    def of(cls, shape: tuple[int, ...], dtype: Any) -> "Unwritten":
        return np.zeros(shape, dtype).view(cls)

    def __reduce__(self) -> tuple[Any, ...]:
        return Unwritten.of, (self.shape, self.dtype)
