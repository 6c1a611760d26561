"""Delivering events to subscribers, and the one stack of open events that each thread has."""

import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from tracer.intercept import hide_own_frames

if TYPE_CHECKING:
    from tracer.adapter.events import Event
    from tracer.settings.schema import Settings

Context = TypeVar("Context")
AnyEvent = TypeVar("AnyEvent", bound="Event")
Handler = Callable[[Context, AnyEvent], Iterator[None] | None]
_FINISHED = object()


class _Thread(threading.local):
    muted = False  # Set while tracer itself uses TVM, or TVM times a function.
    traced: "Settings | None" = None  # Those of the pipeline's running build or call. They may differ from the run's.

    def __init__(self) -> None:
        self.open_events: list[Event] = []


thread = _Thread()
subscribers: list["Subscriber[Any]"] = []
_handlers: dict[type["Event"], list[tuple["Subscriber[Any]", list[Handler[Any, Any]]]]] = {}


class Subscriber(Generic[Context]):
    """A set of handlers. They are called with what `context()` returns, and not at all while that is None.

    A handler that is a generator runs up to its `yield` as the event begins, and the rest as it ends, however it
    ends: `event.error` tells. Subscribers nest, the earliest outermost unless a later one asks for that.
    """

    def __init__(self, context: Callable[[], Context | None], *, outermost: bool = False) -> None:
        self.context = context
        self.handlers: dict[type[Event], list[Handler[Context, Any]]] = {}
        subscribers.insert(0 if outermost else len(subscribers), self)

    def on(self, kind: type[AnyEvent]) -> Callable[[Handler[Context, AnyEvent]], Handler[Context, AnyEvent]]:
        def subscribe(handler: Handler[Context, AnyEvent]) -> Handler[Context, AnyEvent]:
            self.handlers.setdefault(kind, []).append(handler)
            _handlers[kind] = [(each, each.handlers[kind]) for each in subscribers if kind in each.handlers]
            return handler

        return subscribe

    def attach(self, event: "Event", value: object) -> None:
        event.attachments[self] = value

    def detach(self, event: "Event") -> Any:
        return event.attachments.pop(self)

    def attached_to_open_events(self) -> list[Any]:
        """What this subscriber has attached to the events that are open on this thread, the outermost first."""
        return [event.attachments[self] for event in thread.open_events if self in event.attachments]


class Muted:
    """A context in which this thread's use of TVM is not recorded, traced or judged."""

    def __enter__(self) -> None:
        self._before, thread.muted, thread.traced = (thread.muted, thread.traced), True, None

    def __exit__(self, *_: object) -> None:
        thread.muted, thread.traced = self._before


def is_watched(kind: type["Event"], *, besides: Subscriber[Any] | None = None) -> bool:
    for subscriber, _ in _handlers.get(kind, ()):  # A generator would take three times as long.
        if subscriber is not besides and subscriber.context() is not None:
            return True
    return False


def is_alone(subscriber: Subscriber[Any], kind: type["Event"], *, besides: Subscriber[Any]) -> bool:
    """Whether no third subscriber has a handler for this kind, even one that is not called just now."""
    return all(each in (subscriber, besides) for each, _ in _handlers.get(kind, ()))


def innermost(kind: type[AnyEvent]) -> AnyEvent | None:
    """The open event of this kind that began last."""
    return next((event for event in reversed(thread.open_events) if isinstance(event, kind)), None)


def begin(event: "Event") -> None:
    open_events = thread.open_events
    event.parent = open_events[-1] if open_events else None
    event.waiting_handlers, event.attachments = [], {}
    open_events.append(event)
    try:
        for subscriber, handlers in _handlers.get(type(event), ()):
            if (context := subscriber.context()) is not None:
                for handler in handlers:
                    rest = handler(context, event)
                    if rest is not None and next(rest, _FINISHED) is not _FINISHED:
                        event.waiting_handlers.append(rest)
    except BaseException as error:
        end(event, error)
        raise


def end(event: "Event", error: BaseException | None = None) -> None:
    """If a handler raises, as `syncdebug` does for a failed kernel, the others see the event fail with that."""
    if error is not None:
        hide_own_frames(error)
    open_events = thread.open_events
    if open_events[-1] is not event:
        end_inner_events(open_events.index(event) + 1, error)
    event.error = error
    try:
        _resume_handlers(event)
    finally:
        open_events.pop()
        event.error = None  # Its traceback leads back to the event, and the cycle would keep tensors alive.


def end_inner_events(depth: int, error: BaseException | None) -> None:
    """End those above this depth of the stack. TVM tells no instrument that a pass or a kernel has raised."""
    while len(thread.open_events) > depth:
        inner = thread.open_events[-1]
        inner.was_abandoned = error is None
        end(inner, error or RuntimeError("the pass raised, and TVM went on"))


def emit(event: AnyEvent) -> AnyEvent:
    """For an event that takes no time."""
    begin(event)
    end(event)
    return event


class during(Generic[AnyEvent]):
    """A context for which an event is open. A generator would put its frames into the program's tracebacks."""

    def __init__(self, event: AnyEvent) -> None:
        self._event = event

    def __enter__(self) -> AnyEvent:
        begin(self._event)
        return self._event

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        end(self._event, error)


def _resume_handlers(event: "Event") -> None:
    try:
        while event.waiting_handlers:
            next(event.waiting_handlers.pop(), None)
    except BaseException as error:
        hide_own_frames(error)
        event.error = error
        _resume_handlers(event)
        raise
