"""Detects degenerate repetition, which open-weight models can generate until the context is full."""

from ..errors import ModelError


class RepetitionDetector:
    """Raises `ModelError` if the last `window` characters are one substring repeated three or more times."""

    def __init__(self, window: int = 6000) -> None:
        self._window = window
        self._tail = ""

    def check_text(self, text: str) -> None:
        self._tail += text
        if len(self._tail) < self._window * 1.1:
            return
        tail = self._tail = self._tail[-self._window :]
        if tail.find(tail[: len(tail) * 2 // 3], 1) > 0:
            raise ModelError("The model kept repeating itself. Reword the request, or choose a larger model.")
