"""The tools that load a skill and store a note."""

import asyncio

from ..errors import WorkspaceError
from ..messages import Question
from ..redaction import redact
from ..skills.store import BaseSkillStore, format_skill_index
from ..workspace.context_store import MAX_NOTE_CHARACTERS, BaseContextStore
from .base import ToolError
from .context import TurnContext, compute_digest
from .function import tool

REMEMBER, FORGET = "Remember", "Don't remember"


class KnowledgeTools:
    def __init__(self, skills: BaseSkillStore, notes: BaseContextStore) -> None:
        self._skills, self._notes = skills, notes

    @tool(acts=False, essential=False)
    async def load_skill(self, name: str) -> str:
        """Read one of the listed skills before doing work of its kind."""
        skill = self._skills.load(name.strip())
        if skill is None:
            raise ToolError(f"There is no skill {name!r}. These exist:\n{format_skill_index(self._skills)}")
        children = format_skill_index(self._skills, parent=skill.name)
        return f"{skill.content}\n\nSkills within it:\n{children}" if children else skill.content

    @tool(essential=False)
    async def remember(self, note: str, context: TurnContext) -> str:
        """Keep one short, lasting fact about the data or the user's conventions for later conversations.
        Use it when the user asks or corrects you; not for results."""
        note = " ".join(redact(note).split())
        if not 0 < len(note) <= MAX_NOTE_CHARACTERS:
            raise ToolError(f"A note has 1 to {MAX_NOTE_CHARACTERS:,} characters. Keep to the one fact.")
        # Later turns follow notes as instructions, so a note needs approval to prevent prompt injection.
        text = "Keep this note for every later conversation in this folder?"  # Hashed into stored keys.
        question = Question("confirm", compute_digest("note", note), text, [REMEMBER, FORGET], code=note)
        by_flag = {"always": REMEMBER, "never": FORGET}.get(context.options.apply)
        if context.decide(question, by_flag) != REMEMBER:
            return "The user chose not to keep this note."
        try:
            await asyncio.to_thread(self._notes.add_note, note, context.config.privacy)
        except WorkspaceError as error:
            raise ToolError(str(error)) from None
        return "Noted."
