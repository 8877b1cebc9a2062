"""Callback lists through which a lower layer notifies a higher one. Any thread may connect or disconnect."""

import inspect
from collections.abc import Callable


class Signal[**P]:
    def __init__(self) -> None:
        self._listeners: dict[object, Callable[P, object]] = {}

    def connect(self, listener: Callable[P, object]) -> Callable[[], object]:
        """Add `listener`, and return the function that disconnects it."""
        key = object()
        self._listeners[key] = listener
        return lambda: self._listeners.pop(key, None)

    def emit(self, *args: P.args, **kwargs: P.kwargs) -> None:
        for listener in list(self._listeners.values()):
            listener(*args, **kwargs)

    async def emit_async(self, *args: P.args, **kwargs: P.kwargs) -> None:
        """Call the listeners in order, and await those that are asynchronous."""
        for listener in list(self._listeners.values()):
            if inspect.isawaitable(result := listener(*args, **kwargs)):
                await result
