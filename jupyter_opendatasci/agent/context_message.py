"""Builds a turn's first message: the prompt with variables, files, instructions, notes, plan and mode."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from ..messages import Message
from ..redaction import redact_value
from ..skills.instructions import read_instructions
from ..skills.store import BaseSkillStore, format_skill_index
from ..tools.base import ToolError
from ..tools.context import TurnContext
from ..tools.hints import build_spelling_hint, build_table_hint
from ..tools.profile_file import ProfileTools, select_data_files
from ..turns import Turn
from ..workspace.base import BaseWorkspace
from ..workspace.context_store import BaseContextStore
from .context_blocks import build_first_message, find_mentions, find_referenced_names
from .history import get_current_plan
from .prompts import load_prompt

MAX_SUMMARY_CHARACTERS = 6_000
MAX_SUMMARY_CHARACTERS_SMALL = 2_000
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ContextSources:
    workspace: BaseWorkspace
    context_store: BaseContextStore
    skill_store: BaseSkillStore
    session_id: str
    profile_tools: ProfileTools
    get_extra_context: Callable[[], Awaitable[dict[str, str]]]


async def build_context_message(
    sources: ContextSources,
    context: TurnContext,
    earlier: Sequence[Turn],
    history: Sequence[Message],
    notes: list[str],
) -> Message:
    turn, config, is_small = context.turn, context.config, context.is_small_model
    workspace = sources.workspace
    max_characters = MAX_SUMMARY_CHARACTERS_SMALL if is_small else MAX_SUMMARY_CHARACTERS
    stored_plan = sources.context_store.plan(sources.session_id, config.privacy)
    state = {
        "instructions": read_instructions(workspace.root),
        "workspace": await workspace.describe(config, max_characters, find_referenced_names(turn.prompt)),
        "plan": get_current_plan(earlier, config.privacy) or stored_plan,
        "privacy": load_prompt("schema") if config.privacy == "schema" else "",
    }
    if not is_small:
        state["skills"] = format_skill_index(sources.skill_store)
        state["notes"] = sources.context_store.notes(config.privacy)
        state |= await sources.get_extra_context()
    profiles = []
    for path in select_data_files(workspace, find_mentions(turn.prompt), is_first_turn=not history):
        try:
            profiles.append(await sources.profile_tools.describe_file(path, context))
        except ToolError:
            _logger.info("A data file could not be profiled, so the prompt is sent without its profile.")
    if context.options.out:
        notes.append(f"Put the result in these variables: {', '.join(context.options.out)}.")
    if context.options.note:
        notes.append(context.options.note)
    if turn.mode == "plan":
        notes.append(load_prompt("plan"))
    # After a long prompt, a small model ignores the workspace summary and reads a nonexistent file.
    hints = [await build_table_hint(workspace)] if is_small and not profiles else []
    if is_small and config.privacy == "full":
        hints.append(await build_spelling_hint(workspace, turn.prompt))
    text = f"{turn.prompt}\n\n{' '.join(hints).strip()}".strip()
    transient = {"files": "\n\n".join(profiles), "note": "\n".join(notes)}
    return redact_value(build_first_message(text, redact_value(state), transient, history))
