"""Joins the run that the environment names, then gives way to any real sitecustomize.

Every Python that the program starts imports this, so it keeps to syntax that old ones know.
"""

import gc
import os
import sys


def _boot():
    # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    spool = os.environ.get("_TRACER_RUN")
    if spool and os.path.isdir(spool):
        loaded, collects = set(sys.modules), gc.isenabled()
        gc.disable()  # Loading makes many objects and no garbage.
        try:
            _join(spool, os.path.dirname(os.path.dirname(here)))
        except Exception as error:
            _report_failure(spool, error)
        if collects:
            gc.enable()
        _make_way_for_siblings(set(sys.modules) - loaded)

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
    # Under --python it goes first, since that environment may hold another version of tracer.
    # Otherwise it goes last, for a tracer that was found through the working folder.
    dependencies = os.environ.get("_TRACER_PATH")
    place = 0 if dependencies else len(sys.path)
    sys.path.insert(place, installed_in)
    try:
        __import__("tracer")
    finally:
        del sys.path[place]
    if dependencies:
        from tracer import private_imports

        private_imports.install(dependencies)
    __import__("tracer.probes")  # Its modules load later, when the name tracer may be the program's.
    from tracer.session.joining import join

    join(spool)
    evidence = os.environ.pop("_TRACER_EVIDENCE", None)  # Blame follows the program's first process only.
    if evidence:
        from tracer.diagnosis.collect import start_with_tvm

        start_with_tvm(evidence)
    if os.environ.get("_TRACER_SANITIZE"):
        from tracer.diagnosis import sanitizer

        sanitizer.start_with_tvm(os.environ[sanitizer.FOLDER_VARIABLE])


def _make_way_for_siblings(names):
    # type: (set[str]) -> None
    """A module that tracer has loaded must not hide the program's own file of that name."""
    program = (getattr(sys, "argv", None) or [""])[0]
    folder = os.path.dirname(os.path.realpath(program)) if os.path.isfile(program) else os.getcwd()
    for name in [] if getattr(sys.flags, "safe_path", False) else [name for name in names if "." not in name]:
        for path in (os.path.join(folder, name + ".py"), os.path.join(folder, name, "__init__.py")):
            loaded_from = getattr(sys.modules.get(name), "__file__", None)
            if loaded_from and os.path.isfile(path) and not os.path.samefile(path, loaded_from):
                del sys.modules[name]


def _report_failure(spool, error):
    # type: (str, Exception) -> None
    try:
        with open(os.path.join(spool, str(os.getpid()) + ".unrecorded"), "w") as file:
            file.write("its Python could not load tracer (" + sys.executable + ": " + repr(error) + ")")
    except (IOError, OSError):  # noqa: UP024
        pass


_boot()
