"""The outputs whose metadata stores turn records when the JupyterLab extension is not available."""

from dataclasses import dataclass
from typing import Any

from ...turns import Turn
from ..session import NotebookSession


@dataclass
class RecordOutput:
    display_id: str
    data: dict[str, Any]
    metadata: dict[str, Any]
    thread: str
    turn: Turn


class RecordOutputs:
    def __init__(self, session: NotebookSession) -> None:
        self._session = session
        self.outputs: dict[str, RecordOutput] = {}

    def update_outputs(self) -> None:
        """Republish the records that a command such as undo has changed, so that a save stores them."""
        for output in self.outputs.values():
            metadata = self._session.threads.build_output_metadata(output.thread, output.turn)
            if metadata != output.metadata:
                output.metadata = metadata
                transient = {"display_id": output.display_id}
                self._session.shell.display_pub.publish(
                    output.data, metadata, transient=transient, update=True
                )
