"""The JSON inside a database's rows and blobs, which neither SQLite nor a spool's line has checked."""

from typing import TypeVar

import msgspec

from tracer.errors import TracerError

T = TypeVar("T")


def decoded(data: str | bytes, form: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=form)
    except (ValueError, RecursionError) as error:
        raise damaged_record(str(error)) from None


def damaged_record(detail: str) -> TracerError:
    return TracerError(f"a record of this run is damaged ({detail}). Restore it from a copy, or record again.")
