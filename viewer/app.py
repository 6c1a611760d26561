"""Which address leads to what."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.routing import Route

from tracer.errors import TracerError
from tracer.text.as_json import dumps
from tracer.text.words import printable
from tracer.viewer.guards import HOSTS, same_origin_only, token_required
from tracer.viewer.request import ApiRequest, DatabaseUnavailable
from tracer.viewer.routes import comparisons, findings, model, passes, runs, timeline, tree, values
from tracer.viewer.wording import in_page_words

_PAGE = Path(__file__).parent / "page"
_TYPES = {".html": "text/html", ".js": "text/javascript", ".svg": "image/svg+xml"}

Handler = Callable[[ApiRequest], Any]

ROUTES: dict[str, Handler] = {
    "revision": runs.revision,
    "runs": runs.listed,
    "run": runs.described,
    "children": tree.children,
    "stores": tree.stores,
    "entry": tree.entry,
    "links": tree.links,
    "search": tree.search,
    "passes": passes.listed,
    "diff_rows": passes.diff_rows,
    "history": passes.history,
    "origin": passes.origin,
    "findings": findings.listed,
    "finding": findings.described,
    "comparison": comparisons.summary,
    "differences": comparisons.differences,
    "causes": comparisons.causes,
    "difference": comparisons.diff_rows,
    "tensors": values.listed,
    "nonfinite": values.nonfinite,
    "plane": values.plane,
    "cell": values.cell,
    "spans": timeline.spans,
    "costs": timeline.costs,
    "slowdown": comparisons.slowdown,
    "sizes": timeline.sizes,
    "model": model.described,
}


def application(database: Path, token: str) -> Starlette:
    routes = [Route(f"/api/{name}", _endpoint(database, handler)) for name, handler in ROUTES.items()]
    guards = [
        Middleware(same_origin_only),
        Middleware(TrustedHostMiddleware, HOSTS, www_redirect=False),
        Middleware(token_required, token),
    ]
    return Starlette(routes=[*routes, *_page_routes()], middleware=guards)


def _page_routes() -> Iterator[Route]:
    """From memory, since the first view waits for some twenty small files. The stylesheets come as one."""
    styles = b"".join(each.read_bytes() for each in sorted(_PAGE.glob("styles/*.css")))
    yield Route("/styles.css", Response(styles, media_type="text/css"), methods=["GET"])
    for file in (each for each in _PAGE.rglob("*") if each.suffix in _TYPES):
        path = file.relative_to(_PAGE).as_posix().removesuffix("index.html")
        yield Route(f"/{path}", Response(file.read_bytes(), media_type=_TYPES[file.suffix]), methods=["GET"])


def _endpoint(database: Path, handler: Handler) -> Callable[[HttpRequest], Awaitable[Response]]:
    def respond(request: ApiRequest) -> Response:
        try:
            with request:
                body, status = handler(request), 200
        except TracerError as error:
            body, status = (
                {"error": printable(in_page_words(str(error)))},
                503 if isinstance(error, DatabaseUnavailable) else 400,
            )
        return Response(dumps(body), status, media_type="application/json")

    async def endpoint(http_request: HttpRequest) -> Response:
        request = ApiRequest(database, http_request.query_params)
        watcher = asyncio.create_task(_cancel_on_disconnect(http_request, request))
        try:
            return await run_in_threadpool(respond, request)
        finally:
            watcher.cancel()

    return endpoint


async def _cancel_on_disconnect(http_request: HttpRequest, request: ApiRequest) -> None:
    """It is cancelled too when the server stops."""
    try:
        while (await http_request.receive())["type"] != "http.disconnect":
            pass
    finally:
        request.cancelled.set()
