"""`tracer sanitize`. It runs inside the program, where the IR of every pass is at hand and need not be saved."""

import atexit
import sys

from tracer.intercept import when_imported

FOLDER_VARIABLE = "_TRACER_SANITIZE"


def start_with_tvm(folder: str) -> None:
    """Called as Python starts. The sanitizer is installed once the program imports TVM."""

    def begin(_: object) -> None:
        from tracer.diagnosis.sanitizer.journal import Journal
        from tracer.diagnosis.sanitizer.watching import Sanitizer

        journal = Journal(folder)
        sanitizer = Sanitizer()
        sanitizer.start(journal.options(), journal.write)

        @atexit.register
        def finish() -> None:
            if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
                sanitizer.finish()

    when_imported("tracer.probes.install", begin)
