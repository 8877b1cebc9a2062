"""The IPython extension: creates the session and registers `%%agent` and `%agent`."""

import re
from functools import partial

from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import no_var_expand

from .chat.sidebar import SidebarRouter
from .session import NotebookSession

_sessions: dict[InteractiveShell, NotebookSession] = {}


def get_session(shell: InteractiveShell) -> NotebookSession:
    if shell not in _sessions:
        session = _sessions[shell] = NotebookSession(shell, _open_chat_panel)
        session.get_component(SidebarRouter)
        session.execution_log.name_error_raised.connect(partial(_show_pull_hint, session))
        session.open()
    return _sessions[shell]


def _open_chat_panel(session: NotebookSession) -> None:
    from .chat.panel import display_panel  # The widget libraries are slow to import.

    display_panel(session)


def _show_pull_hint(session: NotebookSession, name: str) -> None:
    if session.opened.done():  # Until then no turn has run, and the cell must not wait for the imports.
        from .display.pull_hint import show_pull_hint

        show_pull_hint(session, name)


def _transform_one_line_magic(lines: list[str]) -> list[str]:
    """Pass a prompt on the magic's own line to the magic, which raises a specific error for it.

    IPython would suggest `%agent` for an empty `%%agent` cell, and parse `%agent what is df?` as `df?`.
    """
    if len(lines) == 1 and re.match(r"%%agent\s", lines[0]):
        return [*lines, "\n"]
    if len(lines) == 1 and (question := re.fullmatch(r"%agent\s+(\w.*\?)\s*", lines[0])):
        return [f"get_ipython().run_line_magic('agent', {question[1]!r})\n"]
    return lines


# IPython skips a transformer with this attribute when it checks whether terminal input is complete.
_transform_one_line_magic.has_side_effects = True  # type: ignore[attr-defined]


def load_ipython_extension(shell: InteractiveShell) -> None:
    get_session(shell)

    def get_open_session() -> NotebookSession:
        # The closures must not capture the session: IPython never releases a magic's function.
        session = get_session(shell)
        session.opened.result()
        return session

    def handle_cell_magic(line: str, cell: str) -> None:
        """Ask about your variables, on the lines below this one. `%agent help` lists the flags."""
        session = get_open_session()
        from .cell_runner import run_cell_magic

        run_cell_magic(session, line, cell)

    def handle_line_magic(line: str) -> None:
        """Run one of the agent's commands; `%agent help` lists them."""
        session = get_open_session()
        from .cell_runner import run_line_magic

        run_line_magic(session, line)

    shell.magics_manager.register_function(no_var_expand(handle_cell_magic), "cell", "agent")
    shell.magics_manager.register_function(no_var_expand(handle_line_magic), "line", "agent")
    shell.input_transformers_cleanup.append(_transform_one_line_magic)


def unload_ipython_extension(shell: InteractiveShell) -> None:
    if session := _sessions.pop(shell, None):
        session.close()
    if _transform_one_line_magic in shell.input_transformers_cleanup:
        shell.input_transformers_cleanup.remove(_transform_one_line_magic)
    for kind in ("line", "cell"):
        shell.magics_manager.magics[kind].pop("agent", None)
