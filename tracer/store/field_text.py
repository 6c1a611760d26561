"""An entry's fields as one line of text."""

import re
from collections.abc import Mapping
from typing import Any

from tracer.store.fields import Cut, Opaque, TensorField

_BARE_WORD = re.compile(r"(?!(?:nan|inf|None|True|False)$)[A-Za-z_/][\w./:-]*")  # One that reads as a value is quoted.


def fields_text(fields: Mapping[str, Any]) -> str:
    return " ".join([f"{name}={_value_text(value)}" for name, value in fields.items()])


def _value_text(value: Any) -> str:
    if type(value) is float or (type(value) is int and value.bit_length() <= 4000):  # By far the most common.
        return str(value)
    if isinstance(value, TensorField):
        return f"{value.dtype}{list(value.shape)}#{value.hash[:8]}"
    if isinstance(value, Cut):
        return f"{_value_text(value.start)}… [cut: {value.omitted:,} more]"
    if isinstance(value, str):
        return value if isinstance(value, Opaque) or _BARE_WORD.fullmatch(value) else repr(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_value_text(key)}: {_value_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple | set | frozenset):
        items = list(map(_value_text, value))
        brackets = "[]" if isinstance(value, list) else "()" if isinstance(value, tuple) else "{}"
        return brackets[0] + ", ".join(sorted(items) if brackets == "{}" else items) + brackets[1]
    return hex(value) if isinstance(value, int) and value.bit_length() > 4000 else str(value)
