"""Tracks the current thread of each session. Clearing a conversation creates a new thread."""

import os
import uuid
from abc import ABC, abstractmethod

import msgspec

from ..errors import ThreadError
from ..filesystem import STATE_DIRECTORY, StateDirectory
from ..turns import get_timestamp

_FILE_NAME = "session.json"
_MAX_BYTES = 100_000_000


class BaseSessionManager(ABC):
    """Manages the threads of one session."""

    @abstractmethod
    def get_or_create_thread(self) -> uuid.UUID:
        """Return the id of the current thread, creating one if the session has none."""

    @abstractmethod
    def create_thread(self) -> uuid.UUID:
        """Create a thread, make it the current thread and return its id."""

    @abstractmethod
    def get_current_thread(self) -> uuid.UUID:
        """Return the id of the current thread. Raises `LookupError` if the session has none."""


class InMemorySessionManager(BaseSessionManager):
    """The session manager for a read-only workspace."""

    def __init__(self) -> None:
        self._current = uuid.uuid4()

    def get_or_create_thread(self) -> uuid.UUID:
        return self._current

    def create_thread(self) -> uuid.UUID:
        self._current = uuid.uuid4()
        return self._current

    def get_current_thread(self) -> uuid.UUID:
        return self._current


class _Thread(msgspec.Struct):
    thread_id: uuid.UUID
    created_at: str


class _Session(msgspec.Struct):
    created_at: str
    last_updated_at: str
    threads: list[_Thread]


class LocalSessionManager(BaseSessionManager):
    """Stores a workspace's sessions in `.opendatasci/session.json`. Safe for concurrent processes."""

    def __init__(self, workspace_path: str | os.PathLike[str], session_id: str) -> None:
        self._directory = StateDirectory(workspace_path)
        self.session_id = session_id

    def get_or_create_thread(self) -> uuid.UUID:
        if current := self._find_current_thread():
            return current
        with self._directory.acquire_lock():
            return self._find_current_thread() or self._add_thread()

    def create_thread(self) -> uuid.UUID:
        with self._directory.acquire_lock():
            return self._add_thread()

    def get_current_thread(self) -> uuid.UUID:
        if current := self._find_current_thread():
            return current
        raise LookupError(f"The session {self.session_id!r} has no thread yet. Call create_thread first.")

    def _find_current_thread(self) -> uuid.UUID | None:
        _, session = self._read_sessions()
        return session.threads[-1].thread_id if session and session.threads else None

    def _add_thread(self) -> uuid.UUID:
        sessions, session = self._read_sessions()
        thread = _Thread(uuid.uuid4(), get_timestamp())
        session = session or _Session(thread.created_at, thread.created_at, [])
        session.threads.append(thread)
        session.last_updated_at = thread.created_at
        content = msgspec.json.encode(sessions | {self.session_id: session})
        self._directory.write_file(_FILE_NAME, msgspec.json.format(content))
        return thread.thread_id

    def _read_sessions(self) -> tuple[dict[str, msgspec.Raw], _Session | None]:
        """Return all sessions as raw JSON, and the parsed session for `session_id` if there is one."""
        try:
            content = self._directory.read_file(_FILE_NAME, _MAX_BYTES) or b"{}"
            sessions = msgspec.json.decode(content, type=dict[str, msgspec.Raw])
            raw = sessions.get(self.session_id)
            return sessions, None if raw is None else msgspec.json.decode(raw, type=_Session)
        except (ValueError, RecursionError) as error:
            path = self._directory.root / STATE_DIRECTORY / _FILE_NAME
            raise ThreadError(f"{path} is damaged ({error}). Repair or delete it.") from None
