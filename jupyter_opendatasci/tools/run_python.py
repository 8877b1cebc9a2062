"""The `run_python` tool, which executes the model's code in the sandbox."""

import re
from collections.abc import Callable
from pathlib import Path

from ..code_analysis.identifiers import is_variable
from ..config import OpenDataSciConfig
from ..errors import TurnError
from ..events import NoticeEvent, ToolOutputEvent
from ..execution.working_copy import WorkingCopy
from ..messages import HINT_PREFIX, Output, Question, ToolCall
from ..redaction import MASK, redact_value
from ..storage.masked_code import record_original_code
from ..turns import CodeStep
from ..values.secret_discovery import register_file_secrets
from ..workspace.step_result import StepResult
from .base import ToolResult
from .confinement_question import format_confinement_question
from .context import ALLOW, DENY, TurnContext
from .function import tool
from .hints import build_column_hint, build_table_hint
from .step_report import build_step_report, fingerprint_outputs, get_last_error
from .timeout_question import create_wait_confirmation


def create_output_callback(context: TurnContext) -> Callable[[Output], None]:
    def emit_output(output: Output) -> None:
        output = redact_value(output)
        context.emit(ToolOutputEvent(output.text, output=output))

    return emit_output


def finish_step(step: CodeStep, result: StepResult, context: TurnContext) -> ToolResult:
    """Record `step` with its `result` in the turn, and return the report for the model."""
    execution, turn = result.execution, context.turn
    step.failed = execution.status != "ok"
    step.failed_at = execution.error_line or 0
    step.lost = execution.status in ("timeout", "crashed") or result.is_rolled_back
    step.output = fingerprint_outputs(execution.outputs)
    record_original_code(step)
    if step.mask_count and MASK not in turn.prompt:
        result.warnings.append(f"The code used the text {MASK}, which only stands for a masked secret.")
    turn.steps.append(step)
    turn.warnings += [warning for warning in result.warnings if warning not in turn.warnings]
    return build_step_report(result, context)


class SandboxTools:
    def __init__(
        self,
        working_copy: WorkingCopy,
        *,
        can_ask: bool = True,
        is_interactive: Callable[[], bool] = lambda: True,
    ) -> None:
        """With `can_ask=False`, as for a worker, code has only the permissions already granted."""
        self.working_copy = working_copy
        self.unsigned_code: list[str] = []
        """Code from unsigned records that has run in this sandbox. It may have modified any object."""
        self._can_ask = can_ask
        self._is_interactive = is_interactive
        self._is_unconfined_allowed = not can_ask
        self._allowed_directories: set[str] = set()

    @tool(acts=False)
    async def run_python(
        self, code: str, call: ToolCall, context: TurnContext, deliver: tuple[str, ...] = ()
    ) -> ToolResult:
        """Run Python like a notebook cell. The user's variables are already defined, and state persists.
        Returns what it prints and its last expression. `deliver` names the variables of the models,
        functions, figures or lazy frames that the user asked to have; data needs no naming."""
        turn, apply = context.turn, context.options.apply
        # A question that nobody can approve would cost the turn its other results.
        if apply == "always" or (apply != "never" and (turn.origin == "chat" or self._is_interactive())):
            turn.requested = list(dict.fromkeys([*turn.requested, *filter(is_variable, deliver)]))
        return await self.run_step(code, call.id, context)

    async def run_step(self, code: str, call_id: str, context: TurnContext) -> ToolResult:
        await self.confirm_confinement(context)
        await self._apply_read_grants(context)
        self.record_unsigned_code([code], context)
        register_file_secrets(code, self.working_copy.workspace.root)
        confirm_wait = create_wait_confirmation(context)
        result = await self.working_copy.run(
            code, create_output_callback(context), confirm_wait, keep_failed_files=context.turn.is_legacy
        )
        for directory in map(str, result.execution.refused_directories):
            if self._can_ask and context.get_decision("read", directory) is None:
                # The step runs again after the answer, so its partial effects must be reverted.
                await self.working_copy.rollback_step()
                await self.request_read_access(directory, context)
            result.notes.append("The user has not allowed reading a directory that this code tried to read.")
            context.emit(NoticeEvent(f"The code was not allowed to read {directory}."))
        if hint := await self._build_hint(result, context):
            result.notes.append(HINT_PREFIX + hint)
        self.working_copy.confirm_step()
        return finish_step(CodeStep(call_id, code), result, context)

    async def _build_hint(self, result: StepResult, context: TurnContext) -> str:
        if result.execution.error_type == "FileNotFoundError":
            return await build_table_hint(self.working_copy.workspace)
        key = re.fullmatch(r"KeyError: '(.+)'", get_last_error(result.execution.outputs))
        if key and context.config.privacy == "full":
            return await build_column_hint(self.working_copy.workspace, key[1])
        return ""

    async def request_read_access(self, directory: str, context: TurnContext) -> None:
        text = f"Allow reading this directory? {directory}"
        context.decide(Question("read", directory, text, [ALLOW, DENY]))
        await self._apply_read_grants(context)

    async def _apply_read_grants(self, context: TurnContext) -> None:
        for decision in context.turn.decisions:
            is_grant = (decision.kind, decision.choice) == ("read", ALLOW)
            if is_grant and decision.key not in self._allowed_directories:
                await self.working_copy.allow_directory(Path(decision.key))
                self._allowed_directories.add(decision.key)

    def record_unsigned_code(self, code: list[str], context: TurnContext) -> None:
        if context.turn.is_unsigned:
            self.unsigned_code += [source for source in code if source not in self.unsigned_code]

    async def can_run_code(self, config: OpenDataSciConfig) -> bool:
        confinement = await self.working_copy.start()
        return confinement.holds or self._is_unconfined_allowed or config.allow_unconfined

    async def confirm_confinement(self, context: TurnContext) -> None:
        """If confinement is incomplete, request approval to run code. Raise `TurnError` if it is denied."""
        if await self.can_run_code(context.config):
            return
        text = format_confinement_question(await self.working_copy.start())
        if context.decide(Question("unconfined", "", text, [ALLOW, DENY])) != ALLOW:
            raise TurnError("No code was run, because it cannot be confined on this system.")
        self._is_unconfined_allowed = True
