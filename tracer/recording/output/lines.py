"""The entry for a line of output, which may be one of TVM's own log lines."""

import re
from pathlib import Path

from tracer.log.output.frames import BARE, OutputFrame
from tracer.log.recorder import Recorder
from tracer.store.files.spool import Spool
from tracer.store.format import records

_TVM_LINE = re.compile(r"\[\d\d:\d\d:\d\d\] (\S+\.(?:cc|h|cu|mm)):(\d+): (?:(Debug|Info|Warning|Error): )?(.*)", re.S)
_STREAMS = {1: "stdout", 2: "stderr"}


class LineRecorder:
    def __init__(self, spool: str) -> None:
        self.recorder = Recorder(Spool(Path(spool)), first_process=False)

    def add(self, where: OutputFrame, content: bytes, *, unended: bool) -> None:
        recorder = self.recorder
        with recorder.guard:
            text = content.decode(errors="backslashreplace").removesuffix("\r")
            entry = records.EntryRecord(
                recorder.writer.new_id(), where.parent, "output", where.time, where.thread, where.place
            )
            if where.type == BARE and (match := _TVM_LINE.fullmatch(text)):
                entry.kind, entry.logger, entry.level = "log", "tvm", (match[3] or "info").lower()
                if recorder.settings.keeps("tvm", entry.level):
                    recorder.emit(entry, {"event": match[4], "source": f"{match[1]}:{match[2]}"})
            else:
                fields = {"event": text, "stream": _STREAMS.get(where.descriptor, "either")}
                recorder.emit(entry, fields | {"unended": True} if unended else fields)
