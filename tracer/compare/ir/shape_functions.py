"""The functions with which Relax computes symbolic sizes. TVM orders their stores by address, so each run differs."""

import re

_COMMON_VALUE = re.compile(r"\s*(cse_\w+)(?:: \S+)? = (.*)")


def is_reordered(old: list[str], new: list[str]) -> bool:
    """Each store fills a slot of its own from slots that are given, so their order means nothing."""
    return old != new and _statements(old) == _statements(new)


def _statements(lines: list[str]) -> list[str]:
    """With common subexpressions written out, since those are numbered in the order of their use."""
    values: dict[str, str] = {}
    statements = []
    for line in lines:
        common = _COMMON_VALUE.fullmatch(line)
        text = re.sub(r"cse_\w+", lambda name: values.get(name[0], name[0]), common[2] if common else line)
        if common:
            values[common[1]] = f"({text})"
        else:
            statements.append(text)
    return sorted(statements)
