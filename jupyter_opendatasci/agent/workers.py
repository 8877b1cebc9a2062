"""Workers, which run the turn loop concurrently, each on one task and in its own sandbox."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import Any

from msgspec import structs

from .. import models
from ..config import OpenDataSciConfig
from ..errors import OpenDataSciError, TurnError
from ..events import AgentStreamEvent, ToolOutputEvent, WorkerDoneEvent, WorkerProgressEvent
from ..execution.merge import MergeResult
from ..messages import Message, Output, ToolCall, WorkerSection
from ..models.base import BaseChatModel
from ..sandbox.output.live import append_live_output
from ..skills.store import Skill, SkillDomain
from ..tools.base import BaseTool, ToolError, ToolResult
from ..tools.context import TurnContext
from ..tools.function import collect_tools, to_tool, tool
from ..tools.run_python import SandboxTools
from ..turns import CodeStep, Turn
from . import runner
from .cost_notices import CostNotices
from .guardrails import await_if_needed
from .loop import TurnHooks, TurnInputs
from .prompts import load_prompt
from .worker_sections import list_worker_steps

MAX_WORKERS = 8
OnEventCallback = Callable[[AgentStreamEvent], Any]
type WorkerJob = Callable[[int, SandboxTools, TurnContext], Awaitable[str]]
"""Receives a worker's index, sandbox and context, and returns its report."""


class ConcurrentWorkerAgent:
    """An agent that runs one task to completion and cannot ask the user questions."""

    def __init__(
        self,
        tools: Sequence[BaseTool | Callable[..., Any]],
        config: OpenDataSciConfig | None = None,
        llm: BaseChatModel | None = None,
    ) -> None:
        self.tools = list(map(to_tool, tools))
        self.config = config or OpenDataSciConfig()
        self._llm = llm
        self._cost_notices = CostNotices()

    async def ainvoke(
        self,
        task: str,
        system_prompt: str,
        on_event: OnEventCallback | None = None,
        messages_out: list[Any] | None = None,
        initial_active_skills: Sequence[Skill] | None = None,
        initial_active_skill_domains: Sequence[SkillDomain] | None = None,
    ) -> str:
        """Run `task` and return the worker's report. Raise `TurnError` if the turn fails."""
        domains = [domain.content for domain in initial_active_skill_domains or ()]
        skills = [skill.content for skill in initial_active_skills or ()]
        turn = Turn.new("\n\n".join([*domains, *skills, task]), "worker")
        try:
            return await self.run_turn(TurnContext(turn, self.config), system_prompt, on_event)
        finally:
            if messages_out is not None:
                messages_out += turn.messages

    async def run_turn(
        self, context: TurnContext, system: str, on_event: OnEventCallback | None, parent: Turn | None = None
    ) -> str:
        model = self._llm or models.create_model(self.config)
        context.is_small_model = model.small
        inputs = TurnInputs(system, self.tools)
        events = runner.run_turn(context, model, inputs, TurnHooks(), self._cost_notices, parent_turn=parent)
        try:
            async with aclosing(events):
                async for event in events:
                    if on_event:
                        await await_if_needed(on_event(event))
        finally:
            if self._llm is None:
                await model.aclose()
        if context.turn.state != "done":
            raise TurnError(context.turn.error or "A worker cannot ask the user.")
        return context.turn.answer


class WorkerTools:
    def __init__(
        self, sandbox: SandboxTools, get_model: Callable[[OpenDataSciConfig], BaseChatModel]
    ) -> None:
        self._sandbox, self._get_model = sandbox, get_model

    @tool(essential=False)
    async def spawn_workers(self, tasks: list[str], call: ToolCall, context: TurnContext) -> ToolResult:
        """Run up to 8 independent, substantial tasks at once, such as fitting different models. Each worker
        has its own sandbox with your variables, and sees only its task, so name the variables to use and to
        make. Their new variables and their reports come back to you."""
        if not 0 < len(tasks) <= MAX_WORKERS or not all(task.strip() for task in tasks):
            raise ToolError(f"Give 1 to {MAX_WORKERS} tasks, none of them empty.")
        summary = await self._sandbox.working_copy.workspace.describe(context.config, 4_000)
        system = "\n\n".join([load_prompt("system"), load_prompt("worker")])
        if context.config.privacy == "schema":
            system += f"\n\n{load_prompt('schema')}"

        async def run_task(index: int, sandbox: SandboxTools, worker_context: TurnContext) -> str:
            turn, config = worker_context.turn, context.config

            live_outputs: list[Output] = []

            def on_event(event: AgentStreamEvent) -> None:
                nonlocal live_outputs
                if event.type in ("tool_call", "tool_output", "tool_result"):
                    live_outputs = (
                        append_live_output(live_outputs, event.output)
                        if isinstance(event, ToolOutputEvent)
                        else []
                    )
                    section = WorkerSection(
                        index, turn.prompt, "running", list_worker_steps(turn, live_outputs)
                    )
                    status = f"step {len(section.steps)}"
                    context.emit(WorkerProgressEvent(status, worker=index, task=turn.prompt, section=section))
                elif event.type == "usage":
                    context.emit(event)

            turn.messages.append(Message("user", f"<workspace>\n{summary}\n</workspace>\n\n{turn.prompt}"))
            worker = ConcurrentWorkerAgent(collect_tools(sandbox), config, self._get_model(config))
            return await worker.run_turn(worker_context, system, on_event, context.turn)

        return await self._run_jobs(dict(enumerate(tasks)), run_task, call.id, context)

    async def repeat_steps(self, call: ToolCall, steps: list[CodeStep], context: TurnContext) -> ToolResult:
        """Re-execute the recorded `steps` of the workers of `call`, without a model."""
        groups = itertools.groupby(steps, key=lambda step: step.worker or 0)
        steps_by_worker = {index: list(group) for index, group in groups}

        async def run_steps(index: int, sandbox: SandboxTools, worker_context: TurnContext) -> str:
            for number, step in enumerate(steps_by_worker[index]):
                result = await sandbox.run_step(step.code, call.id, worker_context)
                worker_context.turn.messages += [
                    Message(
                        "assistant", tool_calls=[ToolCall(str(number), "run_python", {"code": step.code})]
                    ),
                    Message(
                        "tool", tool_call_id=str(number), is_error=result.is_error, outputs=result.outputs
                    ),
                ]
            return "Ran its recorded code again."

        self._sandbox.record_unsigned_code([step.code for step in steps], context)
        prompts = dict(enumerate(map(str, call.arguments.get("tasks", ()))))
        tasks = {index: prompts.get(index, "") for index in steps_by_worker}
        if len(steps_by_worker) > MAX_WORKERS:
            raise TurnError(f"The record has more than {MAX_WORKERS} workers in one step. Use --fresh.")
        return await self._run_jobs(tasks, run_steps, call.id, context)

    async def _run_jobs(
        self, tasks: dict[int, str], job: WorkerJob, call_id: str, context: TurnContext
    ) -> ToolResult:
        await self._sandbox.confirm_confinement(context)
        working_copy = self._sandbox.working_copy
        turns = {index: Turn.new(task, "worker") for index, task in tasks.items()}
        for turn in turns.values():
            turn.semantics_version = context.turn.semantics_version
        branches: dict[int, SandboxTools] = {}

        async def run_job(index: int, task: str) -> WorkerDoneEvent:
            section = WorkerSection(index, task, "running")
            context.emit(WorkerProgressEvent("starting", worker=index, task=task, section=section))
            failed = False
            try:
                text = await job(index, branches[index], TurnContext(turns[index], context.config))
            except OpenDataSciError as error:
                text, failed = str(error), True
            metadata = {"worker": index, "failed": failed}
            steps = list_worker_steps(turns[index])
            section = WorkerSection(index, task, "failed" if failed else "done", steps, text)
            event = WorkerDoneEvent(text, metadata, worker=index, task=task, section=section, failed=failed)
            context.emit(event)
            return event

        result = ToolResult("")
        try:
            for index in tasks:
                branches[index] = SandboxTools(await working_copy.create_branch(), can_ask=False)
            async with asyncio.TaskGroup() as group:
                futures = [group.create_task(run_job(index, task)) for index, task in tasks.items()]
            # Branches merge in task order, not completion order, so a replay produces the same variables.
            for event in (future.result() for future in futures):
                index, turn, branch = event.worker, turns[event.worker], branches[event.worker].working_copy
                merged = MergeResult() if event.failed else await working_copy.merge_branch(branch)
                heading = f"Worker {index + 1} {'failed' if event.failed else 'reports'}:"
                result.text += "\n".join([heading, event.content, *merged.notes, "\n"])
                result.outputs += [output for message in turn.messages for output in message.outputs]
                result.workers.append(event.section)
                if not event.failed:
                    if merged.renamed:
                        turn.steps[-1] = structs.replace(turn.steps[-1], renamed=merged.renamed)
                    steps = [structs.replace(step, call_id=call_id, worker=index) for step in turn.steps]
                    context.turn.steps += steps
                    context.turn.warnings += turn.warnings
        finally:
            await asyncio.gather(*(branch.working_copy.close() for branch in branches.values()))
        return result
