"""Stores the notes, plans and dataset profiles of a workspace across conversations."""

import hashlib
import os
from abc import ABC, abstractmethod

from ..errors import WorkspaceError
from ..file_cache import FileCache
from ..filesystem import STATE_DIRECTORY, StateDirectory
from ..messages import Privacy
from ..redaction import redact

MAX_NOTE_CHARACTERS = 1_000
MAX_NOTES_CHARACTERS = 8_000
_PROFILE_CACHE = FileCache("profiles", max_bytes=20_000_000)
_MAX_FILE_BYTES = 1_000_000
_NOTES_FILES: dict[Privacy, str] = {"full": "notes.md", "schema": "notes.schema.md"}


class BaseContextStore(ABC):
    """Text written under `privacy="full"` may quote values, so it is never returned for `"schema"`."""

    @abstractmethod
    def notes(self, privacy: Privacy = "full") -> str:
        """Return the notes that a turn with `privacy` may read."""

    @abstractmethod
    def add_note(self, text: str, privacy: Privacy = "full") -> None:
        """Store `text` as a note from a turn with `privacy`."""

    @abstractmethod
    def plan(self, session_id: str, privacy: Privacy = "full") -> str:
        """Return the approved plan of `session_id`, or ""."""

    @abstractmethod
    def save_plan(self, session_id: str, text: str, privacy: Privacy = "full") -> None:
        """Replace the plan of `session_id` with `text`."""

    @abstractmethod
    def delete_plan(self, session_id: str) -> None:
        """Delete the plan of `session_id`, if it exists."""

    @abstractmethod
    def profile(self, path: str) -> bytes | None:
        """Return the last profile saved for `path`. The caller checks that the file is unchanged."""

    @abstractmethod
    def save_profile(self, path: str, profile: bytes) -> None:
        """Store `profile` for `path` privately: it contains data values and code that the model will run."""


class LocalContextStore(BaseContextStore):
    """Stores notes and plans as Markdown in the workspace's `.opendatasci` directory.

    Profiles are stored in the user's private cache, so a shared workspace cannot supply a forged one.
    """

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self._directory = StateDirectory(root)

    def notes(self, privacy: Privacy = "full") -> str:
        names = _NOTES_FILES.values() if privacy == "full" else [_NOTES_FILES["schema"]]
        text = "\n".join(filter(None, map(self._read_text, names)))
        if len(text) > MAX_NOTES_CHARACTERS:
            return f"[earlier notes cut]\n{text[-MAX_NOTES_CHARACTERS:]}"
        return text

    def add_note(self, text: str, privacy: Privacy = "full") -> None:
        line, name = f"- {' '.join(redact(text).split())}", _NOTES_FILES[privacy]
        with self._directory.acquire_lock():
            notes = self.notes(privacy)
            if line in notes.splitlines():
                return
            if len(notes) + len(line) >= MAX_NOTES_CHARACTERS:
                raise WorkspaceError(f"The notes are full. Shorten {STATE_DIRECTORY}/{name} to add more.")
            content = (self._directory.read_file(name, _MAX_FILE_BYTES) or b"").rstrip()
            self._directory.write_file(name, (content and content + b"\n") + f"{line}\n".encode())

    def plan(self, session_id: str, privacy: Privacy = "full") -> str:
        text = self._read_text(_get_plan_path(session_id, privacy))
        return text or self._read_text(_get_plan_path(session_id, "schema"))

    def save_plan(self, session_id: str, text: str, privacy: Privacy = "full") -> None:
        self._directory.write_file(_get_plan_path(session_id, privacy), redact(text).encode())
        self._directory.delete_file(_get_plan_path(session_id, "schema" if privacy == "full" else "full"))

    def delete_plan(self, session_id: str) -> None:
        for privacy in _NOTES_FILES:
            self._directory.delete_file(_get_plan_path(session_id, privacy))

    def profile(self, path: str) -> bytes | None:
        return _PROFILE_CACHE.read(os.path.realpath(self._directory.root / path))

    def save_profile(self, path: str, profile: bytes) -> None:
        _PROFILE_CACHE.write(os.path.realpath(self._directory.root / path), profile)

    def _read_text(self, name: str) -> str:
        content = self._directory.read_file(name, _MAX_FILE_BYTES) or b""
        return redact(content.decode("utf-8-sig", errors="replace").strip())


def _get_plan_path(session_id: str, privacy: Privacy) -> str:
    digest = hashlib.blake2b(ascii(session_id).encode(), digest_size=16).hexdigest()
    return f"plans/{digest}{'' if privacy == 'full' else '.schema'}.md"
