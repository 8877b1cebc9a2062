"""Runs smolagents' `CodeAgent` with its default prompt and the same model, table and step limit."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import smolagents

from jupyter_opendatasci import concurrency, models
from jupyter_opendatasci.config import OpenDataSciConfig
from jupyter_opendatasci.errors import ModelError
from jupyter_opendatasci.events import MessageEvent
from jupyter_opendatasci.messages import Message, Usage
from jupyter_opendatasci.models.local.model import LocalModel

from .dataset import Question
from .results import Attempt, exit_on_infrastructure_error

IMPORTS = [f"{name}.*" for name in ("pandas", "numpy", "scipy", "sklearn", "statsmodels", "matplotlib")]


class ModelAdapter(smolagents.Model):
    def __init__(self) -> None:
        self.model = models.create_model(OpenDataSciConfig())
        self.call_count, self.usage = 0, Usage()
        super().__init__(model_id=self.model.name)

    def generate(self, messages: list[Any], stop_sequences: list[str] | None = None, **_: Any) -> Any:
        flattened = smolagents.models.get_clean_message_list(
            messages, smolagents.models.tool_role_conversions, flatten_messages_as_text=True
        )
        system, *rest = (Message(smolagents.MessageRole(m["role"]).value, m["content"]) for m in flattened)
        self.call_count += 1
        if isinstance(self.model, LocalModel):
            self.model.stop_sequences = stop_sequences or []
        try:
            text = concurrency.run_sync(
                self._generate_text(models.Request(system.content, [], rest), stop_sequences or [])
            )
        except ModelError as error:
            exit_on_infrastructure_error(str(error))
            raise
        return smolagents.ChatMessage(role=smolagents.MessageRole.ASSISTANT, content=text)

    async def _generate_text(self, request: models.Request, stop_sequences: list[str]) -> str:
        """Stream the whole reply to obtain its usage, then truncate it at the first of `stop_sequences`."""
        text = ""
        async for event in self.model.stream(request):
            if isinstance(event, MessageEvent):
                text, self.usage = event.message.content, self.usage + (event.message.usage or Usage())
        return text[: min((text.index(stop) for stop in stop_sequences if stop in text), default=None)]


@contextlib.contextmanager
def open_runner(max_steps: int, transcript_directory: Path) -> Iterator[Callable[[Question], Attempt]]:
    model = ModelAdapter()

    def ask_question(question: Question) -> Attempt:
        model.call_count, model.usage = 0, Usage()
        agent = smolagents.CodeAgent(
            [], model, additional_authorized_imports=IMPORTS, max_steps=max_steps, verbosity_level=-1
        )
        answer = error = ""
        try:
            answer = str(agent.run(question.text, additional_args={"df": pd.read_csv(question.table)}))
        except smolagents.AgentError as failure:
            error = str(failure)
        steps = json.dumps(agent.memory.get_succinct_steps(), indent=1, default=str)
        (transcript_directory / f"{question.id}.json").write_text(steps, encoding="utf-8")
        tokens = model.usage.input_tokens + model.usage.output_tokens
        return Attempt(answer, model.call_count, tokens, model.usage.cost, error)

    try:
        yield ask_question
    finally:
        concurrency.run_sync(model.model.aclose())
