"""`tracer.view()`."""

import contextlib
import os
import socket
import threading
import webbrowser
from pathlib import Path

import uvicorn

from tracer.api.database import open as open_database
from tracer.errors import TracerError
from tracer.settings import process
from tracer.viewer.app import application

_LOOPBACK = "127.0.0.1"
_USUAL_PORT = 8642


def view(db: str | os.PathLike[str] | None = None, *, port: int | None = None) -> None:
    """Serve a database on the loopback address until interrupted, and print the page's address.

    Unless the setting `headless` is true, the page opens in a browser.
    """
    with open_database(db, read_only=True) as database:
        path = Path(database.path).absolute()
    with _listener(port) as listener:
        address = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/"
        print(address, flush=True)
        if not process.current().settings.headless:
            # A browser for the terminal does not return until it is closed.
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        config = uvicorn.Config(application(path), log_config=None, access_log=False, timeout_graceful_shutdown=1)
        with contextlib.suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _listener(port: int | None) -> socket.socket:
    try:
        listener = socket.create_server((_LOOPBACK, _USUAL_PORT if port is None else port))
    except OverflowError:
        raise TracerError(f"there is no port {port}. Choose one from 1 to 65535, or 0 for any that is free.") from None
    except OSError as error:
        if port is None:
            return _listener(0)
        reason = os.strerror(error.errno or 0).lower()
        raise TracerError(f"cannot listen on port {port}: {reason}. Choose another, or leave --port out.") from None
    # Connections inherit this. Without it, each small answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
