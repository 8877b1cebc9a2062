"""Writes a turn's outputs into its cell through the extension, where display messages cannot reach it.

A reloaded page ignores the messages of an execution that it did not request, and `%agent continue` runs in
another cell than the turn's own.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from ..frontend.client import FrontendClient
from ..frontend.comm_interceptor import get_current_request

CellOutput = dict[str, Any]
"""An output in the notebook format."""


class OutputSynchronizer:
    def __init__(self, client: FrontendClient) -> None:
        self._client = client
        self._request = get_current_request()
        self._new_tabs: frozenset[str] = frozenset()
        self._sent_state: object = None
        self._disconnect = client.connected.connect(self._on_tab_connected)

    def is_outdated(self, version: object) -> bool:
        """Return whether a tab that connected during the turn lacks the outputs of `version`."""
        return bool(self._new_tabs) and self._sent_state != (self._new_tabs, version)

    def send_progress(self, outputs: Sequence[CellOutput], version: object) -> None:
        tabs = self._new_tabs
        self._sent_state = tabs, version
        self._send_outputs(tabs, self._request.cell_id, outputs)

    def send_result(self, outputs: Sequence[CellOutput], turn_cell_id: str) -> None:
        """Send the final `outputs` to the new tabs, and to `turn_cell_id` if that is not the running cell."""
        self._send_outputs(self._new_tabs, self._request.cell_id, outputs)
        if turn_cell_id not in ("", self._request.cell_id) and (tab := self._client.transport.current_tab):
            self._send_outputs([tab], turn_cell_id, outputs)

    def close(self) -> None:
        self._disconnect()

    def _on_tab_connected(self, tab: str) -> None:
        if tab != self._request.client:
            self._new_tabs |= {tab}

    def _send_outputs(self, tabs: Iterable[str], cell_id: str, outputs: Sequence[CellOutput]) -> None:
        for tab in tabs:
            self._client.transport.send(tab, {"type": "cell_outputs", "cell": cell_id, "outputs": outputs})
