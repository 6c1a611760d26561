"""Joins the run that the environment names, then gives way to any real sitecustomize.

Every Python that the program starts imports this, so it keeps to syntax that old ones know.
"""

import os
import sys


def _boot():
    # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    spool = os.environ.get("_TRACER_RUN")
    if spool and os.path.isdir(spool):
        try:
            _join(spool, os.path.dirname(os.path.dirname(os.path.dirname(here))))
        except Exception as error:
            _leave_word(spool, error)

    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


def _join(spool, installed_in):
    # type: (str, str) -> None
    # Last on the path, for a tracer that was found through the working folder.
    sys.path.append(installed_in)
    try:
        __import__("tracer")
    finally:
        sys.path.pop()
    from tracer.api.joining import join

    join(spool)


def _leave_word(spool, error):
    # type: (str, Exception) -> None
    try:
        with open(os.path.join(spool, str(os.getpid()) + ".unrecorded"), "w") as file:
            file.write(sys.executable + ": " + repr(error))
    except (IOError, OSError):  # noqa: UP024
        pass


_boot()
