"""A real kernel, driven as a front end drives it."""

import os
import queue
import time
from dataclasses import dataclass, field

from jupyter_client.manager import KernelManager


@dataclass
class Cell:
    """The outputs and reply of one execution, with display updates applied."""

    id: str
    outputs: list = field(default_factory=list)
    prompts: list = field(default_factory=list)
    reply: dict | None = None
    idle: bool = False

    @property
    def ok(self):
        return self.reply["status"] == "ok"

    @property
    def error(self):
        return f"{self.reply.get('ename', '')}: {self.reply.get('evalue', '')}" if not self.ok else ""

    @property
    def text(self):
        return "\n".join(o.get("text") or o.get("data", {}).get("text/plain", "") for o in self.outputs)

    @property
    def html(self):
        return "\n".join(o.get("data", {}).get("text/html", "") for o in self.outputs)

    @property
    def images(self):
        return [o["data"]["image/png"] for o in self.outputs if "image/png" in o.get("data", {})]


class Kernel:
    def __init__(self, cwd, env=None):
        self._displays = {}
        self.manager = KernelManager()
        self.manager.start_kernel(cwd=str(cwd), env={**os.environ, **(env or {})})
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(timeout=60)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    @property
    def pid(self):
        return self.manager.provisioner.pid

    def send(self, code, *, stdin=False, cell_id=None):
        content = {"code": code, "silent": False, "store_history": True, "allow_stdin": stdin}
        request = self.client.session.msg(
            "execute_request",
            content | {"stop_on_error": False},
            metadata={"cellId": cell_id} if cell_id else {},
        )
        self.client.shell_channel.send(request)
        return Cell(request["header"]["msg_id"])

    def collect_messages(self, cell, until=None, answers=(), timeout=90):
        """Collect the cell's messages until it ends or `until(cell)` holds, typing `answers` when asked."""
        answers = list(answers)
        deadline = time.monotonic() + timeout
        while not (cell.idle or (until and until(cell))):
            assert time.monotonic() < deadline, f"timeout; cell output: {cell.text}"
            try:
                self._handle_message(cell, self.client.get_iopub_msg(timeout=0.02))
            except queue.Empty:
                if self.client.stdin_channel.msg_ready():
                    cell.prompts.append(self.client.get_stdin_msg()["content"])
                    assert answers or until, f"asked without an answer: {cell.text} {cell.prompts[-1]}"
                    if answers:
                        self.client.input(answers.pop(0))
        while cell.idle and cell.reply is None:
            reply = self.client.get_shell_msg(timeout=timeout)
            if reply["parent_header"]["msg_id"] == cell.id:
                cell.reply = reply["content"]
        return cell

    def run(self, code, *, answers=None, cell_id=None, check=True, timeout=90):
        """Run `code` as a cell. Without `answers` stdin is disabled, as under nbclient."""
        cell = self.send(code, stdin=answers is not None, cell_id=cell_id)
        self.collect_messages(cell, answers=answers or (), timeout=timeout)
        assert cell.ok or not check, f"{cell.error}\n{cell.text}\n" + "\n".join(cell.reply["traceback"])
        return cell

    def evaluate(self, expression):
        return self.run(f"print({expression}, end='')").text

    def _handle_message(self, cell, message):
        kind, content = message["msg_type"], message["content"]
        display_id = content.get("transient", {}).get("display_id")
        if kind == "update_display_data":  # It can update the output of an earlier cell.
            for output in self._displays.get(display_id, ()):
                output.update(content)
        if message["parent_header"].get("msg_id") != cell.id:
            return
        if display_id and kind == "display_data":
            self._displays.setdefault(display_id, []).append(content)
        if kind == "status":
            cell.idle = content["execution_state"] == "idle"
        elif kind == "stream" and cell.outputs and cell.outputs[-1].get("name") == content["name"]:
            cell.outputs[-1]["text"] += content["text"]  # The kernel can flush in the middle of a `print`.
        elif kind in ("stream", "display_data", "execute_result"):
            cell.outputs.append(content)
