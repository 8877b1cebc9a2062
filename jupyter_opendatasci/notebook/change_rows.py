"""The rows of a change card, as the chat view and a cell's question widget receive them."""

from collections import Counter
from collections.abc import Collection, Sequence

from msgspec import Struct, field

from ..messages import Change, Question
from .diff_grids import Grid, build_grids

MAX_LISTED_CHANGES = 20
"""Further changes are counted, and listed without diffs in a collapsed section."""
MAX_EXPANDED_DIFFS = 3
_ACTION_LABELS = {"created": "new", "replaced": "changed", "kept": "kept in the sandbox"}


class ChangeRow(Struct):
    target: str
    name: str
    action: str
    summary: str
    runs_code: bool
    can_pull: bool = False
    is_excluded: bool = False
    """Whether the user applied other changes of the turn, but not this one."""
    requires: list[int] | None = None
    """The indices of the rows that must be selected with this one, or None if it has no checkbox."""
    grids: list[Grid] = field(default_factory=list)


def build_change_rows(
    changes: Sequence[Change],
    excluded: Sequence[Change] = (),
    pullable: Collection[str] = (),
    pulled: Collection[str] = (),
) -> list[ChangeRow]:
    return [
        ChangeRow(
            change.target,
            change.name,
            "pulled" if change.action == "kept" and change.name in pulled else change.action,
            change.summary,
            change.runs_code,
            can_pull=change.action == "kept" and change.name in pullable,
            is_excluded=index >= len(changes),
            grids=build_grids(change.diff) if index < MAX_LISTED_CHANGES else [],
        )
        for index, change in enumerate([*changes, *excluded])
    ]


def build_question_rows(question: Question) -> list[ChangeRow]:
    rows = build_change_rows(question.changes)
    for row, required in zip(rows, question.requirements, strict=False):
        row.requires = None if row.action == "kept" else required
    return rows


def format_action(row: ChangeRow) -> str:
    label = _ACTION_LABELS.get(row.action, row.action) + " file" * (row.target == "file")
    return label + ", not applied" * row.is_excluded


def summarize_rows(rows: Sequence[ChangeRow]) -> str:
    """Return a text such as "And 480 more: new file × 470; deleted file × 10"."""
    counts = Counter(format_action(row) + ", can run code" * row.runs_code for row in rows)
    return f"And {len(rows):,} more: " + "; ".join(f"{label} × {count:,}" for label, count in counts.items())
