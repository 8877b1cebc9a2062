"""Reports, once for each model, that `max_cost` cannot limit a model of unknown cost."""

from collections import deque
from collections.abc import Iterator

from ..config import OpenDataSciConfig
from ..events import NoticeEvent
from ..messages import Usage


class CostNotices:
    """A queue of notices, because a background summary has no event stream of its own."""

    def __init__(self) -> None:
        self._reported: set[tuple[str, float]] = set()
        self._pending: deque[NoticeEvent] = deque()

    def record_usage(self, model_name: str, usage: Usage, config: OpenDataSciConfig) -> None:
        """Queue a notice if `usage` has no cost, unless one was queued for this model and `max_cost`."""
        if usage.cost is not None or (model_name, config.max_cost) in self._reported:
            return
        self._reported.add((model_name, config.max_cost))
        text = (
            f"max_cost (${config.max_cost:g}) cannot limit calls to {model_name}: its price is unknown, or "
            f"its server reports no token counts. max_steps still limits a turn to {config.max_steps} calls."
        )
        self._pending.append(NoticeEvent(text, {"setting": "max_cost", "model": model_name}))

    def drain_pending(self) -> Iterator[NoticeEvent]:
        while self._pending:
            yield self._pending.popleft()
