"""The turn record. A thread is a list of turns, which is the only conversation state."""

import uuid
from datetime import UTC, datetime
from typing import Any, Literal

from msgspec import field

from .messages import Change, Message, Privacy, Question, Record, ToolCall, Usage
from .turn_setup import TurnSetup

SEMANTICS_VERSION = 1
"""Increment this when steps or fingerprints change meaning, so that old records replay as recorded."""


def get_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def generate_id() -> str:
    return uuid.uuid4().hex[:16]


class Decision(Record):
    """The user's answer to a question, given interactively or by a flag."""

    kind: str
    key: str
    choice: str
    question: str = ""


class CodeStep(Record):
    """Code that a turn executed, with the metadata that replay and export need."""

    call_id: str
    code: str
    location: Literal["sandbox", "kernel"] = field(default="sandbox", name="place")
    worker: int | None = None
    """The index, within its tool call, of the worker whose sandbox ran the step."""
    renamed: dict[str, str] = field(default_factory=dict)
    """For a worker's last step, the new names of the variables that were renamed to avoid a conflict."""
    failed: bool = False
    failed_at: int = 0
    """The line number of the failure. The effects of the preceding lines persist."""
    lost: bool = False
    """Whether the step crashed or timed out, in which case it has no effects and is never replayed."""
    output: str = ""
    """The fingerprint of the step's output, excluding memory addresses and timings."""
    mask_count: int = 0
    """The number of masks in the code when it ran. Any additional mask replaced a secret."""
    code_signature: str = ""
    """For code with a secret, the signature of the original, by which a replay can restore it."""
    committed: bool | None = None
    """For a kernel step, whether the turn's pending changes were applied first. None in 0.1.0's records."""
    revised: list[str] = field(default_factory=list)
    """For a kernel step, the variables that it bound, edited or deleted."""


class ChatHistoryCompaction(Record):
    """A summary that replaces the turns in `turn_ids` in requests to the model."""

    text: str
    turn_ids: list[str]


class Turn(Record, kw_only=True):
    id: str
    created: str
    """The timestamp that orders the thread. A replacement turn inherits it from the turn it replaces."""
    updated: str
    """The timestamp of the last change. When copies of a turn merge, the latest wins."""
    origin: Literal["cell", "chat", "worker", "library"]
    prompt: str
    state: Literal["running", "paused", "done", "failed", "stopped", "undone"]
    key: str = ""
    """Identifies the turn's cell: the cell id, or `#N` for the Nth cell with this prompt."""
    model: str = ""
    setup: TurnSetup | None = None
    privacy: Privacy = "full"
    mode: Literal["work", "plan", "review"] = "work"
    messages: list[Message] = field(default_factory=list)
    """The first message is the prompt as sent to the model, including the workspace context."""
    steps: list[CodeStep] = field(default_factory=list)
    pause: Question | None = None
    decisions: list[Decision] = field(default_factory=list)
    reads: dict[str, str] = field(default_factory=dict)
    """Fingerprints of the variables, and of files as `file:PATH`, that the turn's code read."""
    changes: list[Change] = field(default_factory=list)
    applied: bool = False
    inherited_changes: list[Change] = field(default_factory=list)
    """The files that the turn which this one replaced had created. They were hidden from this turn's code."""
    semantics_version: int = 0
    """The `SEMANTICS_VERSION` with which the turn started. It is 0 in the records of release 0.1.0."""
    fingerprint_aliases: dict[str, str] = field(default_factory=dict)
    """In a record of release 0.1.0, the current fingerprint of a database by its recorded fingerprint."""
    excluded: list[Change] = field(default_factory=list)
    """The changes that the user did not select when applying `changes`."""
    declined: list[str] = field(default_factory=list)
    """Names whose last changes were declined, after `changes` had been applied for a kernel step."""
    requested: list[str] = field(default_factory=list)
    """The objects that the model named as what the user asked for. They are part of the turn's question."""
    delivered: list[str] = field(default_factory=list)
    """The names in `requested` that the user accepted or already had. A replay loads them unasked."""
    pulled: dict[str, str] = field(default_factory=dict)
    """The pulled names, which a replay loads too, with the fingerprint that each replaced."""
    warnings: list[str] = field(default_factory=list)
    """Warnings about silent data loss in the turn's code."""
    checks: list[str] = field(default_factory=list)
    """The answer checks that have requested a revision. Each does so at most once."""
    unbacked: list[str] = field(default_factory=list)
    """The numbers in the answer, in their original notation, that match no executed output."""
    plan: str = ""
    """The plan that the user approved in this turn."""
    compaction: ChatHistoryCompaction | None = None
    previous_fingerprint: str = field(default="", name="follows")
    """The fingerprint of the preceding turn's prompt and answer."""
    outdated: str = ""
    """The reason why the answer is stale, if a replay detected that."""
    error: str = ""
    usage: Usage = field(default_factory=Usage)
    charged_cost: float = 0.0
    """US dollars that count toward `max_cost`: every call of known cost, workers and summaries included."""
    seconds: float = 0.0
    metadata: dict[str, Any] = field(default_factory=dict)
    requested_model: str = ""
    """The model that `--model` named, with which the turn also continues."""
    continued_at: int | None = None
    """The message count when the turn was last continued. `max_steps` counts the replies from there."""
    continued_cost: float = 0.0
    """The `charged_cost` when the turn was last continued. `max_cost` limits the cost above it."""
    step_timeout: float = 0.0
    """The seconds that a step was allowed beyond the `timeout` setting, which a replay allows too."""
    hidden: bool = False
    """Whether the turn was cleared or rewound. It is excluded from requests, but its cell still replays."""
    is_unsigned: bool = field(default=False, name="foreign")
    """Whether the turn was ever loaded without this user's signature. If so, no flag approves its code."""

    @classmethod
    def new(cls, prompt: str, origin: Literal["cell", "chat", "worker", "library"], **fields: Any) -> Turn:
        now = get_timestamp()
        defaults: dict[str, Any] = {"id": generate_id(), "created": now, "updated": now, "state": "running"}
        return cls(prompt=prompt, origin=origin, semantics_version=SEMANTICS_VERSION, **defaults | fields)

    @property
    def answer(self) -> str:
        """The text of the last reply, or "" if it has tool calls."""
        last = self.messages[-1] if self.messages else None
        return last.content if last and last.role == "assistant" and not last.tool_calls else ""

    @property
    def is_legacy(self) -> bool:
        """Whether the turn is from 0.1.0, which kept the files of failed steps and hashed database bytes."""
        return self.semantics_version == 0

    @property
    def is_plan_only(self) -> bool:
        """Whether the user requested plan mode, as opposed to the model entering it."""
        return self.mode == "plan" and "plan" not in self.checks

    @property
    def can_continue(self) -> bool:
        """Whether the turn was interrupted, as opposed to finished, declined or recorded by another user."""
        is_declined = bool(self.declined or (self.changes and not self.applied))
        is_own = self.setup is not None and not (self.is_unsigned or self.hidden or self.compaction)
        return self.state in ("stopped", "failed") and is_own and not is_declined

    @property
    def is_reopened(self) -> bool:
        """Whether the turn is being continued and has no new message yet."""
        return self.continued_at == len(self.messages)

    @property
    def calls(self) -> list[ToolCall]:
        return [call for message in self.messages for call in message.tool_calls]

    @property
    def open_calls(self) -> list[ToolCall]:
        """The tool calls that have no result yet."""
        answered = {message.tool_call_id for message in self.messages}
        return [call for call in self.calls if call.id not in answered]

    def get_pending_steps(self) -> list[CodeStep]:
        """Return the steps since pending changes were last applied for a kernel step, excluding lost ones."""
        start = max((index + 1 for index, step in enumerate(self.steps) if step.committed), default=0)
        return [step for step in self.steps[start:] if not step.lost]

    def charge_usage(self, usage: Usage) -> None:
        self.usage += usage
        self.charged_cost += usage.cost or 0.0

    def has_reached_cost(self, max_cost: float) -> bool:
        # A turn that release 0.1.0 stored has only `usage`.
        return max(self.charged_cost, self.usage.cost or 0.0) - self.continued_cost >= max_cost

    def stop(self) -> None:
        """Mark the turn as stopped and give its open calls error results, so that the thread stays valid."""
        text = "Stopped before it ended."
        self.messages += [Message("tool", text, tool_call_id=c.id, is_error=True) for c in self.open_calls]
        self.pause = None
        if self.state != "failed":
            self.state = "stopped"
