"""Telling the runs that this user recorded into this very file from those that came from elsewhere."""

import hashlib
import os
import platform
from pathlib import Path

FACT = "origin"


def origin_of(database: Path, key: str) -> str:
    """A copy, a download or a merge gives a run another file, and its sender cannot know which."""
    status = database.stat()
    place = platform.node(), os.getuid(), status.st_uid, status.st_ino, key
    return hashlib.sha256(repr(place).encode()).hexdigest()[:32]
