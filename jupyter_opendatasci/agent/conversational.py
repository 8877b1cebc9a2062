"""An agent that stores its conversations in a database, for web applications."""

import asyncio
import copy
import dataclasses
import uuid
from collections.abc import Mapping
from typing import Any, Self

import msgspec

from .. import concurrency, models
from ..config import OpenDataSciConfig
from ..errors import ConfigError, TurnError
from ..messages import Question
from ..models.base import BaseChatModel
from ..models.pool import ModelPool
from ..redaction import redact_value
from ..storage.base import BaseCheckpointSaver, InMemorySaver, Thread
from ..storage.conversations import Conversation, UnknownConversationError
from ..storage.sessions import BaseSessionManager
from ..storage.sql import SqlSaver
from .base import BaseAgent, StreamWrapper
from .compaction import cancel_summaries
from .invoke_result import InvokeResult

MAX_METADATA_BYTES = 1_000_000
_embedded_pool = ModelPool()
"""The embedded model takes gigabytes and seconds to load, so all requests of a process share it."""


class Conversational[TContext = None](BaseAgent[TContext]):
    """An agent with stored conversations. To run code, subclass it together with `Agent`."""

    conversation_id: uuid.UUID | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._memory_store = InMemorySaver()
        """Stores the turns of this agent and its copies when `persist` is off."""
        super().__init__(*args, **kwargs)

    def _reset_runtime_state(self) -> None:
        super()._reset_runtime_state()
        self._message_lock = asyncio.Lock()

    def start_conversation(self, metadata: Mapping[str, Any] | None = None) -> Conversation:
        """Record a new conversation, and bind this agent to it."""
        conversation = Conversation(
            agent_class=type(self).__name__,
            provider=self.config.provider,
            model=models.create_model(self.config).name,
            metadata=_validate_metadata(metadata or {}),
        )
        self._database.add_conversation(conversation)
        self._bind_conversation(conversation.id)
        return conversation

    def with_conversation(self, conversation_id: uuid.UUID | str) -> Self:
        """Return a copy of this agent bound to `conversation_id`. An unknown id raises `LookupError`."""
        conversation = self._database.get_conversation(_parse_conversation_id(conversation_id))
        bound = copy.copy(self)
        bound._bind_conversation(conversation.id)
        return bound

    @property
    def conversation(self) -> Conversation | None:
        """The current database record of the bound conversation, with its messages, tokens and cost."""
        if self.conversation_id is None:
            return None
        conversation = self._database.get_conversation(self.conversation_id)
        return conversation.with_turns(self._database.read_turns(str(self.conversation_id)))

    def delete_conversation(self) -> None:
        """Delete the bound conversation with all its messages."""
        if self.conversation_id is None:
            raise ConfigError("This agent has no conversation. Call with_conversation(id) first.")
        cancel_summaries(Thread(self._store, str(self.conversation_id)))
        for turn in self._database.read_turns(str(self.conversation_id)):
            if turn.pause:
                from ..execution.paused_results import delete_results  # Slow to import.

                delete_results(turn.id)
        self._database.delete_conversation(self.conversation_id)

    def handle(
        self, text: str, *, context: TContext | None = None, stream_wrapper: StreamWrapper | None = None
    ) -> InvokeResult:
        """Send the user's message `text`, and block until the turn ends or asks a question.

        An unbound agent starts a new conversation for each call, so users who share it share no messages.
        """
        return concurrency.run_sync(self.ahandle(text, context=context, stream_wrapper=stream_wrapper))

    async def ahandle(
        self, text: str, *, context: TContext | None = None, stream_wrapper: StreamWrapper | None = None
    ) -> InvokeResult:
        """Run `handle` asynchronously."""
        if not (isinstance(text, str) and text.strip()):
            raise ConfigError("A message must be text, and not empty.")
        if self.conversation_id is None:
            bound = copy.copy(self)
            await asyncio.to_thread(bound.start_conversation)
            return await bound.ahandle(text, context=context, stream_wrapper=stream_wrapper)
        async with self._message_lock:
            if self._event_loop and self._event_loop is not asyncio.get_running_loop():
                raise TurnError("This agent is open in another event loop. In `async with`, await ahandle.")
            conversation_id = self.conversation_id
            await asyncio.to_thread(self._database.get_conversation, conversation_id)
            events = self.continue_thread(Thread(self._store, str(conversation_id)), text, context)
            if self._event_loop:
                result = await self._collect_result(events, stream_wrapper)
            else:
                async with self:
                    result = await self._collect_result(events, stream_wrapper)
                    # Summaries outlive the request, since each has its own connection.
                    self._summary_tasks.clear()
        question_text = _format_question(result.question.question, result.text) if result.question else ""
        text = "\n\n".join(filter(None, [result.text, question_text]))
        return dataclasses.replace(result, text=text, conversation_id=conversation_id)

    def _start_thread(self) -> None:
        if self.conversation_id:
            _ConversationSessionManager(self).create_thread()
        else:
            super()._start_thread()

    def get_chat_model(self, config: OpenDataSciConfig | None = None) -> BaseChatModel:
        config = config or self.config
        if config.provider == "local":
            return _embedded_pool.get_model(config)
        return super().get_chat_model(config)

    @property
    def _database(self) -> SqlSaver:
        return SqlSaver(self.config.database_url)

    @property
    def _store(self) -> BaseCheckpointSaver:
        return self._database if self.config.persist else self._memory_store

    def _bind_conversation(self, conversation_id: uuid.UUID) -> None:
        self.conversation_id = conversation_id
        # The thread methods of `Agent` (astream, rewind, clear, compact) must use this conversation too.
        self._set_thread_store(self._store, _ConversationSessionManager(self))


class _ConversationSessionManager(BaseSessionManager):
    """Uses the id of the agent's bound conversation as the thread id."""

    def __init__(self, agent: Conversational[Any]) -> None:
        self._agent = agent

    def get_current_thread(self) -> uuid.UUID:
        return _parse_conversation_id(self._agent.conversation_id)

    def get_or_create_thread(self) -> uuid.UUID:
        return self.get_current_thread()

    def create_thread(self) -> uuid.UUID:
        previous = self._agent._database.get_conversation(self.get_current_thread())
        return self._agent.start_conversation(previous.metadata).id


def _parse_conversation_id(conversation_id: object) -> uuid.UUID:
    try:
        return uuid.UUID(str(conversation_id))
    except ValueError:
        raise UnknownConversationError(conversation_id) from None


def _validate_metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    try:
        encoded = msgspec.json.encode(dict(metadata))
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"A conversation's metadata must be JSON data: {error}.") from None
    if len(encoded) > MAX_METADATA_BYTES:
        raise ConfigError(f"A conversation's metadata has at most {MAX_METADATA_BYTES:,} bytes.")
    return redact_value(msgspec.json.decode(encoded, type=dict[str, Any]))


def _format_question(question: Question, answer: str) -> str:
    """Format `question` with its code, changes and choices, for applications that display only text."""
    changes = [f"- {change.name}: {change.summary or change.action}" for change in question.changes]
    choices = f"({' / '.join(question.choices)})" if question.choices else ""
    code = "" if question.code == answer else question.code
    return "\n".join(filter(None, [question.text, code, *changes, choices]))
