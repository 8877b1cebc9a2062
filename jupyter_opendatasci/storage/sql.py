"""Stores threads and conversations in SQLite or PostgreSQL, one row per turn to avoid write conflicts."""

import asyncio
import json
import uuid
from collections.abc import Collection
from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sql

from ..config import OpenDataSciConfig
from ..errors import ThreadError
from ..messages import Message
from ..redaction import redact_value
from ..turns import Turn
from .base import BaseCheckpointSaver
from .conversations import Conversation, UnknownConversationError
from .migrations import VERSION, migrate_turn
from .sql_database import CONVERSATIONS, TURNS, get_database

_NO_RESULT = "No result was recorded: the call was cut off or is still running, and it may have acted."


class SqlSaver(BaseCheckpointSaver):
    """A SQL thread store that threads and processes can share. It does not need to be closed."""

    def __init__(self, url: str | None = None) -> None:
        """Use the database at `url`, else at `database_url`, else SQLite in the user's data directory."""
        self._database = get_database(url or OpenDataSciConfig().database_url)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SqlSaver) and other._database is self._database

    def __hash__(self) -> int:
        return hash(self._database)

    async def load(self, thread_id: str) -> list[Turn]:
        turns = await asyncio.to_thread(self.read_turns, thread_id)
        for turn in turns:
            # The process that runs the turn may have died. The next turn must see its progress anyway.
            if turn.state == "running":
                turn.messages += [Message("tool", _NO_RESULT, tool_call_id=c.id) for c in turn.open_calls]
                turn.stop()
        return turns

    async def save(self, thread_id: str, turn: Turn) -> None:
        # Unlike msgspec, `json` accepts lone surrogates, such as those from an undecodable file name.
        record = json.dumps(msgspec.to_builtins(redact_value(turn), str_keys=True, enc_hook=str))
        row = {"updated": turn.updated, "state": turn.state, "version": VERSION, "record": record}
        insert = self._database.build_insert(TURNS).values(thread_id=thread_id, id=turn.id, **row)
        upsert = insert.on_conflict_do_update(index_elements=["thread_id", "id"], set_=row)
        await self._execute_shielded(upsert)

    async def remove(self, thread_id: str, turn_ids: Collection[str]) -> None:
        if turn_ids:
            delete = TURNS.delete().where(TURNS.c.thread_id == thread_id, TURNS.c.id.in_(turn_ids))
            await self._execute_shielded(delete)

    async def claim(self, thread_id: str, turn: Turn) -> bool:
        update = TURNS.update().values(state="running").filter_by(thread_id=thread_id, id=turn.id)
        return await self._execute_shielded(update.filter_by(state="paused", updated=turn.updated)) == 1

    def read_turns(self, thread_id: str) -> list[Turn]:
        """Return the turns of `thread_id` exactly as stored, including running ones."""
        query = sql.select(TURNS.c.id, TURNS.c.state, TURNS.c.version, TURNS.c.record)
        with self._database.begin_transaction() as connection:
            rows = connection.execute(query.where(TURNS.c.thread_id == thread_id)).all()
        return sorted((_parse_turn(*row) for row in rows), key=lambda turn: (turn.created, turn.id))

    def add_conversation(self, conversation: Conversation) -> None:
        row = {column.name: getattr(conversation, column.name) for column in CONVERSATIONS.columns}
        self._execute_statement(CONVERSATIONS.insert().values(redact_value(msgspec.to_builtins(row))))

    def get_conversation(self, conversation_id: uuid.UUID) -> Conversation:
        """Return the conversation record for `conversation_id`, without its turns."""
        with self._database.begin_transaction() as connection:
            row = connection.execute(CONVERSATIONS.select().filter_by(id=str(conversation_id))).first()
        if row is None:
            raise UnknownConversationError(conversation_id)
        fields: dict[str, Any] = {"id": conversation_id, "created_at": datetime.fromisoformat(row.created_at)}
        return Conversation(**row._asdict() | fields)

    def delete_conversation(self, conversation_id: uuid.UUID) -> None:
        with self._database.begin_transaction() as connection:
            connection.execute(TURNS.delete().filter_by(thread_id=str(conversation_id)))
            connection.execute(CONVERSATIONS.delete().filter_by(id=str(conversation_id)))

    def _execute_statement(self, statement: sql.Executable) -> int:
        with self._database.begin_transaction() as connection:
            return connection.execute(statement).rowcount

    async def _execute_shielded(self, statement: sql.Executable) -> int:
        future = asyncio.get_running_loop().run_in_executor(None, self._execute_statement, statement)
        try:
            return await asyncio.shield(future)
        finally:
            # After cancellation, an unfinished write could overwrite the later one that records the stop.
            if not future.done():
                await asyncio.wait([future])


def _parse_turn(turn_id: str, state: str, version: int, record: str) -> Turn:
    if version > VERSION:
        raise ThreadError(
            f"This thread was written by a newer release (format {version}). Upgrade jupyter-opendatasci."
        )
    try:
        fields = migrate_turn(msgspec.convert(json.loads(record), dict[str, Any]), version)
        # `claim` updates only the `state` column, so the column overrides the record.
        overrides = {"state": state} if state == "paused" else {"state": state, "pause": None}
        return msgspec.convert(fields | overrides, Turn)
    except (ValueError, RecursionError) as error:
        raise ThreadError(
            f"The stored turn {turn_id} is damaged ({error}). Restore or delete its row in {TURNS.name}."
        ) from None
