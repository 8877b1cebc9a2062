"""A headless chat client that talks to a real kernel's panel over the widget's comm."""

import queue
import time

from jupyter_client import BlockingKernelClient

WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json"


class PanelClient:
    def __init__(self, kernel, cell_id="panel"):
        self.cell = kernel.run("%agent chat", answers=[], cell_id=cell_id)
        (self._comm_id,) = [
            output["data"][WIDGET_MIME_TYPE]["model_id"]
            for output in self.cell.outputs
            if WIDGET_MIME_TYPE in output.get("data", {})
        ]
        self._client = BlockingKernelClient(connection_file=kernel.manager.connection_file)
        self._client.load_connection_file()
        self._client.start_channels(stdin=False, hb=False)
        self._client.wait_for_ready(timeout=60)
        self.messages, self.status, self.turns = [], None, {}
        self.send("hello")
        self.wait_until(lambda: self.status)

    def close(self):
        self._client.stop_channels()

    def send(self, message_type, **fields):
        data = {"method": "custom", "content": {"type": message_type, **fields}}
        self._client.shell_channel.send(
            self._client.session.msg("comm_msg", {"comm_id": self._comm_id, "data": data})
        )

    def wait_until(self, condition):
        deadline = time.monotonic() + 60
        while not (result := condition()):
            assert time.monotonic() < deadline, (self.status, self.turns, self.get_messages("command_result"))
            try:
                content = self._client.get_iopub_msg(timeout=0.02)["content"]
            except queue.Empty:
                continue
            if content.get("comm_id") == self._comm_id and content["data"].get("method") == "custom":
                self._handle_message(content["data"]["content"])
        return result

    def wait_for_states(self, *states):
        """Wait until the turns have `states` and the kernel is idle."""
        self.wait_until(lambda: self.states == list(states) and not self.status["is_busy"])

    def request_result(self, message_type, **fields):
        """Send a message and return the final command result."""
        self.messages.clear()
        self.send(message_type, **fields)
        return self.wait_until(
            lambda: [item for item in self.get_messages("command_result") if item["state"] != "running"]
        )[0]

    def get_messages(self, message_type):
        return [message for message in self.messages if message["type"] == message_type]

    def get_parts(self, part_type):
        return [part for turn in self.turns.values() for part in turn["parts"] if part["type"] == part_type]

    @property
    def states(self):
        return [turn["state"] for turn in self.turns.values()]

    def _handle_message(self, message):
        self.messages.append(message)
        if message["type"] != "update":
            return
        self.status = message["status"] or self.status
        for patch in message["patches"]:
            prefix = [
                dict(part) for part in self.turns.get(patch["id"], patch)["parts"][: patch["prefix_length"]]
            ]
            if patch["appended_text"]:
                prefix[-1]["text"] += patch["appended_text"]
            self.turns[patch["id"]] = patch | {"parts": prefix + patch["parts"]}
        if message["turn_ids"] is not None:
            self.turns = {turn_id: self.turns[turn_id] for turn_id in message["turn_ids"]}
