"""Parses and formats the source of a `%%agent` cell."""

import argparse
import difflib
import functools
import re
import shlex
from dataclasses import dataclass, field
from typing import NoReturn

from ..errors import ConfigError
from ..turn_setup import TurnOptions
from ..turns import Turn

USAGE = (
    "%%agent [--out NAME ...] [--apply ask|always|never] [--answer TEXT] [--trust] [--fresh] [--plan] "
    "[--thread NAME] [--model ID]"
)
FLAGS = {
    "--out NAME ...": "The turn must make these variables, and may replace or load them",
    "--apply always": "Apply changes to your variables and files without asking; `never` keeps yours",
    "--answer TEXT": "Answer the model's own questions, and a plan, with this",
    "--trust": "Let this cell's turn run code in your kernel without asking",
    "--fresh": "Ask the model again instead of replaying",
    "--plan": "Change nothing, and end with a plan for you to approve",
    "--thread NAME": "Use this thread",
    "--model ID": "Use this model for this turn",
}
_CELL_PATTERN = re.compile(r"\s*%%agent(?:[ \t][^\n]*)?\r?\n(.*)", re.S)
_THREAD_NAME_PATTERN = re.compile(r"\w[\w .-]{0,59}")


@dataclass(frozen=True)
class CellRequest:
    prompt: str
    options: TurnOptions = field(default_factory=TurnOptions)
    fresh: bool = False
    thread: str | None = None
    model: str | None = None
    continued_turn_id: str = ""
    """For the `continue` command, the interrupted turn to run instead of a new one."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message[:1].upper()}{message[1:]}. `%agent help` explains the flags.")


@functools.cache
def _get_parser() -> _Parser:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("--out", nargs="+", action="extend")
    parser.add_argument("--apply", choices=("ask", "always", "never"), default="ask")
    for flag in ("--answer", "--thread", "--model"):
        parser.add_argument(flag)
    for flag in ("--trust", "--fresh", "--plan"):
        parser.add_argument(flag, action="store_true")
    return parser


def split_arguments(line: str) -> list[str]:
    """Split `line` at unquoted whitespace. Backslashes are literal, so Windows paths need no escaping."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    try:
        return list(lexer)
    except ValueError:
        raise ConfigError(
            "A quote on the first line is never closed. Questions go on the lines below %%agent."
        ) from None


def validate_thread_name(name: str) -> str:
    if not _THREAD_NAME_PATTERN.fullmatch(name):
        raise ConfigError("A thread's name has up to 60 letters, digits, spaces, dots and dashes.")
    return name


def _explain_unknown_argument(argument: str) -> str:
    if not argument.startswith("-"):
        return "Write your question below the line with %%agent, which takes only flags. Commands take one %."
    matches = difflib.get_close_matches(argument, [flag.split()[0] for flag in FLAGS], n=1, cutoff=0.7)
    hint = f"Did you mean {matches[0]}?" if matches else f"Use it as: {USAGE}"
    return f"There is no flag {argument}. {hint}"


def parse_cell(line: str, body: str) -> CellRequest:
    flags, unknown = _get_parser().parse_known_args(split_arguments(line))
    if unknown:
        raise ConfigError(_explain_unknown_argument(unknown[0]))
    outputs = [name for names in flags.out or () for name in names.split(",") if name]
    if invalid := [name for name in outputs if not name.isidentifier()]:
        raise ConfigError(f"--out takes names of variables, and {invalid[0]!r} is not one.")
    if outputs and flags.plan:
        raise ConfigError("--plan changes nothing, so it cannot make what --out names. Use one of them.")
    if not body.strip():
        raise ConfigError("Write your question on the lines below %%agent.")
    options = TurnOptions(outputs, flags.apply, flags.answer, flags.trust, flags.plan)
    thread = flags.thread and validate_thread_name(flags.thread)
    return CellRequest(body.strip(), options, flags.fresh, thread, flags.model)


def parse_prompt(source: str) -> str | None:
    """Return the prompt in `source`, or None if it is not a `%%agent` cell."""
    match = _CELL_PATTERN.match(source)
    return match[1].strip() if match else None


def format_cell_source(turn: Turn, thread: str) -> str:
    flags = (f' --thread "{thread}"' if thread != "main" else "") + (" --plan" if turn.is_plan_only else "")
    return f"%%agent{flags}\n{turn.prompt}"
