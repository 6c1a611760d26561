"""The one error that tracer raises for bad input."""

import errno
from collections.abc import Iterable

_MOST_CHOICES = 100
_FULL_OR_READ_ONLY = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM)


class TracerError(Exception):
    """Bad input. The message says what is wrong, where, and what to do."""


class CannotWrite(TracerError):
    """The disk is full, or the place is read-only. That is no reason to stop a program, or to refuse to read."""


def write_error(error: Exception, message: str) -> TracerError:
    is_the_disks = getattr(error, "errno", None) in _FULL_OR_READ_ONLY
    return CannotWrite(message) if is_the_disks else TracerError(message)


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to `name`, or nothing if none is near."""
    by_folded = {choice.lower(): choice for choice in choices}
    import difflib  # Every process of a run loads this module, and few get here.

    near = difflib.get_close_matches(name.lower()[:200], by_folded, n=1)
    return f" Did you mean {by_folded[near[0]]}?" if near else ""


def unknown(what: str, name: str, choices: Iterable[str], where: str = "") -> TracerError:
    """The error for a name that is not among the valid choices."""
    names = list(dict.fromkeys(choices))
    listed = ", ".join(names[:_MOST_CHOICES])
    if len(names) > _MOST_CHOICES:
        listed += f" and {len(names) - _MOST_CHOICES} more"
    offer = f"Choose from: {listed}" if names else "There is none"
    place = f" in {where}" if where else ""
    return TracerError(f"no {what} {name!r}{place}.{suggestion(name, names)} {offer}.")
