"""The interface of a thread store, and its in-memory implementation."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass

from ..turns import Turn


class BaseCheckpointSaver(ABC):
    """Stores threads by id, one turn at a time, so that writers of different turns never conflict."""

    @abstractmethod
    async def load(self, thread_id: str) -> list[Turn]:
        """Return the turns of `thread_id` ordered by `created`, or an empty list for an unknown thread."""

    @abstractmethod
    async def save(self, thread_id: str, turn: Turn) -> None:
        """Insert `turn`, or replace the turn with the same id. The agent calls this after every message."""

    @abstractmethod
    async def remove(self, thread_id: str, turn_ids: Collection[str]) -> None:
        """Delete the turns of `thread_id` whose ids are in `turn_ids`."""

    async def claim(self, thread_id: str, turn: Turn) -> bool:
        """Claim the paused `turn` in order to resume it. Return False if another caller has claimed it.

        A store that several processes share must override this method with one atomic write.
        """
        if turn.state != "paused":
            return False
        turn.state = "running"
        return True


@dataclass(frozen=True)
class Thread:
    """A handle on the thread `id` in `store`."""

    store: BaseCheckpointSaver
    id: str

    async def load(self) -> list[Turn]:
        return await self.store.load(self.id)

    async def save(self, turn: Turn) -> None:
        await self.store.save(self.id, turn)


class InMemorySaver(BaseCheckpointSaver):
    def __init__(self) -> None:
        self._threads: dict[str, dict[str, Turn]] = {}

    async def load(self, thread_id: str) -> list[Turn]:
        return sorted(self._threads.get(thread_id, {}).values(), key=lambda turn: turn.created)

    async def save(self, thread_id: str, turn: Turn) -> None:
        self._threads.setdefault(thread_id, {})[turn.id] = turn

    async def remove(self, thread_id: str, turn_ids: Collection[str]) -> None:
        for turn_id in turn_ids:
            self._threads.get(thread_id, {}).pop(turn_id, None)
