"""The part of blame that runs inside the program. It only keeps evidence, and judges nothing."""

import atexit
import contextlib
import os
import resource
import sys
from pathlib import Path

from tracer.intercept import when_imported

USES_TILELANG = "uses-tilelang"  # An empty file among the evidence.


def start_with_tvm(folder: str) -> None:
    """Called as Python starts. The collector is installed once the program imports TVM."""
    limit_memory()

    def begin(_: object) -> None:
        from tracer.diagnosis.collect.collector import RerunOptions
        from tracer.diagnosis.collect.steps import install

        if "tilelang" in sys.modules:
            Path(folder, USES_TILELANG).touch()
        collector = install(Path(folder), RerunOptions())
        atexit.register(lambda: collector.finish(getattr(sys, "last_value", None)))

    when_imported("tracer.probes.install", begin)  # The recorder imports it when the program has imported TVM.


def limit_memory() -> None:
    """To three quarters of the machine's. A limit on the address space would break CUDA, which reserves far more."""
    most = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") * 3 // 4
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY or soft > most:
        with contextlib.suppress(ValueError):  # macOS refuses a limit below the address space that is reserved already.
            resource.setrlimit(resource.RLIMIT_DATA, (most, hard))
