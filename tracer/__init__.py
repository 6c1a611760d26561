"""A flight recorder and debugger for Apache TVM.

The public names load on first use, so `import tracer` costs next to nothing and never imports TVM.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tracer.api.comparing import diff
    from tracer.api.database import Database, open
    from tracer.api.importing import import_dump
    from tracer.api.runs import Run
    from tracer.diagnosis.command import blame
    from tracer.diagnosis.sanitizer.command import sanitize
    from tracer.errors import TracerError
    from tracer.log.logger import get_logger
    from tracer.log.scopes import scope
    from tracer.log.structlog_bridge import sink
    from tracer.session.block import record
    from tracer.session.editing import edit
    from tracer.session.running import run
    from tracer.settings.process import config, configure
    from tracer.viewer.server import view

__version__ = "0.3.0"
__all__ = [
    "Database",
    "Run",
    "TracerError",
    "blame",
    "config",
    "configure",
    "diff",
    "edit",
    "get_logger",
    "import_dump",
    "open",
    "record",
    "run",
    "sanitize",
    "scope",
    "sink",
    "view",
]

_HOMES = {
    "Database": "api.database",
    "Run": "api.runs",
    "TracerError": "errors",
    "blame": "diagnosis.command",
    "config": "settings.process",
    "configure": "settings.process",
    "diff": "api.comparing",
    "edit": "session.editing",
    "get_logger": "log.logger",
    "import_dump": "api.importing",
    "open": "api.database",
    "record": "session.block",
    "run": "session.running",
    "sanitize": "diagnosis.sanitizer.command",
    "scope": "log.scopes",
    "sink": "log.structlog_bridge",
    "view": "viewer.server",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tracer' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"tracer.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
