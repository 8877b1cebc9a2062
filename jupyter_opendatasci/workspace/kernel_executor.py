"""Runs generated code in the user's kernel, with no effect on its history or the running cell's output."""

import ast
import contextlib
import io
import linecache
import logging
import signal
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal

import msgspec

from ..messages import Output
from ..sandbox.base import Execution
from ..sandbox.output.collector import OutputCollector, Stream
from ..sandbox.output.display import FIGURE_DIGEST_MIME_TYPE, MIME_TYPES, build_display_message
from ..sandbox.output.figures import compute_figure_digest
from ..sandbox.output.tracebacks import find_error_line, format_traceback

_logger = logging.getLogger(__name__)


class _ExecutorInterrupt(KeyboardInterrupt):
    """Raised by `KernelExecutor.interrupt`. A user interrupt is a plain KeyboardInterrupt and propagates."""


class KernelExecutor:
    def __init__(self, shell: Any, code: str, on_output: Callable[[Output], None]) -> None:
        self._shell = shell
        self._code = code
        self._collector = OutputCollector(on_output)
        self._lock = threading.RLock()
        self._other_thread_ids: set[int | None] = set()
        self._is_running = False
        self._interrupt_reason = ""
        self.displayed_value: Any = None

    def run(self, timeout: float) -> Execution:
        """Execute the code, interrupting it after `timeout` seconds. Call it on the caller thread."""
        self._other_thread_ids = {thread.ident for thread in threading.enumerate()} - {threading.get_ident()}
        timer = threading.Timer(timeout, self.interrupt, [f"The step ran for more than {timeout:g} s."])
        figures = _get_figure_numbers()
        error: BaseException | None = None
        with self._capture_output(), self._install_signal_handlers():
            try:
                try:
                    timer.start()
                    self._is_running = True
                    if not self._interrupt_reason:
                        self._execute_code()
                finally:
                    self._is_running = False
                    timer.cancel()
            except (Exception, SystemExit, _ExecutorInterrupt) as raised:
                error = raised
            finally:
                self._emit_figures(figures)
        with self._lock:
            if error and self._interrupt_reason:
                text = f"TimeoutError: {self._interrupt_reason} It was interrupted; its effects remain."
                return Execution("error", self._collector.finish(text), "TimeoutError")
            if error:
                outputs = self._collector.finish(format_traceback(error))
                return Execution("error", outputs, type(error).__name__, error_line=find_error_line(error))
            return Execution("ok", self._collector.finish())

    def interrupt(self, reason: str) -> None:
        """Interrupt the code and report `reason`. This is safe to call from any thread."""
        self._interrupt_reason = self._interrupt_reason or reason
        if self._is_running:
            # SIGURG is ignored by default, so a late delivery is harmless.
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)

    def flush_output(self) -> None:
        with self._lock:
            self._collector.flush_if_due()

    def is_step_thread(self) -> bool:
        """Return False on threads older than the step, such as the renderer, whose output is not captured."""
        return threading.get_ident() not in self._other_thread_ids

    def write(self, stream: Stream, text: str) -> None:
        with self._lock:
            self._collector.write_stream(stream, text.encode(errors="backslashreplace"))

    def _execute_code(self) -> None:
        source = self._shell.transform_cell(self._code)
        name = f"<step {uuid.uuid4().hex[:6]}>"
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        tree = ast.parse(source, name)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        namespace = self._shell.user_ns
        with self._shell.builtin_trap:
            exec(compile(tree, name, "exec"), namespace)
            if isinstance(last, ast.Expr):
                self.displayed_value = eval(compile(ast.Expression(last.value), name, "eval"), namespace)
        if self.displayed_value is not None and not source.rstrip().endswith(";"):
            data, _ = self._shell.display_formatter.format(self.displayed_value, include=MIME_TYPES)
            self._emit_display("result", data)

    def _emit_display(self, kind: Literal["display", "result"], data: Any) -> None:
        with self._lock:
            self._collector.write_display(msgspec.json.encode(build_display_message(kind, data)) + b"\n")

    def _emit_figures(self, existing_numbers: set[int]) -> None:
        for number in sorted(_get_figure_numbers() - existing_numbers):
            pyplot = sys.modules["matplotlib.pyplot"]
            figure, image = pyplot.figure(number), io.BytesIO()
            try:
                figure.savefig(image, format="png", bbox_inches="tight")
                data = {"text/plain": repr(figure), "image/png": image.getvalue()}
                self._emit_display("display", data | {FIGURE_DIGEST_MIME_TYPE: compute_figure_digest(figure)})
            except Exception as error:  # For example, a label with invalid mathtext.
                _logger.info("Skipping a figure that failed to render: %s", type(error).__name__)
            pyplot.close(figure)

    @contextlib.contextmanager
    def _capture_output(self) -> Iterator[None]:
        publisher = self._shell.display_pub
        with contextlib.ExitStack() as stack:
            stack.enter_context(contextlib.redirect_stdout(_CapturedStream(self, "stdout", sys.stdout)))
            stack.enter_context(contextlib.redirect_stderr(_CapturedStream(self, "stderr", sys.stderr)))
            for name, method in (("publish", self._publish_display), ("clear_output", lambda *_, **__: None)):
                stack.callback(delattr, publisher, name)
                setattr(publisher, name, partial(self._route_call, method, getattr(publisher, name)))
            yield

    def _publish_display(self, data: Any, *_: Any, **options: Any) -> None:
        if not options.get("update"):
            self._emit_display("display", data)

    def _route_call(self, override: Any, original: Any, /, *arguments: Any, **options: Any) -> Any:
        return (override if self.is_step_thread() else original)(*arguments, **options)

    @contextlib.contextmanager
    def _install_signal_handlers(self) -> Iterator[None]:
        def raise_interrupt(*_: Any) -> None:
            if self._is_running and self._interrupt_reason:
                raise _ExecutorInterrupt

        with contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                # Between cells, ipykernel ignores SIGINT.
                handlers = ((signal.SIGURG, raise_interrupt), (signal.SIGINT, signal.default_int_handler))
                for number, handler in handlers:
                    stack.callback(signal.signal, number, signal.signal(number, handler))
            yield


class _CapturedStream(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, executor: KernelExecutor, name: Stream, original: Any) -> None:
        self._executor = executor
        self._name: Stream = name
        self._original = original

    def write(self, text: str) -> int:
        # A logging handler that the code created can still reference this stream after the step.
        if getattr(sys, self._name) is self and self._executor.is_step_thread():
            self._executor.write(self._name, text)
        else:
            self._original.write(text)
        return len(text)


def _get_figure_numbers() -> set[int]:
    pyplot = sys.modules.get("matplotlib.pyplot")
    return set(pyplot.get_fignums()) if pyplot else set()
