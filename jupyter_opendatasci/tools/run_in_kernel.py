"""The `run_in_kernel` tool, which executes the model's code in the user's kernel after approval.

The code sees what the turn has computed in the sandbox. If it depends on a pending change, all pending
changes are applied first, and the turn continues in a new transaction.
"""

from functools import partial

from msgspec import structs

from ..concurrency import run_on_caller_thread
from ..errors import WorkspaceError
from ..events import NoticeEvent
from ..execution.proposal import Proposal, StaleProposalError
from ..messages import Question, ToolCall
from ..turns import CodeStep
from ..workspace.base import mark_revised
from ..workspace.dependencies import Dependencies, add_definition_globals
from ..workspace.kernel import KernelWorkspace
from . import approval
from .approval import NO_PREVIOUS_RUN, PreviousRun, format_names
from .base import ToolError, ToolResult
from .context import ALLOW, ALLOW_TURN, APPLY, DENY, TurnContext, compute_digest
from .function import tool
from .run_python import SandboxTools, create_output_callback, finish_step

KERNEL_WARNING = "It runs unconfined in your kernel, and undo cannot promise to reverse what it does."
_DENIED_MESSAGE = "The user denied this step, so it did not run and must not be done another way."


class KernelTools:
    def __init__(self, workspace: KernelWorkspace, sandbox: SandboxTools) -> None:
        self._workspace, self._sandbox = workspace, sandbox
        self._results: dict[str, dict[str, str]] = {}
        """For each step that has run in this kernel, the fingerprints of the variables that it changed."""

    def has_run(self, call_id: str, code: str, context: TurnContext) -> bool:
        """Return whether this kernel has run `code` for the call `call_id` of the turn."""
        return compute_digest(context.turn.id, call_id, code) in self._results

    def get_fingerprints(self, turn_id: str, step: CodeStep) -> dict[str, str]:
        """Return the fingerprints of the variables that `step` changed when it last ran in this kernel."""
        return self._results.get(compute_digest(turn_id, step.call_id, step.code), {})

    @tool(essential=False)
    async def run_in_kernel(self, code: str, reason: str, call: ToolCall, context: TurnContext) -> ToolResult:
        """Run Python in the user's own kernel, after they allow it. Only for what the sandbox lacks: database
        connections, Spark or Dask objects, credentials, the network. It sees the variables and files that
        run_python made; if it uses one, your changes so far are applied first. Fetch into a new variable
        here, then analyse it with run_python. `reason` tells the user in a sentence why it is needed."""
        return await self.run_step(call, code, context)

    async def run_step(
        self,
        call: ToolCall,
        code: str,
        context: TurnContext,
        previous: PreviousRun = NO_PREVIOUS_RUN,
        *,
        commit: bool = True,
    ) -> ToolResult:
        """Run `code` once it is approved. With `commit=False`, pending changes stay invisible to it."""
        workspace, turn = self._workspace, context.turn
        step = CodeStep(call.id, code, "kernel")
        notes = None
        if commit:
            notes = await self._commit_pending(call, code, context, previous)
            step.committed = notes is not None
        else:
            await self._approve_without_commit(call, code, context)
        key, revision = compute_digest(turn.id, call.id, code), workspace.revision
        transaction, undo_stack = self._sandbox.working_copy.transaction, workspace.undo_stack
        # Edits that the code makes to the turn's applied changes are merged into them, for reruns and undo.
        find_unedited = partial(undo_stack.find_unedited, turn.id)
        unedited = await run_on_caller_thread(find_unedited) if turn.applied else None
        self._results[key] = {}
        # Pending outputs are not watched, so a kernel change to one becomes a conflict that needs approval.
        watched = transaction.serializer.payloads.keys() - set(transaction.list_output_names())
        temporary = set(filter(transaction.is_temporary, transaction.defined_names)) | transaction.shadowing
        on_output = create_output_callback(context)
        try:
            result = await workspace.run_code(code, context.config, on_output, watched, temporary)
        finally:
            step.revised = sorted(name for name, n in workspace.variable_revisions.items() if n > revision)
        self._results[key] = await workspace.compute_fingerprints(step.revised)
        if unedited:
            amend_changes = partial(undo_stack.amend, turn.id, transaction.root, turn.changes, unedited)
            turn.changes = await run_on_caller_thread(amend_changes)
        result.notes += notes or ()
        return finish_step(step, result, context)

    async def skip_step(
        self, call: ToolCall, step: CodeStep, context: TurnContext, previous: PreviousRun
    ) -> None:
        """Continue a replay past `step`, which has already run in this kernel."""
        recorded = self.get_fingerprints(context.turn.id, step)
        current = await self._workspace.compute_fingerprints(recorded)
        mark_revised(self._workspace, [name for name in recorded if current[name] == recorded[name]])
        if step.committed:
            await self._commit_pending(call, step.code, context, previous)

    async def _commit_pending(
        self, call: ToolCall, code: str, context: TurnContext, previous: PreviousRun
    ) -> list[str] | None:
        """Get approval for `code`, and apply all pending changes if it depends on one.

        Returns notes for the model on the applied changes, or None if they stay pending.
        """
        working_copy = self._sandbox.working_copy
        while True:
            dependencies = await self._workspace.find_dependencies(code)
            required = self._get_required_names(dependencies, context)
            try:
                proposal = await working_copy.propose_changes(required)
            except WorkspaceError as error:
                raise ToolError(f"The step did not run. {error}") from None
            if not _depends_on(dependencies, required, proposal):
                self._require_approval(call, code, context)
                return None
            approval.record_warnings(proposal, context)
            # Code that may run in the kernel may also define objects there, but not replace the user's.
            created = {(c.name, c.after) for c in context.turn.changes if c.action == "created"}
            objects = (change for change in proposal.changes if change.runs_code)
            new_names = [c.name for c in objects if not c.before or (c.name, c.before) in created]
            unsigned_code = self._sandbox.unsigned_code
            question = approval.build_apply_question(proposal, context, previous, unsigned_code, new_names)
            self._require_approval(call, code, context, proposal, question)
            try:
                await working_copy.apply(proposal)
            except StaleProposalError:
                continue
            approval.record_applied(proposal, context)
            carryover = proposal.create_carryover()
            return await working_copy.begin(context.turn.id, context.config, carryover=carryover)

    def _get_required_names(self, dependencies: Dependencies, context: TurnContext) -> list[str]:
        """Return the sandbox variables that the code reads, including objects and temporaries."""
        working_copy = self._sandbox.working_copy
        transaction, retained = working_copy.transaction, working_copy.retained_objects
        sources = [step.code for step in context.turn.steps if step.location == "sandbox" and not step.lost]
        defined = transaction.defined_names | transaction.shadowing | retained.keys()
        usages = {name: retained_object.payload.usage for name, retained_object in retained.items()}
        names = add_definition_globals(dependencies.usage.reads & defined, sources, usages)
        return sorted(names & defined)

    def _require_approval(
        self,
        call: ToolCall,
        code: str,
        context: TurnContext,
        proposal: Proposal | None = None,
        apply_question: Question | None = None,
    ) -> None:
        """Raise unless `code` may run and `proposal`, which needs `apply_question`, may be applied."""
        turn, options, code_key = context.turn, context.options, compute_digest(call.id, code)
        changes = proposal.changes if proposal else []
        # One answer covers both the code and the changes, so its key has a part for each.
        key = f"{code_key}:{apply_question.key}" if apply_question else code_key
        decisions = [decision for decision in turn.decisions if decision.kind == "kernel"]
        choices = {decision.choice for decision in decisions if decision.key.partition(":")[0] == code_key}
        if DENY in choices:
            raise ToolError(_DENIED_MESSAGE)
        if apply_question and context.get_decision("kernel", key):
            return
        is_approved = not apply_question or context.get_decision("apply", apply_question.key) == APPLY
        declined = (
            f"This step did not run: it needs your changes to {format_names(changes)} in the kernel, and the "
            "user declined them. Do not make them another way."
        )
        if not is_approved and options.apply == "never":
            raise ToolError(declined)
        is_turn_allowed = any(decision.choice == ALLOW_TURN for decision in decisions)
        is_trusted = is_turn_allowed or (options.trust and not turn.is_unsigned)
        if apply_question and apply_question.code:
            code = f"{code}\n\n# Unsigned code that has run in the sandbox:\n{apply_question.code}"
        if apply_question and not is_approved and (choices or is_trusted):
            text = f"{apply_question.text} This code, which runs next in your kernel, needs them."
            if context.decide(structs.replace(apply_question, text=text, code=code)) != APPLY:
                raise ToolError(declined)
        if choices:
            return
        action = f"Apply the changes to {format_names(changes)}, then run" if changes else "Run"
        reason = str(call.arguments.get("reason", ""))[:500]
        text = f"{action} this code in your kernel? {KERNEL_WARNING} The reason given: {reason}"
        question = Question("kernel", key, text, [ALLOW, ALLOW_TURN, DENY], code, changes)
        if is_trusted:
            question.key = code_key  # A flag allows the code alone.
        if context.decide(question, ALLOW if is_trusted else None) not in (ALLOW, ALLOW_TURN):
            raise ToolError(_DENIED_MESSAGE)

    async def _approve_without_commit(self, call: ToolCall, code: str, context: TurnContext) -> None:
        dependencies = await self._workspace.find_dependencies(code)
        output_names = self._sandbox.working_copy.transaction.list_output_names()
        if names := sorted(dependencies.usage.reads.intersection(output_names)):
            text = (
                "This step was recorded by version 0.1.0, and runs as it did then: without the turn's "
                f"changes to {', '.join(names)}. Use --fresh to record it again."
            )
            context.emit(NoticeEvent(text))
        self._require_approval(call, code, context)


def _depends_on(dependencies: Dependencies, required: list[str], proposal: Proposal) -> bool:
    """Return whether the code may observe `proposal`. Paths can be computed, so any file change counts."""
    changes = [change for change in proposal.changes if change.action != "kept"]
    names = {change.name for change in changes}
    has_files = any(change.target == "file" for change in changes)
    return has_files or dependencies.includes_any(names) or not names.isdisjoint(required)
