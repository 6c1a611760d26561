"""Which address leads to what."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from tracer.errors import TracerError
from tracer.render.as_json import dumps
from tracer.viewer.guards import HOSTS, same_origin_only
from tracer.viewer.questions import Question
from tracer.viewer.routes import comparisons, passes, runs, timeline, tree, values

Answer = Callable[[Question], Any]

ROUTES: dict[str, Answer] = {
    "pulse": runs.pulse,
    "runs": runs.listed,
    "run": runs.described,
    "children": tree.children,
    "entry": tree.entry,
    "search": tree.search,
    "passes": passes.listed,
    "sheet": passes.sheet,
    "history": passes.history,
    "origin": passes.origin,
    "comparison": comparisons.summary,
    "differences": comparisons.differences,
    "difference": comparisons.sheet,
    "tensors": values.listed,
    "plane": values.plane,
    "cell": values.cell,
    "spans": timeline.spans,
    "sizes": timeline.sizes,
}


def application(database: Path) -> Starlette:
    def route(name: str, answer: Answer) -> Route:
        def endpoint(request: Request) -> Response:  # Not async, so Starlette gives each request a thread.
            try:
                with Question(database, request.query_params) as question:
                    body, status = answer(question), 200
            except TracerError as error:
                body, status = {"error": str(error)}, 400
            return Response(dumps(body), status, media_type="application/json")

        return Route(f"/api/{name}", endpoint)

    page = Mount("/", StaticFiles(directory=Path(__file__).parent / "page", html=True))
    guards = [Middleware(same_origin_only), Middleware(TrustedHostMiddleware, HOSTS, www_redirect=False)]
    return Starlette(routes=[*(route(*each) for each in ROUTES.items()), page], middleware=guards)
