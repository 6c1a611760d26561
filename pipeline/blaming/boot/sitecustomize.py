"""Brings the witness into the program, then gives way to any real sitecustomize. Tracer's own has run already."""

import os
import sys


def _boot():
    # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    if folder := os.environ.pop("_TRACER_EVIDENCE", None):  # The program's children have no witness.
        from tracer.pipeline.blaming.witness import attend

        attend(folder)

    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


_boot()
