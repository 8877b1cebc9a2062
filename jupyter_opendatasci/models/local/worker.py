"""The worker process, which speaks JSON lines. `prepare` downloads and quantises; `serve` generates."""

import contextlib
import json
import os
import queue
import re
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from ...errors import ModelError
from . import weights
from .watchdog import start_watchdog

# A CPU processes about 30 prompt tokens per second, so a longer prompt is too slow to be useful.
MAX_PROMPT_TOKENS = 12_000
# A trailing assistant message is a prefill: the start of the reply, which the model continues.
_PREFILL_TEMPLATE = (
    "{%- set prefill = messages[-1].content if messages[-1].role == 'assistant' else '' -%}"
    "{%- set messages = messages[:-1] if prefill else messages -%}"
)


class Worker:
    def __init__(self, host_pid: int) -> None:
        self._host_pid = host_pid
        # The engine logs to stdout, so the protocol uses a duplicate of the descriptor.
        self._output = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
        self._write_lock = threading.Lock()

    def send_line(self, **line: Any) -> None:
        with self._write_lock:
            print(json.dumps(line), file=self._output, flush=True)

    def prepare_weights(self, name: str, target: str) -> None:
        from filelock import FileLock

        source = weights.fetch_weights(name, lambda text: self.send_line(status=text))
        directory = Path(target)
        self.send_line(source=str(source), status=f"Preparing {name} for this computer; this happens once")
        directory.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(directory.with_suffix(".lock")):
            if not directory.exists():
                # The engine's writer can deadlock when memory is low.
                start_watchdog(self._host_pid, idle_timeout=30)
                weights.quantise_weights(source, directory)

    def serve_requests(self, directory: str) -> None:
        runner = _create_runner(Path(directory))
        self.send_line(done=True)
        jobs: queue.SimpleQueue[tuple[dict[str, Any], threading.Event] | None] = queue.SimpleQueue()

        def read_jobs() -> None:
            cancelled = threading.Event()
            for line in sys.stdin.buffer:
                cancelled.set()  # Any line cancels the previous job; `null` starts no new one.
                if job := json.loads(line):
                    jobs.put((job, cancelled := threading.Event()))
            jobs.put(None)

        threading.Thread(target=read_jobs, daemon=True).start()
        while job := jobs.get():
            self.send_line(done=True, **self._generate_reply(runner, *job))

    def _generate_reply(self, runner: Any, job: dict[str, Any], cancelled: threading.Event) -> dict[str, Any]:
        from mistralrs import ChatCompletionRequest, ToolChoice

        prompt = "\n".join([*(message["content"] for message in job["messages"]), *job["tools"]])
        token_limit = min(MAX_PROMPT_TOKENS, runner.max_sequence_length() * 3 // 4)
        if len(prompt) > 20 * token_limit or len(runner.tokenize_text(prompt, False, False)) > token_limit:
            return {"finish_reason": "overflow"}
        prefill = [{"role": "assistant", "content": job["prefill"]}] if job["prefill"] else []
        request = ChatCompletionRequest(
            messages=job["messages"] + prefill,
            model="default",
            stream=True,
            max_tokens=job["max_tokens"],
            stop_seqs=job["stop"],
            temperature=0,
            top_k=1,
            enable_thinking=False,
            tool_schemas=job["tools"] or None,
            # The template still describes the tools, but calls arrive as text. The engine's parser buffers
            # a call until it is complete, ignoring cancellation, and makes the model quote code twice.
            tool_choice=ToolChoice.NoTools,
        )
        result: dict[str, Any] = {}
        # The engine stops generating when this iterator is released.
        for chunk in runner.send_chat_completion_request(request):
            if cancelled.is_set():
                break
            choice = chunk.choices[0]
            if choice.delta.content:
                self.send_line(text=choice.delta.content)
            if choice.finish_reason:
                result["finish_reason"] = {"stop": "done", "length": "length"}.get(choice.finish_reason)
            if usage := chunk.usage:
                cached = getattr(usage.prompt_tokens_details, "cached_tokens", 0)
                result["usage"] = [usage.prompt_tokens, usage.completion_tokens, cached]
        return result


def _create_runner(directory: Path) -> Any:
    from mistralrs import Runner, Which

    uqff_files = sorted(file.name for file in directory.glob("*.uqff"))
    which: Any = Which.Plain(str(directory), from_uqff=uqff_files or None)
    with tempfile.TemporaryDirectory() as temp_directory:
        template = Path(temp_directory, "chat.jinja")
        template.write_text(_build_chat_template(directory), encoding="utf-8")
        return Runner(
            which,
            in_situ_quant=None if uqff_files else weights.QUANTISATION,
            jinja_explicit=str(template),
            max_seqs=1,
            prefix_cache_n=4,
            token_source="none",
        )


def _build_chat_template(directory: Path) -> str:
    """Return the chat template with prefill support and without the date, so that output is reproducible."""
    path = directory / "chat_template.jinja"
    config = json.loads((directory / "tokenizer_config.json").read_bytes())
    text = path.read_text(encoding="utf-8") if path.exists() else config.get("chat_template")
    if not isinstance(text, str):
        raise ModelError("This model has no chat template. Choose one that is tuned to follow instructions.")
    return _PREFILL_TEMPLATE + re.sub(r"strftime_now\([^()]*\)", '"unknown"', text) + "{{- prefill -}}"


def main(host_pid: str, task: str, *arguments: str) -> None:
    start_watchdog(int(host_pid))
    with contextlib.suppress(OSError):  # Make the Linux OOM killer choose this process before the kernel.
        Path("/proc/self/oom_score_adj").write_text("1000")
    worker = Worker(int(host_pid))
    try:
        (worker.prepare_weights if task == "prepare" else worker.serve_requests)(*arguments)
    except ModelError as error:
        worker.send_line(error=str(error))
    except BaseException as error:  # A Rust panic in the engine does not derive from Exception.
        reason = str(error).strip().partition("\n")[0].rstrip(".")[:300]
        worker.send_line(error=f"The embedded model failed ({reason}). Try again, or choose another model.")
    else:
        worker.send_line(done=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # Normal shutdown takes seconds to free the model's memory.
