"""Versioning of a turn's JSON format, which notebooks and databases share."""

from collections.abc import Callable
from typing import Any

Stored = dict[str, Any]
MIGRATIONS: tuple[Callable[[Stored], Stored], ...] = ()
"""The function at index 0 migrates a turn from version 1 to 2, the next from 2 to 3."""
VERSION = len(MIGRATIONS) + 1


def migrate_turn(turn: Stored, version: int) -> Stored:
    """Migrate `turn` from `version`, which is between 1 and `VERSION`, to the current format."""
    for migrate in MIGRATIONS[version - 1 :]:
        turn = migrate(turn)
    return turn
