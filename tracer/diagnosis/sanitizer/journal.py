"""The folder through which `tracer sanitize` and the processes of its program talk."""

import os
from pathlib import Path

import msgspec

from tracer.diagnosis.sanitizer.report import Options, Report

_OPTIONS = "options"


class Journal:
    """Each kernel has a file with its latest report, so that whatever was found survives a crash."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)

    def set_options(self, options: Options) -> None:
        (self._folder / _OPTIONS).write_bytes(msgspec.json.encode(options))

    def options(self) -> Options:
        return msgspec.json.decode((self._folder / _OPTIONS).read_bytes(), type=Options)

    def write(self, number: int, report: Report) -> None:
        path = self._folder / f"{os.getpid():010}-{number:010}.part"
        if self._folder.is_dir():  # A child may outlive the command.
            path.write_bytes(msgspec.json.encode(report))
            path.replace(path.with_suffix(".json"))

    def read(self) -> Report:
        paths = sorted(self._folder.glob("*.json"))
        return Report.joined(msgspec.json.decode(path.read_bytes(), type=Report) for path in paths)
