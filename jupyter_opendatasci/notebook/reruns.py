"""Prevents a cell that runs again from applying its changes on top of those of its previous run."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from ..agent.created_files import is_created_file, select_unedited_files
from ..agent.reapplication import ChangeStatus, get_change_statuses, get_input_names
from ..concurrency import run_on_caller_thread
from ..errors import TurnError
from ..events import NoticeEvent
from ..messages import Question
from ..turns import Turn
from ..workspace.base import BaseWorkspace
from .execution_log import ExecutionLog
from .flags import CellRequest
from .questions import OpenQuestions
from .reassignments import find_reassigned
from .thread_store import NotebookThreads
from .undo_service import describe_losses

UNDO_FIRST, KEEP_CHANGES, CANCEL = "Undo first", "Keep the changes", "Cancel"


@dataclass
class Reruns:
    workspace: BaseWorkspace
    threads: NotebookThreads
    questions: OpenQuestions
    execution_log: ExecutionLog
    _input_counts: dict[str, int] = field(default_factory=dict)
    """The length of the kernel's input history when each turn last applied a change."""
    _predecessors: dict[str, Turn] = field(default_factory=dict)
    """For a turn that applied nothing, the replaced turn whose changes are therefore still applied."""

    def record_applied(self, turn: Turn) -> None:
        if turn.applied and turn.changes:
            self._input_counts[turn.id] = len(self.execution_log.get_inputs())

    async def get_statuses(self, turn: Turn) -> list[ChangeStatus]:
        """Return the status of each change of `turn`, given the cells that ran after it."""
        inputs = self.execution_log.get_inputs()
        sources = inputs[self._input_counts.get(turn.id, len(inputs)) :]
        results = self.workspace.undo_stack.log.get_variables_since(turn.id)
        reassigned: set[str] = set()
        if sources and results:
            reassigned = await run_on_caller_thread(lambda: find_reassigned(sources, results))
        return await get_change_statuses(self.workspace, turn, await self.threads.load_all(), reassigned)

    @asynccontextmanager
    async def replace_turn(
        self, records: Sequence[Turn], turn: Turn, request: CellRequest, emit: Callable[[NoticeEvent], None]
    ) -> AsyncIterator[None]:
        """Revert the changes of the cell's `records` before `turn`, and redo them if it applies nothing."""
        candidates = (record for record in reversed(records) if record.state != "undone")
        old = next((record for record in candidates if record.state == "done" or record.applied), None)
        old = old and self._predecessors.get(old.id, old)
        redo = None
        if old and not request.options.plan:
            statuses = await self.get_statuses(old)
            # An edited prompt may be a new task, which is meant to build on the previous result.
            is_retry = old.prompt == request.prompt or request.options.apply == "always"
            choice = await self._choose_action(old, statuses, is_retry)
            if choice == UNDO_FIRST:
                restored, redo = await self.workspace.revert(old.id)
                names = ", ".join(change.name for change in restored)
                emit(NoticeEvent(f"The changes of this cell's previous turn were undone first: {names}."))
                statuses = await self.get_statuses(old)
            # A continued turn keeps the files that it inherited when it started.
            if is_retry and choice != KEEP_CHANGES and not turn.messages:
                turn.inherited_changes = select_unedited_files(old, statuses)
        try:
            yield
        finally:
            has_changes = any(change.action != "kept" for change in turn.changes)
            # A turn that fails after a kernel step may have applied changes.
            is_incomplete = turn.state != "done" or turn.mode == "plan"
            if not turn.applied if has_changes else is_incomplete:
                if redo and await self.workspace.redo(redo):
                    emit(NoticeEvent("This try applied nothing, so the previous turn's changes are back."))
                if old and turn.state == "done":
                    self._predecessors[turn.id] = old

    async def _choose_action(self, old: Turn, statuses: Sequence[ChangeStatus], is_retry: bool) -> str | None:
        """Return `UNDO_FIRST`, `KEEP_CHANGES`, or None if no change of `old` needs a decision.

        The user is asked unless the intent is clear and nothing is lost.
        """
        names = get_input_names(statuses, "applied", "edited")
        # A created file that the user has edited cannot be hidden, so the new turn could append to it again.
        edited = (item.change for item in statuses if item.status == "edited")
        names += [change.name for change in edited if is_retry and is_created_file(change)]
        if not names:
            return None
        text = f"This cell's previous turn changed {', '.join(names)}."
        plan = await self.workspace.plan_undo(old.id)
        logged = {writes[0].name for writes in self.workspace.undo_stack.log.select([old.id]).values()}
        if logged.issuperset(names) and all(map(self.workspace.can_undo, [old.id, *plan.dependents])):
            losses = describe_losses(plan, await self.threads.load_all())
            if is_retry and not losses:
                return UNDO_FIRST
            text = f"{text} Undo it before the model is asked again? {losses}".strip()
            choices = [UNDO_FIRST, KEEP_CHANGES, CANCEL]
        else:
            text += " It can no longer be undone, so the new turn would start from the changed data."
            choices = [KEEP_CHANGES, CANCEL]
        answer = await self.questions.ask(Question("confirm", old.id, text, choices))
        if answer == CANCEL:
            raise TurnError("Cancelled. Nothing was changed, and the cell keeps its recorded turn.")
        return answer
