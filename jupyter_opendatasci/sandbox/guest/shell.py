"""An IPython shell that behaves like a notebook's, but retains no history and no result.

Only this file overrides IPython's private methods. If IPython lacks one, its override is unused.
"""

import builtins
import contextlib
import getpass
import io
import os
import re
import shutil
import subprocess
import sys
import tokenize
import warnings
from typing import Any, NoReturn

from IPython.core.compilerop import CachingCompiler
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.formatters import DisplayFormatter
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from ..output.display import FIGURE_DIGEST_MIME_TYPE, MIME_TYPES, build_display_message
from ..output.figures import compute_figure_digest
from ..output.tracebacks import find_error_line, format_traceback
from ..protocol import DisplayMessage, ExecuteResponse, truncate_text
from .streams import Streams

_IGNORED_TOKEN_TYPES = (tokenize.ENDMARKER, tokenize.NL, tokenize.NEWLINE, tokenize.COMMENT)


class _ResultHook(DisplayHook):
    def __call__(self, result: Any = None) -> None:
        shell = GuestShell.instance()
        if result is not None and not _ends_in_semicolon(shell.step_code):
            data, _ = DisplayHook.compute_format_data(self, result)
            if data:
                shell.streams.send_display(build_display_message("result", data))


class _Publisher(DisplayPublisher):
    def publish(self, data: Any, *_: Any, **options: Any) -> None:
        # An update redraws a progress display, which would otherwise repeat hundreds of times.
        if not options.get("update"):
            GuestShell.instance().streams.send_display(build_display_message("display", data))

    def clear_output(self, wait: bool = False) -> None:
        """Do nothing, so that the model can read the earlier output."""


class _Formatter(DisplayFormatter):
    def format(self, obj: Any, include: Any = None, exclude: Any = None) -> Any:
        data, metadata = DisplayFormatter.format(self, obj, include, exclude)
        if "image/png" in data:
            data[FIGURE_DIGEST_MIME_TYPE] = compute_figure_digest(obj)
        return data, metadata


class _Compiler(CachingCompiler):
    step_count = 0

    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        self.step_count += 1
        return f"<step {self.step_count}>"


class GuestShell(InteractiveShell):
    streams: Streams
    step_code = ""
    _failure: ExecuteResponse | None = None

    def run_step(self, code: str) -> ExecuteResponse:
        self.streams.install()
        self.step_code, self._failure = code, None
        result = InteractiveShell.run_cell(self, code)
        error = result.error_before_exec or result.error_in_exec
        self.last_execution_result = None  # Its traceback references every frame's variables.
        # `_failure` without `error` means that a magic or a figure failed and IPython continued.
        return _build_error_response(error) if error else self._failure or ExecuteResponse()

    def showtraceback(self, exc_tuple: Any = None, *_: Any, **__: Any) -> None:
        if error := exc_tuple[1] if exc_tuple else sys.exception():
            self._failure = _build_error_response(error)

    def showsyntaxerror(self, *_: Any, **__: Any) -> None:
        self.showtraceback()

    def showindentationerror(self) -> None:
        self.showtraceback()

    def show_usage_error(self, exc: BaseException) -> None:
        self._failure = _build_error_response(exc)

    def system(self, cmd: str) -> None:
        """Run `!cmd`. IPython's implementation needs a terminal."""
        self.streams.wait_until_drained()
        cmd = InteractiveShell.var_expand(self, cmd, depth=1)
        # The user's own bash is preferred, since its messages contain its path.
        shell = os.environ.get("SHELL", "")
        bash = shutil.which(shell if shell.endswith("/bash") else "bash") or shutil.which("bash")
        result = subprocess.run(cmd, shell=True, executable=bash, stderr=subprocess.STDOUT)
        self.user_ns["_exit_code"] = result.returncode

    def ask_exit(self) -> NoReturn:
        raise SystemExit

    def enable_gui(self, gui: Any = None) -> None:
        """Do nothing: `%matplotlib inline` requests an event loop but needs none."""

    def init_display_formatter(self) -> None:
        self.display_formatter = _Formatter(parent=self, active_types=MIME_TYPES)

    def init_virtualenv(self) -> None:
        """Do nothing, because the host sets `sys.path`."""

    def _tee(self, channel: str) -> Any:
        return contextlib.nullcontext()


def create_shell(streams: Streams) -> GuestShell:
    config = Config()
    config.HistoryManager.enabled = False
    config.HistoryManager.hist_file = ":memory:"
    shell = GuestShell.instance(
        config=config,
        cache_size=0,
        displayhook_class=_ResultHook,
        display_pub_class=_Publisher,
        compiler_class=_Compiler,
    )
    shell.streams = streams
    InteractiveShell.set_hook(shell, "show_in_pager", _show_in_pager)
    builtins.input = getpass.getpass = _reject_input
    warnings.filterwarnings("ignore", message="To exit: use")
    return shell


def _build_error_response(error: BaseException) -> ExecuteResponse:
    public_type = next(base for base in type(error).__mro__ if not base.__name__.startswith("_"))
    name = re.sub(r"\W", "_", public_type.__name__, flags=re.ASCII)[:100] or "Exception"
    return ExecuteResponse(name, min(find_error_line(error), 10**9), format_traceback(error))


def _show_in_pager(shell: GuestShell, data: Any, **_: Any) -> None:
    text = data.get("text/plain", "") if isinstance(data, dict) else data
    shell.streams.send_display(DisplayMessage("display", truncate_text(str(text))))


def _reject_input(*_: Any, **__: Any) -> NoReturn:
    raise EOFError("The sandbox has no standard input. Put the value in the code, or use ask_user.")


def _ends_in_semicolon(code: str) -> bool:
    if ";" not in code:
        return False
    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        tokens = tokenize.generate_tokens(io.StringIO(code).readline)
        return [token.string for token in tokens if token.type not in _IGNORED_TOKEN_TYPES][-1:] == [";"]
    return False
