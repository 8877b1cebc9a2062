"""Plain-text labels for a turn, shared by the cell output, the terminal and the chat."""

from collections.abc import Sequence

from ..formatting import pluralize
from ..messages import Change, ToolCall, Usage
from ..tools.context import DENY
from ..turns import Turn
from .change_rows import MAX_LISTED_CHANGES, build_change_rows, format_action, summarize_rows
from .diff_grids import format_grid

CONTINUE_HINT = "%agent continue resumes it after its last finished step"
_TOOL_TITLES = {
    "run_python": "Python",
    "run_in_kernel": "Python in your kernel",
    "spawn_workers": "Workers",
    "ask_user": "Question",
}


def format_cost(cost: float | None) -> str:
    if cost is None:
        return "cost unknown"
    return f"${cost:.2f}" if cost >= 0.1 or not cost else f"${cost:.4f}"


def format_usage(usage: Usage) -> str:
    return f"{pluralize(usage.input_tokens + usage.output_tokens, 'token')} · {format_cost(usage.cost)}"


def format_footer(turn: Turn, *, replayed: bool) -> str:
    """Return the summary line of `turn`: outcome, step count, duration, cost and model."""
    ran_in_kernel = any(decision.kind == "kernel" and decision.choice != DENY for decision in turn.decisions)
    effect = "but what ran in your kernel stays" if ran_in_kernel or turn.applied else "nothing applied"
    outcome = f"{turn.state}, {effect}" if turn.state in ("stopped", "failed") else ""
    cost = "replayed with no model call" if replayed else format_usage(turn.usage)
    parts = [outcome, pluralize(len(turn.steps), "step"), f"{turn.seconds:.1f} s", cost, turn.model]
    return " · ".join(filter(None, parts))


def get_call_title(call: ToolCall) -> str:
    return _TOOL_TITLES.get(call.name) or call.name.replace("_", " ").capitalize()


def get_call_code(call: ToolCall) -> str:
    code = call.arguments.get("code")
    return code if isinstance(code, str) else ""


def get_card_title(changes: Sequence[Change], applied: bool, turn: Turn | None) -> str:
    if not changes:
        return "Check the data"
    if applied and turn and turn.excluded:
        return "Partly applied"
    if not applied and turn and any(step.location == "kernel" for step in turn.steps):
        return "Not applied"  # A kernel step, or changes applied before it, may have modified variables.
    return "Changes" if applied else "Not applied: your variables and files are as they were"


def format_change_lines(
    changes: Sequence[Change],
    warnings: Sequence[str] = (),
    excluded: Sequence[Change] = (),
    *,
    with_diffs: bool = False,
) -> list[str]:
    rows, lines = build_change_rows(changes, excluded), []
    for row in rows[:MAX_LISTED_CHANGES]:
        lines.append(f"  {row.name} ({format_action(row)}): {row.summary}".removesuffix(": "))
        lines += [f"      {line}" for grid in row.grids if with_diffs for line in format_grid(grid)]
    if remaining := rows[MAX_LISTED_CHANGES:]:
        lines.append(f"  {summarize_rows(remaining)}")
    return lines + [f"  Warning: {warning}" for warning in warnings]


def format_unbacked_note(numbers: Sequence[str]) -> str:
    return f"Not backed by any executed output: {', '.join(numbers)}"


def format_outdated_note(reason: str) -> str:
    return f"The recorded answer is out of date: {reason} Add --fresh to ask again."
