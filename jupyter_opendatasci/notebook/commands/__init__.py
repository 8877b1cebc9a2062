"""The command table, for `%agent NAME` in a cell and `/NAME` in the chat."""

import difflib
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from ...errors import ConfigError
from ..flags import FLAGS, USAGE, CellRequest, split_arguments
from ..markdown import format_table
from ..session import NotebookSession
from . import cells, info, threads
from .continuation import handle_continue
from .review import handle_review
from .variables import handle_pull, handle_undo


@dataclass(frozen=True)
class Command:
    usage: str
    help: str
    handler: Callable[..., Awaitable[str | CellRequest]]
    """Takes the session and the command's arguments. Returns Markdown, or a turn to run."""
    exclusive: bool = False
    """Whether it modifies the thread or the workspace, and so waits for a running turn."""
    destructive: bool = False
    """Whether it deletes data irreversibly. The chat does not autocomplete such a command."""

    @property
    def name(self) -> str:
        return self.usage.split()[0]


async def _handle_help(session: NotebookSession) -> str:
    commands = format_table(["Command", ""], [[f"`{c.usage}`", c.help] for c in COMMANDS.values()])
    flags = format_table(["Flag", ""], [[f"`{flag}`", meaning] for flag, meaning in FLAGS.items()])
    usage = USAGE.replace(" [--trust]", "\n        [--trust]")
    return (
        f"Ask in a cell, with the question below the first line. `@name` points at a variable or a file.\n\n"
        f"```\n{usage}\n```\n\n{flags}\n\n"
        f"Commands are `%agent COMMAND` in a cell and `/COMMAND` in the chat.\n\n{commands}"
    )


_COMMAND_LIST = [
    Command("chat", "Open the chat panel", cells.handle_chat),
    Command("undo", "Revert the last turn's changes and history", handle_undo, True, destructive=True),
    Command("pull NAME", "Load a model or function from the sandbox", handle_pull, exclusive=True),
    Command("export [FILE]", "Export the thread to cells, .ipynb or .py", cells.handle_export, True),
    Command("fix", "Repair the cell that failed last", cells.handle_fix),
    Command("rewind", "Make the model forget the last turn; variables stay", threads.handle_rewind, True),
    Command("clear", "Make the model forget this thread", threads.handle_clear, exclusive=True),
    Command("continue", "Resume an interrupted turn after its last step", handle_continue, True),
    Command("review", "Ask again about the changes that you declined last", handle_review, exclusive=True),
    Command("compact", "Replace the thread by a summary, for the model", threads.handle_compact, True),
    Command("threads [NAME]", "List the threads, or switch to one", threads.handle_threads),
    Command("strip", "Remove all threads from the notebook", threads.handle_strip, True, destructive=True),
    Command("cost", "Show token usage and cost", info.handle_cost),
    Command("sent", "Show the last request to the model", info.handle_sent),
    Command("status", "Show the model and the sandbox's guards", info.handle_status),
    Command("config [KEY=VALUE]", "Show or change settings; `--save` keeps them", info.handle_config),
    Command("help", "Show this list", _handle_help),
]
COMMANDS = {command.name: command for command in _COMMAND_LIST}
_BUTTON_COMMANDS = {"cell": Command("cell TURN", "", cells.handle_cell, exclusive=True)}


async def run_command(session: NotebookSession, line: str) -> str | CellRequest:
    name, *arguments = split_arguments(line.strip().removeprefix("/")) or ["help"]
    command = (COMMANDS | _BUTTON_COMMANDS).get(name.lower())
    if command is None:
        hint = "`help` lists them. Questions go below %%agent, or in the chat with no slash."
        # A line with several arguments is more likely a prompt than a misspelled command.
        if len(arguments) < 2 and (matches := difflib.get_close_matches(name.lower(), COMMANDS, 1, 0.7)):
            hint = f"Did you mean {matches[0]}?"
        raise ConfigError(f"There is no command {name!r}. {hint}")
    try:
        inspect.signature(command.handler).bind(session, *arguments)
    except TypeError:
        raise ConfigError(f"Use it as: {command.usage}") from None
    if not command.exclusive:
        return await command.handler(session, *arguments)
    async with session.turns.lock:
        await session.threads.refresh()
        return await command.handler(session, *arguments)
