"""Measures the sidebar's latency in a real JupyterLab and Chromium."""

import argparse
import json
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from jupyter_opendatasci.messages import Message, ToolCall
from jupyter_opendatasci.notebook.chat.view_sync import PAGE_SIZE
from jupyter_opendatasci.storage import notebook_format, turn_serializer
from jupyter_opendatasci.turns import Turn
from tests.support.standalone_lab import open_standalone_lab

TOKEN_COUNT, TOKENS_PER_SECOND = 1_000, 100
TYPED_TEXT = "Is the margin higher in the east, and by how much? " * 2
ANSWER = (
    "**Sales** rose, with $p < 0.05$:\n\n| Region | Sales |\n|-|-:|\n| East | $5 |\n| West | $10 |\n\nEnd {}."
)
# Calls `then` after the next frame has been painted.
_AFTER_PAINT_JS = "(then) => requestAnimationFrame(() => setTimeout(then))"
_INSTALL_OBSERVERS_JS = f"""() => {{
    const painted = {_AFTER_PAINT_JS}, log = document.querySelector(".ods-log");
    Object.assign(window, {{paints: [], keys: []}});
    new MutationObserver(() => {{
        const text = [...log.querySelectorAll("article.ods-running .ods-reply")].at(-1)?.textContent ?? "";
        const last = /word(\\d+)\\s*$/.exec(text);
        if (last) painted(() => paints.push([Number(last[1]), Date.now()]));
    }}).observe(log, {{subtree: true, childList: true, characterData: true}});
    addEventListener("keydown", (key) => painted(() => keys.push(performance.now() - key.timeStamp)), true);
}}"""
_OPEN_SIDEBAR_JS = f"""const start = performance.now(), select = document.querySelector.bind(document);
    app.shell.activateById("opendatasci-sidebar");
    while (!select(".ods-log")?.textContent.includes(arg)) await new Promise({_AFTER_PAINT_JS});
    return performance.now() - start"""


@contextmanager
def serve_streaming_model(send_times: list[float]) -> Iterator[str]:
    """Yield the URL of a rate-limited Messages server that appends each token's time to `send_times`."""

    class Handler(BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def log_message(self, *arguments: Any) -> None:
            pass

        def send_event(self, kind: str, **fields: Any) -> None:
            self.wfile.write(f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode())

        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            usage = {"input_tokens": 1, "output_tokens": 1}
            head = {"id": "m", "type": "message", "role": "assistant", "model": "paced", "content": []}
            self.send_event("message_start", message=head | {"usage": usage})
            self.send_event("content_block_start", index=0, content_block={"type": "text", "text": ""})
            for number in range(TOKEN_COUNT):
                time.sleep(1 / TOKENS_PER_SECOND)
                send_times.append(time.time() * 1000)
                text = ("\n\n" if number % 40 == 0 else " ") + f"word{number}"
                self.send_event("content_block_delta", index=0, delta={"type": "text_delta", "text": text})
            time.sleep(0.5)
            self.send_event("content_block_stop", index=0)
            self.send_event("message_delta", delta={"stop_reason": "end_turn"}, usage=usage)
            self.send_event("message_stop")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def build_thread_metadata(turn_count: int) -> dict[str, Any]:
    entries = []
    for number in range(turn_count):
        call = ToolCall(f"call{number}", "run_python", {"code": "sales.groupby('region').sum()\n" * 5})
        messages = [
            Message("user", "How did sales go?"),
            Message("assistant", tool_calls=[call]),
            Message("tool", "A table", tool_call_id=call.id),
            Message("assistant", ANSWER.format(number + 1)),
        ]
        turn = Turn.new("How did sales go?", "chat", state="done", messages=messages)
        entries.append(notebook_format.StoredTurn.from_record(turn_serializer.serialize_turn("main", turn)))
    return {notebook_format.KEY: notebook_format.serialize_entries(entries)}


def open_thread(lab: Any, turn_count: int, model_url: str) -> tuple[Any, float]:
    """Return the notebook and the milliseconds from opening the sidebar until its last answer is painted."""
    settings = f"base_url={model_url} auto_summarize=false"
    notebook = lab.open(
        [f"%load_ext opendatasci\n%agent config {settings}"],
        name=f"{turn_count}.ipynb",
        metadata=build_thread_metadata(turn_count),
    )
    notebook.run()
    # The sandbox and the model's SDK load in the background, once for each kernel.
    notebook.page.wait_for_timeout(5_000)
    return notebook, notebook.evaluate_js(_OPEN_SIDEBAR_JS, f"End {turn_count}.")


def measure_key_latencies(page: Any) -> list[float]:
    page.evaluate("keys.length = 0")
    page.keyboard.type(TYPED_TEXT, delay=50)
    return list(page.evaluate("keys"))


def format_percentiles(milliseconds: list[float]) -> str:
    quantiles = statistics.quantiles(milliseconds, n=20)
    return f"median {quantiles[9]:.0f} ms, 95th percentile {quantiles[18]:.0f} ms"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    send_times: list[float] = []
    with serve_streaming_model(send_times) as url, open_standalone_lab() as lab:
        short_notebook, short_ms = open_thread(lab, 1, url)
        short_notebook.page.close()
        notebook, long_ms = open_thread(lab, 500, url)
        print(
            f"Opening 500 turns (goal: 1,000 ms): {long_ms:.0f} ms, {long_ms / short_ms:.1f} times one turn"
        )

        page = notebook.page
        for loaded_count in range(2 * PAGE_SIZE, 101, PAGE_SIZE):
            page.get_by_text("Show earlier turns").dispatch_event("click")
            page.locator("article").nth(loaded_count - 1).wait_for(state="attached")
        page.evaluate(_INSTALL_OBSERVERS_JS)
        notebook.sidebar.locator("textarea").focus()
        idle = measure_key_latencies(page)
        notebook.send_message("Talk")
        page.wait_for_function("paints.length > 0")
        streaming = measure_key_latencies(page)
        page.locator("article.ods-running").wait_for(state="detached")

        paints = page.evaluate("paints")
        delays = [next(at for last, at in paints if last >= n) - sent for n, sent in enumerate(send_times)]
        print(f"Token to screen, in 200 messages (goal: 150 ms): {format_percentiles(delays)}")
        print(f"Key to screen, idle: {format_percentiles(idle)}")
        ratio = statistics.median(streaming) / statistics.median(idle)
        print(f"Key to screen, while streaming: {format_percentiles(streaming)}, {ratio:.1f} times idle")


if __name__ == "__main__":
    main()
