"""Replays a recorded turn: runs the turn loop with recorded replies instead of a model."""

import math
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

from msgspec import structs

from ..config import OpenDataSciConfig
from ..errors import TurnError
from ..events import AgentStreamEvent, ChangesEvent, MessageEvent, NoticeEvent
from ..formatting import find_identifiers
from ..messages import Message, Question, ToolCall
from ..models.base import BaseChatModel, Request, ToolSpec
from ..storage.masked_code import restore_step
from ..tools.approval import PreviousRun, commit_changes
from ..tools.base import BaseTool, ToolError, ToolResult
from ..tools.context import TurnContext
from ..tools.legacy_approval import get_approved_changes
from ..tools.run_in_kernel import KERNEL_WARNING, KernelTools
from ..tools.run_python import SandboxTools
from ..tools.step_report import get_last_error
from ..turn_setup import TurnOptions
from ..turns import CodeStep, Turn, generate_id
from ..workspace.files import FILE_KEY_PREFIX
from ..workspace.write_log import get_key
from . import runner
from .cost_notices import CostNotices
from .created_files import is_created_file, list_hidden_paths, select_unedited_files
from .history import hash_last_exchange
from .legacy_records import find_rebuilt_aliases
from .loop import Events, TurnHooks, TurnInputs
from .reapplication import ChangeStatus, get_input_names, get_read_key
from .worker_sections import merge_recorded_sections
from .workers import WorkerTools

RUN_AGAIN, SKIP = "Run again", "Skip"


def _format_read_key(key: str) -> str:
    name = key.removeprefix(FILE_KEY_PREFIX)
    return "The list of files in the working directory" if name == "." else name


def _is_missing_file_error(error: str, path: str) -> bool:
    quoted_name = rf"""['"/]{re.escape(PurePath(path).name)}/?['"]"""
    return error.startswith("FileNotFoundError") and bool(re.search(quoted_name, error))


def _find_outdated_objects(record: Turn, earlier: Sequence[Turn]) -> list[str]:
    """Return the retained objects that `record` uses and that were since recomputed from other data."""
    used = {name for step in record.steps for name in find_identifiers(step.code)}
    recomputed = (t for t in earlier if t.outdated and (record.outdated or t.updated > record.updated))
    return [c.name for turn in recomputed for c in turn.changes if c.action == "kept" and c.name in used]


@dataclass
class CodeExecutors:
    """The tools that execute a turn's code."""

    sandbox: SandboxTools
    workers: WorkerTools
    kernel: KernelTools | None

    async def repeat_steps(
        self, call: ToolCall, steps: list[CodeStep], context: TurnContext, previous: PreviousRun
    ) -> ToolResult:
        """Re-execute the `steps` of `call`. Raise `ToolError` if a kernel step is not allowed."""
        step = steps[0]
        if step.location == "kernel":
            if self.kernel is None:
                raise ToolError
            # A record of 0.1.0 has approvals only for a step that does not see the pending changes.
            commit = step.committed is not None
            return await self.kernel.run_step(call, step.code, context, previous, commit=commit)
        if step.worker is not None:
            return await self.workers.repeat_steps(call, steps, context)
        return await self.sandbox.run_step(step.code, call.id, context)


def _get_call_steps(turn: Turn, call: ToolCall) -> list[CodeStep]:
    return [step for step in turn.steps if step.call_id == call.id and not step.lost]


class RecordedModel(BaseChatModel):
    def __init__(self, record: Turn, turn: Turn) -> None:
        self.name = record.model
        self._messages = record.messages
        self._reply_indexes = [i for i, message in enumerate(record.messages) if message.role == "assistant"]
        self._turn = turn

    async def stream(self, request: Request) -> AsyncGenerator[AgentStreamEvent]:
        reply_count = sum(message.role == "assistant" for message in self._turn.messages)
        if reply_count == len(self._reply_indexes):
            raise TurnError("The recorded turn has no answer. Use --fresh to ask the model again.")
        index, messages = self._reply_indexes[reply_count], self._turn.messages
        # Notes on a limit or a continuation are part of the history that later requests repeat.
        messages += [message for message in self._messages[len(messages) : index] if message.role == "user"]
        yield MessageEvent(message=structs.replace(self._messages[index], usage=None))

    async def aclose(self) -> None:
        """Do nothing, since this model has no connection."""


class RecordedTool(BaseTool):
    def __init__(self, name: str, replay: Replay) -> None:
        self.spec = ToolSpec(name, "", {})
        self._replay = replay

    async def call(self, call: ToolCall, context: TurnContext) -> ToolResult:
        try:
            return await self._replay.repeat_call(call, context)
        except ToolError:
            raise TurnError("The recorded turn needs a step in your kernel that was not allowed.") from None


class Replay:
    """Re-executes the code of a finished turn, and determines whether its answer is outdated."""

    def __init__(
        self,
        record: Turn,
        earlier: Sequence[Turn],
        executors: CodeExecutors,
        get_statuses: Callable[[], Awaitable[list[ChangeStatus]]],
    ) -> None:
        self.record = record
        self.turn = structs.replace(
            Turn.new(record.prompt, record.origin),
            id=record.id,
            mode="plan" if record.mode == "plan" else "work",
            is_unsigned=record.is_unsigned,
            semantics_version=record.semantics_version,
            messages=record.messages[:1],
            decisions=list(record.decisions),
            requested=record.requested,
            delivered=record.delivered,
            pulled=record.pulled,
        )
        self._executors = executors
        self._get_statuses = get_statuses
        self._statuses: list[ChangeStatus] = []
        self._working_copy = executors.sandbox.working_copy
        self._workspace = self._working_copy.workspace
        self._previous_fingerprint = hash_last_exchange(earlier)
        self._outdated_objects = _find_outdated_objects(record, earlier)
        self._attempt_id = generate_id()
        self._already_applied: list[str] = []
        self._not_applied: list[str] = []
        """The names that have reverted to their state before the turn, unlike `_already_applied`."""
        self._edited: list[str] = []
        """The names in `_already_applied` that the user has edited since."""
        self._deleted_files: list[str] = []
        """The files that the turn deleted without reading them, and that are still absent."""

    def run(self, config: OpenDataSciConfig, options: TurnOptions, answer: str) -> Events:
        """Start the replay, or resume it with `answer` if it is paused."""
        # The limits apply to model calls, and a replay makes none.
        config = replace(config, max_steps=len(self.record.messages) + 1, max_cost=math.inf)
        if not self.record.is_unsigned:
            config = replace(config, timeout=max(config.timeout, self.record.step_timeout))
        self.turn.privacy = config.privacy
        context = TurnContext(self.turn, config, options, is_small_model=config.provider == "local")
        inputs = TurnInputs("", [RecordedTool(name, self) for name in {c.name for c in self.record.calls}])
        hooks = TurnHooks(
            prepare=self._prepare_turn,
            checks=[self._repeat_feedback],
            commit=self._commit_turn,
            rollback=self._working_copy.discard,
        )
        model = RecordedModel(self.record, self.turn)
        return runner.run_turn(context, model, inputs, hooks, CostNotices(), answer)

    async def _prepare_turn(self, context: TurnContext, inputs: TurnInputs) -> TurnInputs:
        if self._working_copy.resume(self.turn.id, context.config):
            return inputs
        await self._workspace.register_secrets()
        statuses = self._statuses = await self._get_statuses()
        self._workspace.undo_stack.begin_rerun(self.turn.id)
        self._edited = get_input_names(statuses, "edited")
        if names := get_input_names(statuses, "applied", "edited"):
            self._mark_applied(names)
        else:
            applied = (item.change for item in statuses if item.status == "applied")
            self._deleted_files = [c.name for c in applied if (c.target, c.action) == ("file", "deleted")]
            # Fail before the first step, which may have side effects in the kernel.
            for call in self.record.calls:
                self._restore_steps(call)
        hidden_paths = list_hidden_paths(self._workspace.root, select_unedited_files(self.record, statuses))
        await self._working_copy.begin(
            self.turn.id, context.config, hidden_paths, is_legacy=self.record.is_legacy
        )
        return inputs

    def _mark_applied(self, names: list[str]) -> None:
        absent = (item.change for item in self._statuses if item.status == "absent")
        self._already_applied = names
        self._not_applied = [change.name for change in absent if change.action != "created"]

    def _restore_steps(self, call: ToolCall) -> list[CodeStep]:
        return [restore_step(step) for step in _get_call_steps(self.record, call)]

    async def _repeat_feedback(self, context: TurnContext) -> str | None:
        """Return the recorded feedback on the current answer, or None if the answer is final."""
        remaining = self.record.messages[len(self.turn.messages) :]
        return remaining[0].content or "Go on." if remaining else None

    async def repeat_call(self, call: ToolCall, context: TurnContext) -> ToolResult:
        steps = _get_call_steps(self.record, call)
        if steps and (self._not_applied or self._edited):
            self._confirm_rerun(context)
        if not self._already_applied:
            steps = self._restore_steps(call)
        recorded = next((m for m in self.record.messages if m.tool_call_id == call.id), Message("tool"))
        in_kernel = bool(steps) and steps[0].location == "kernel"
        if not steps or self._already_applied or (in_kernel and self._should_skip(call, steps[0], context)):
            if in_kernel and self._executors.kernel and not self._already_applied:
                await self._executors.kernel.skip_step(call, steps[0], context, self._get_previous_run())
            self.turn.steps += steps
            return ToolResult(
                recorded.content, recorded.is_error, recorded.images, recorded.outputs, recorded.workers
            )
        step_count = len(self.turn.steps)
        if (result := await self._run_steps(call, steps, context)) is None:
            return await self.repeat_call(call, context)
        repeated = self.turn.steps[step_count:]
        has_new_failure = any(new.failed > old.failed for new, old in zip(repeated, steps, strict=False))
        if has_new_failure or len(repeated) != len(steps):
            cause = f"The recorded code no longer runs ({get_last_error(result.outputs)})"
            raise TurnError(f"{cause}. Use --fresh to ask the model again.")
        has_same_outputs = [step.output for step in repeated] == [step.output for step in steps]
        result.workers = merge_recorded_sections(result.workers, recorded, has_same_outputs=has_same_outputs)
        return result

    async def _run_steps(
        self, call: ToolCall, steps: list[CodeStep], context: TurnContext
    ) -> ToolResult | None:
        """Run `steps`. If they need a file that the turn deleted, mark the turn as applied and return None.

        The record cannot tell, since code that checks whether the file exists replays without it.
        """
        step, previous = steps[0], self._get_previous_run()
        can_roll_back = step.location == "sandbox" and step.worker is None and not self.turn.applied
        if step.failed or not (self._deleted_files and can_roll_back):
            return await self._executors.repeat_steps(call, steps, context, previous)
        events: list[AgentStreamEvent] = []
        result = await self._executors.repeat_steps(
            call, steps, replace(context, emit=events.append), previous
        )
        error = get_last_error(result.outputs)
        if any(_is_missing_file_error(error, path) for path in self._deleted_files):
            await self._working_copy.rollback_step()
            self.turn.steps.pop()
            self._mark_applied(self._deleted_files)
            self._deleted_files = []
            return None
        for event in events:
            context.emit(event)
        return result

    def _confirm_rerun(self, context: TurnContext) -> None:
        """Ask whether to rerun: that may apply a change twice, but skipping may leave stale data."""
        applied = ", ".join(self._already_applied)
        text = f"This turn is already applied to {applied}"
        text += f", but not to {', '.join(self._not_applied)}." if self._not_applied else "."
        text += f" You have changed {', '.join(self._edited)} since." if self._edited else ""
        text += f" Run it again? That may apply it twice to {applied}."
        if context.decide(Question("confirm", self._attempt_id, text, [RUN_AGAIN, SKIP])) == RUN_AGAIN:
            changes = [change for change in self.record.changes if change.name in self._already_applied]
            keys = {get_key(self._workspace.root, change) for change in changes}
            self._workspace.undo_stack.begin_rerun(self.turn.id, keys)
            self._already_applied, self._not_applied, self._edited = [], [], []

    def _confirm_appends(self, context: TurnContext) -> None:
        """Ask whether to rerun if the code has read its own earlier output, which was not hidden from it."""
        reads = self._working_copy.transaction.reads.keys()
        outputs = [
            item
            for item in self._statuses
            if item.change.target == "file" and not item.is_input and get_read_key(item.change) in reads
        ]
        edited = [item.change.name for item in outputs if item.status == "edited"]
        applied = [i.change.name for i in outputs if (i.status, i.change.action) == ("applied", "replaced")]
        if edited or applied:
            self._already_applied, self._edited = edited + applied, edited
            self._confirm_rerun(context)

    def _should_skip(self, call: ToolCall, step: CodeStep, context: TurnContext) -> bool:
        """Return whether to skip `step`. Repeating a step in the same kernel needs a new approval."""
        kernel = self._executors.kernel
        if kernel is None or not kernel.has_run(call.id, step.code, context):
            return False
        text = f"This code has already run in your kernel. Run it again? {KERNEL_WARNING}"
        question = Question("kernel", f"{self._attempt_id}:{call.id}", text, [RUN_AGAIN, SKIP], step.code)
        if context.decide(question, SKIP if context.options.trust else None) == RUN_AGAIN:
            return False
        context.emit(NoticeEvent("This step already ran in this kernel, and was not repeated."))
        return True

    def _get_previous_run(self) -> PreviousRun:
        """Return the results of the recorded run, which may be replaced unless the turn also read them."""
        record = self.record
        changes = [*record.inherited_changes, *(record.changes if record.applied else ())]
        results = [(c.name, c.after) for c in changes if get_read_key(c) not in record.reads]
        return PreviousRun(() if record.is_unsigned else results, record.reads, get_approved_changes(record))

    async def _commit_turn(self, context: TurnContext) -> None:
        record, turn = self.record, self.turn
        unread: dict[str, str] = {}
        self._confirm_appends(context)
        if self._already_applied:
            await self._report_applied(context)
        else:
            # This precedes the commit, so that no await separates the commit from the end of the turn.
            unread_keys = record.reads.keys() - self._working_copy.transaction.reads.keys()
            unread = await self._workspace.compute_fingerprints(unread_keys)
            await commit_changes(self._executors.sandbox, context, self._get_previous_run())
        turn.unbacked = record.unbacked
        turn.outdated = turn.outdated or self._get_outdated_reason(unread | turn.reads)
        if not turn.outdated and record.previous_fingerprint != self._previous_fingerprint:
            context.emit(NoticeEvent("An earlier turn has changed since this answer; its own data has not."))

    async def _report_applied(self, context: TurnContext) -> None:
        await self._working_copy.discard()
        record, turn = self.record, self.turn
        created = [c.name for c in record.changes if c.target == "variable" and c.action == "created"]
        current = await self._workspace.compute_fingerprints([*created, *context.options.out])
        if missing := [name for name in context.options.out if not current[name]]:
            raise TurnError(f"This turn is already applied, so it cannot make {', '.join(missing)} again.")
        names = ", ".join(self._already_applied)
        text = f"This turn is already applied to {names}, so its code did not run again."
        text += f" You have changed {', '.join(self._edited)} since." if self._edited else ""
        if missing := [name for name in created if not current[name]]:
            text += f" That leaves {', '.join(missing)} undefined."
        context.emit(NoticeEvent(text))
        applied = [c for c in record.changes if c.name not in (*missing, *self._not_applied)]
        turn.excluded = record.excluded
        context.emit(
            ChangesEvent(changes=applied, applied=True, warnings=record.warnings, excluded=turn.excluded)
        )
        turn.applied, turn.outdated = True, record.outdated
        unwritten_keys = record.reads.keys() - map(get_read_key, record.changes)
        turn.reads = record.reads | await self._workspace.compute_fingerprints(unwritten_keys)

    def _get_outdated_reason(self, reads: dict[str, str]) -> str:
        record, turn = self.record, self.turn
        changed = [_format_read_key(key) for key, recorded in record.reads.items() if reads[key] != recorded]
        if changed := changed or self._outdated_objects:
            return f"{', '.join(changed[:5])} changed since this answer was written."
        if [s.output for s in turn.steps if not s.lost] != [s.output for s in record.steps if not s.lost]:
            return "The code's output has changed since this answer was written."
        if not record.steps and record.previous_fingerprint != self._previous_fingerprint:
            return "The turn before this one has changed since this answer was written."
        return ""

    def build_revised_record(self, stored: Turn) -> Turn:
        """Return the record with its original steps and reads, and this replay's decisions and changes.

        `stored` is the record before `upgrade_records`. Its timestamp is kept if nothing has changed.
        """
        record, turn = self.record, self.turn
        changes = {(change.target, change.name): change for change in record.changes}
        # A declined second run leaves the first run's changes in place.
        keeps_changes = not turn.applied and any(item.status != "absent" for item in self._statuses)
        for change in [] if keeps_changes else turn.changes:
            old = changes.get((change.target, change.name))
            if old and is_created_file(old) and change.before == old.after:
                changes[change.target, change.name] = structs.replace(old, after=change.after)
                if change.action == "deleted":
                    del changes[change.target, change.name]
            elif old is None or old.after != change.after or get_read_key(change) in record.reads:
                changes[change.target, change.name] = change
        aliases = find_rebuilt_aliases(self._workspace.root, record, turn)
        has_new_outcome = bool(turn.changes) and not keeps_changes
        excluded = turn.excluded if has_new_outcome else record.excluded
        for change in excluded:
            changes.pop((change.target, change.name), None)
        revised = structs.replace(
            record,
            decisions=[d for d in turn.decisions if not d.key.startswith(self._attempt_id)],
            changes=list(changes.values()),
            applied=turn.applied if has_new_outcome else record.applied,
            excluded=excluded,
            declined=record.declined if self._already_applied else turn.declined,
            outdated=turn.outdated,
            # A file that this run has read contains the user's edits, so it must not be hidden again.
            inherited_changes=[c for c in record.inherited_changes if get_read_key(c) not in turn.reads],
            fingerprint_aliases=record.fingerprint_aliases | aliases,
        )
        updated = record.updated if revised == stored else turn.updated
        # A record with schema privacy must not receive the outputs of a run with full privacy.
        privacy = record.privacy if turn.privacy == "schema" else "full"
        messages = turn.messages if privacy == record.privacy else record.messages
        return structs.replace(revised, messages=messages, updated=updated)
