"""Undoes a turn together with the turns that depend on it, and updates their records."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from ..agent.reapplication import get_read_key
from ..errors import WorkspaceError
from ..messages import Change, Question
from ..tools.context import KEEP_MINE
from ..turns import Turn, get_timestamp
from ..workspace.base import BaseWorkspace
from ..workspace.undo import UndoPlan
from .cell_insertion import CellInserter
from .markdown import escape_markdown, quote_prompt
from .questions import OpenQuestions
from .thread_store import NotebookThreads

UNDO_ANYWAY = "Undo anyway"
_NO_BACKUP_MESSAGE = "The values from before that turn are no longer kept. `rewind` forgets the turn alone."


def describe_losses(plan: UndoPlan, turns: Sequence[Turn]) -> str:
    """Return the sentences that name what `plan` discards besides the turn itself, or "" for nothing."""
    prompts = {turn.id: quote_prompt(turn) for turn in turns}
    dependents = dict.fromkeys(prompts.get(each, "a pull or a replaced turn") for each in plan.dependents)
    sentences = []
    if dependents:
        sentences.append(f"Undoing it also reverses the later changes of {', '.join(dependents)}.")
    if plan.edited:
        sentences.append(f"Undoing it discards your later edits to {', '.join(plan.edited)}.")
    return " ".join(sentences)


@dataclass
class UndoService:
    workspace: BaseWorkspace
    threads: NotebookThreads
    questions: OpenQuestions
    cell_inserter: CellInserter
    _undoable: dict[str, str] = field(default_factory=dict)
    """The thread of each turn and pull of this kernel, by id, in order of last run."""
    _pulls: dict[str, tuple[str, list[str]]] = field(default_factory=dict)
    """For each pull, the id of the turn that records it, and the pulled names."""

    def register_turn(self, thread: str, turn_id: str) -> None:
        """Make `turn_id`, which may also identify a pull, the next one to undo."""
        self._undoable.pop(turn_id, None)
        self._undoable[turn_id] = thread

    async def register_pull(
        self, thread: str, pull_id: str, turn_ids: Collection[str], changes: Sequence[Change]
    ) -> None:
        """Make `pull_id` the next one to undo, and record it in the latest of the turns `turn_ids`."""
        self.register_turn(thread, pull_id)
        if records := [record for record in self.threads.iter_turns() if record[1].id in turn_ids]:
            thread, turn = max(records, key=lambda record: record[1].created)
            self._pulls[pull_id] = turn.id, [change.name for change in changes]
            await self._save_pulled(thread, turn, turn.pulled | {c.name: c.before for c in changes})

    async def _forget_pull(self, pull_id: str) -> None:
        turn_id, names = self._pulls.pop(pull_id)
        for thread, turn in [record for record in self.threads.iter_turns() if record[1].id == turn_id]:
            await self._save_pulled(thread, turn, {n: v for n, v in turn.pulled.items() if n not in names})

    async def _save_pulled(self, thread: str, turn: Turn, pulled: dict[str, str]) -> None:
        turn.pulled, turn.updated = pulled, get_timestamp()
        await self.threads.save(thread, turn)

    async def undo_turn(self, turn_id: str = "") -> str:
        """Undo `turn_id`, by default the turn that ran last, and return the reply as Markdown."""
        undoable, workspace = self._undoable, self.workspace
        turns = {turn.id: turn for _, turn in self.threads.iter_turns()}
        turn_id = turn_id or next(reversed(undoable), "")
        turn = turns.get(turn_id)
        if turn and turn.state == "undone":
            return f"{escape_markdown(quote_prompt(turn))} is already undone."
        if turn_id not in undoable:
            raise WorkspaceError(self._explain_unknown_turn(turn))
        turn_ids, restored = [turn_id], []
        if workspace.can_undo(turn_id):
            plan = await workspace.plan_undo(turn_id)
            turn_ids += plan.dependents
            if not all(map(workspace.can_undo, turn_ids)):
                raise WorkspaceError(_NO_BACKUP_MESSAGE)
            if losses := describe_losses(plan, list(turns.values())):
                changed = f"{', '.join(plan.conflicts)} changed after that turn. " if plan.conflicts else ""
                question = Question("confirm", turn_id, changed + losses, [UNDO_ANYWAY, KEEP_MINE])
                if await self.questions.ask(question) != UNDO_ANYWAY:
                    return "Nothing was undone."
            restored = await workspace.undo(turn_id)
        elif turn and turn.applied and any(change.action != "kept" for change in turn.changes):
            raise WorkspaceError(_NO_BACKUP_MESSAGE)
        else:
            workspace.generators.rewind(turn_ids)
        threads = {each: undoable.pop(each) for each in turn_ids if each in undoable}
        undone = [(thread, turns[each]) for each, thread in threads.items() if each in turns]
        # Every record is saved before the first call that an interrupt can cancel.
        for thread, turn in undone:
            turn.state, turn.updated = "undone", get_timestamp()
            await self.threads.save(thread, turn)
        for pull_id in self._pulls.keys() & threads.keys():
            await self._forget_pull(pull_id)
        lines = [f"Undid {escape_markdown(', '.join(quote_prompt(turn) for _, turn in undone)) or 'it'}."]
        for label, is_deleted in (("As before", False), ("Removed", True)):
            if names := [change.name for change in restored if (change.action == "deleted") == is_deleted]:
                lines.append(f"{label}: {escape_markdown(', '.join(names))}.")
        for thread, turn in undone:
            lines += map(escape_markdown, await self._record_warnings(thread, turn, restored))
            if await self.cell_inserter.remove_cell(thread, turn):
                lines.append(f"The `%%agent` cell of {escape_markdown(quote_prompt(turn))} is removed.")
        return " ".join(lines)

    def _explain_unknown_turn(self, turn: Turn | None) -> str:
        if turn:
            return f"{quote_prompt(turn)} has not run in this kernel, and undo ends with the kernel."
        if self._undoable:
            return "`undo` without an argument reverts the last turn. Repeat it to revert earlier turns."
        return "There is nothing to undo in this kernel. `rewind` forgets a turn of the history."

    async def _record_warnings(self, thread: str, turn: Turn, restored: Collection[Change]) -> list[str]:
        """Replace the warnings of the undone `turn` by what the undo did not cover, and return those."""
        restored_keys = set(map(get_read_key, restored))
        others = {
            key: change
            for change in turn.changes
            if turn.applied and change.action != "kept" and (key := get_read_key(change)) not in restored_keys
        }
        current = await self.workspace.compute_fingerprints(others)
        remaining = {key: change.name for key, change in others.items() if current[key] != change.before}
        turn.changes = [change for change in turn.changes if get_read_key(change) not in remaining]
        turn.warnings = []
        if names := ", ".join(remaining.values()):
            turn.warnings.append(f"Not restored: {names}. The earlier value is no longer kept.")
        if any(step.location == "kernel" for step in turn.steps):
            turn.warnings.append("What it ran in your kernel is not undone.")
        await self.threads.save(thread, turn)
        return turn.warnings
