"""The value types shared by the agent loop, the models, the sandbox and the stores."""

from typing import Any, Literal

from msgspec import Struct, field

from .diffs import TableDiff, TextDiff

HINT_PREFIX = "Hint: "
"""The prefix of the last line of a failed tool result, if the cause of the failure is known."""
NO_OUTPUT_MESSAGE = "The code ran and showed nothing. Use print() to see a value."
MAX_PROMPT_CHARACTERS = 1_000_000
Privacy = Literal["full", "schema"]


class Record(Struct, omit_defaults=True):
    """The base of stored structs. Renaming a field requires `field(name=...)` or a migration."""


class Image(Record):
    media_type: Literal["image/png", "image/jpeg"]
    data: str
    """The base64-encoded image."""
    data_fingerprint: str = field(default="", name="drawn")
    """The fingerprint of a figure's data, which is independent of fonts and library versions."""


class Output(Record):
    """One printed or displayed output of a step. `text` is always its plain-text representation."""

    kind: Literal["stdout", "stderr", "display", "result", "error"]
    text: str
    html: str = ""
    image: Image | None = None


class ToolCall(Record):
    id: str
    name: str
    arguments: dict[str, Any]
    mask_count: int = 0
    """For a call that waits on a question, how often the model itself wrote the mask in `arguments`."""


class Usage(Record):
    input_tokens: int = 0
    """The token count of the request, including cached tokens."""
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float | None = 0.0
    """The cost in US dollars, or None if the price is unknown."""

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
        )


class WorkerStep(Record):
    code: str
    outputs: list[Output] = field(default_factory=list)
    failed: bool = False


class WorkerSection(Record):
    """What the user sees of one worker."""

    index: int
    task: str
    state: Literal["running", "done", "failed"]
    steps: list[WorkerStep] = field(default_factory=list)
    report: str = ""
    """The worker's report or, if it failed, the reason."""


class Message(Record, dict=True, weakref=True):
    """One message of a conversation. It must not be modified after it has been sent."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    thinking_content: str = ""
    usage: Usage | None = None
    tool_call_id: str = ""
    is_error: bool = False
    images: list[Image] = field(default_factory=list)
    """The images sent to the model with `content`."""
    outputs: list[Output] = field(default_factory=list)
    """The outputs of a tool result, which are displayed to the user and never sent to the model."""
    native: dict[str, Any] = field(default_factory=dict)
    """Provider-specific blocks, such as signed thinking. They can be dropped safely."""
    workers: list[WorkerSection] = field(default_factory=list)
    """For the result of `spawn_workers`, each worker's section. Like `outputs`, it is only displayed."""

    @property
    def input_tokens(self) -> int:
        return self.usage.input_tokens if self.usage else 0

    @property
    def output_tokens(self) -> int:
        return self.usage.output_tokens if self.usage else 0

    @property
    def cost(self) -> float | None:
        return self.usage.cost if self.usage else 0.0


class Change(Record):
    """An applied or proposed change to one variable or file."""

    target: Literal["variable", "file"]
    name: str
    action: Literal["created", "replaced", "deleted", "kept"]
    """`kept` marks an object that is retained in the sandbox until the user pulls it."""
    summary: str = ""
    """A one-line diff, such as "10,000 → 9,412 rows; date: str → datetime"."""
    before: str = ""
    """The fingerprint of the user's value, or "" if it did not exist."""
    after: str = ""
    needs_approval: bool = False
    runs_code: bool = False
    """Whether loading the value, or having the file in the workspace, can execute code."""
    diff: TableDiff | TextDiff | None = None
    """The row-level diff of a table, or the line diff of a text file."""
    new_directory: str = ""
    """For a created file, the outermost of its parent directories that was created with it."""


class Question(Record):
    """A request for user input: a question from the model, or an approval."""

    kind: Literal["ask", "apply", "load", "kernel", "read", "unconfined", "plan", "tool", "edit", "confirm"]
    key: str
    """Identifies what the answer applies to. Each `kind` and `key` is asked at most once in a turn."""
    text: str
    choices: list[str]
    """For an approval, the last choice rejects. Only `ask` and `plan` also accept free text."""
    code: str = ""
    """The exact code to run, the unified diff of an edit, or the Markdown of a plan."""
    changes: list[Change] = field(default_factory=list)
    requirements: list[list[int]] = field(default_factory=list)
    """For each change, the indices of those that it needs. Empty if no selection is possible."""

    @property
    def accepts_text(self) -> bool:
        return self.kind in ("ask", "plan")
