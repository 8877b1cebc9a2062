"""Drives the four user interfaces: the magic, the panel, the sidebar and the library."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tests.notebook.chat.panel import PanelClient
from tests.support.kernel_client import Kernel

LOAD_EXTENSION = "%load_ext opendatasci"
_IS_ANSWERED_JS = """(prompt) => [...document.querySelectorAll("#opendatasci-sidebar article.ods-done")]
    .slice(-2).some((turn) => turn.textContent.includes(prompt))"""


@dataclass
class Interface:
    run_turn: Callable[[str], float]
    """Runs a turn and returns the seconds until the user has the complete answer."""
    execute: Callable[[str], object]
    """Executes code in the user's namespace."""
    pid: int = 0


def time_call(function: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


@contextmanager
def open_magic(directory: Path) -> Iterator[Interface]:
    with Kernel(directory) as kernel:
        kernel.run(LOAD_EXTENSION)
        yield Interface(lambda prompt: time_call(kernel.run, f"%%agent\n{prompt}"), kernel.run, kernel.pid)


@contextmanager
def open_panel(directory: Path) -> Iterator[Interface]:
    """Drive the panel through the widget's comm, without a browser."""
    with Kernel(directory) as kernel:
        kernel.run(LOAD_EXTENSION)
        with closing(PanelClient(kernel)) as view:

            def is_answered(prompt: str) -> bool:
                latest = list(view.turns.values())[-2:]  # A summary turn may follow it.
                return any(turn["state"] == "done" and prompt in str(turn["parts"][:1]) for turn in latest)

            def run_turn(prompt: str) -> None:
                view.send("prompt", text=prompt)
                view.wait_until(lambda: is_answered(prompt))

            yield Interface(lambda prompt: time_call(run_turn, prompt), kernel.run, kernel.pid)


@contextmanager
def open_sidebar(directory: Path) -> Iterator[Interface]:
    from tests.support.standalone_lab import open_standalone_lab

    with open_standalone_lab() as lab:
        notebook = lab.open([f"{LOAD_EXTENSION}\n%agent config base_url={os.environ['ANTHROPIC_BASE_URL']}"])
        notebook.run()
        textarea = notebook.show_sidebar().locator("textarea:visible")

        def run_turn(prompt: str) -> float:
            textarea.fill(prompt)
            keypress = time_call(notebook.page.keyboard.press, "Enter")
            return keypress + time_call(lambda: notebook.page.wait_for_function(_IS_ANSWERED_JS, arg=prompt))

        try:
            yield Interface(run_turn, lambda code: notebook.evaluate(f"exec({code!r}, globals())"))
        finally:
            lab.close()


@contextmanager
def open_library(
    directory: Path, python: str | Path = sys.executable, env: dict[str, str] | None = None
) -> Iterator[Interface]:
    command = [python, "-P", Path(__file__).with_name("library_client.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, cwd=directory, env=env, text=True, stderr=log, **pipes) as process,
    ):

        def send_request(kind: str, text: str) -> None:
            print(json.dumps([kind, text]), file=process.stdin, flush=True)
            if "done\n" not in process.stdout:
                log.seek(0)
                raise RuntimeError(f"The library client has exited:\n{log.read()}")

        run_turn = partial(time_call, send_request, "prompt")
        yield Interface(run_turn, partial(send_request, "code"), process.pid)


INTERFACES = {"magic": open_magic, "panel": open_panel, "sidebar": open_sidebar, "library": open_library}
