"""The analyser's first step: loading the TVM that the program loads."""

import importlib
import select
import sys
from importlib.util import find_spec
from pathlib import Path

from tracer.diagnosis.collect import USES_TILELANG

_SECONDS_BETWEEN_LOOKS = 0.1


def main() -> None:
    if find_spec("tilelang") and (not find_spec("tvm") or _program_uses_tilelang(Path(sys.argv[1]))):
        # It puts its own TVM first on the path. A trial must leave nothing in its cache.
        importlib.import_module("tilelang").env.TILELANG_DISABLE_CACHE = "1"
    importlib.import_module("tracer.diagnosis.analyser").main()


def _program_uses_tilelang(evidence: Path) -> bool:
    """It waits until the program has imported it, or has ended, which the request on standard input shows."""
    has_ended = False
    while not (evidence / USES_TILELANG).exists() and not has_ended:
        has_ended = bool(select.select([sys.stdin], [], [], _SECONDS_BETWEEN_LOOKS)[0])
    return (evidence / USES_TILELANG).exists()
