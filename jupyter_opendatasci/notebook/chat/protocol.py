"""The messages between the chat view and its controller, mirrored in `labextension/src/chat/protocol.ts`."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, field

from ...config import Provider
from ...errors import ConfigError
from ...messages import MAX_PROMPT_CHARACTERS
from ..change_rows import ChangeRow

Name = Annotated[str, Meta(min_length=1, max_length=1_000)]
Setting = Annotated[str, Meta(max_length=10_000)]
Text = Annotated[str, Meta(max_length=MAX_PROMPT_CHARACTERS)]


class Tagged(Struct, tag_field="type"):
    """The base of the structs whose JSON has a `type` field."""


# Messages from the view.


class HelloRequest(Tagged, tag="hello"):
    """Request the full state for a new view."""


class PromptRequest(Tagged, tag="prompt"):
    """Submit `text`, which is a prompt or a `/command`."""

    text: Text


class AnswerRequest(Tagged, tag="answer"):
    question_id: Name
    text: Text


class StopRequest(Tagged, tag="stop"):
    """Cancel the running and queued turns."""


class SwitchThreadRequest(Tagged, tag="switch_thread"):
    thread: Name


class LoadEarlierRequest(Tagged, tag="load_earlier"):
    """Request the page of turns before the oldest turn in the view."""


class TurnActionRequest(Tagged, tag="turn_action"):
    """Run the `action` of a turn's button. `name` is the variable to pull."""

    action: Literal["undo", "export", "cell", "retry", "continue", "pull", "review"]
    turn_id: Name
    name: Setting = ""


class PlotRequest(Tagged, tag="get_plot"):
    """Request the image data of the plot with `key`."""

    turn_id: Name
    key: Name


class CompletionRequest(Tagged, tag="get_completions"):
    """Request the variable and file names that complete an `@` mention."""


class SetupRequest(Tagged, tag="setup"):
    provider: Provider
    model: Setting = ""
    base_url: Setting = ""
    api_key: Setting = ""


ClientMessage = (
    HelloRequest
    | PromptRequest
    | AnswerRequest
    | StopRequest
    | SwitchThreadRequest
    | LoadEarlierRequest
    | TurnActionRequest
    | PlotRequest
    | CompletionRequest
    | SetupRequest
)


def parse_client_message(message: object) -> ClientMessage:
    try:
        request: ClientMessage = msgspec.convert(message, ClientMessage)
        # Encoding rejects lone surrogates, which can be neither sent to a model nor stored.
        msgspec.json.encode(request)
    except ValueError as error:
        raise ConfigError(f"Invalid chat message: {str(error)[:200]}.") from None
    return request


# The parts of a rendered turn.


class PromptPart(Tagged, tag="prompt"):
    text: str
    origin: str
    is_unsigned: bool


class TextPart(Tagged, tag="text"):
    text: str
    unverified_numbers: list[str] = field(default_factory=list)


class CollapsiblePart(Tagged, tag="collapsible"):
    """Collapsed Markdown: reasoning, a draft, a history summary or an outdated answer."""

    title: str
    text: str
    is_warning: bool = False


class NoticePart(Tagged, tag="notice"):
    text: str


class Plot(Struct):
    key: str
    width: int
    height: int


class OutputPart(Struct):
    kind: str
    text: str
    html: str = ""
    plot: Plot | None = None


class WorkerStep(Struct):
    code: str
    outputs: list[OutputPart]


class Worker(Struct):
    number: int
    task: str
    text: str
    """The report or, if the worker failed, the reason."""
    state: Literal["running", "done", "failed"]
    steps: list[WorkerStep]


class StepPart(Tagged, tag="step"):
    title: str
    state: Literal["writing", "running", "done", "failed"]
    code: str = ""
    language: str = ""
    outputs: list[OutputPart] = field(default_factory=list)
    workers: list[Worker] = field(default_factory=list)


class QuestionPart(Tagged, tag="question"):
    id: str
    kind: str
    text: str
    choices: list[str]
    code: str
    accepts_text: bool
    changes: list[ChangeRow]
    warnings: list[str]


class DecisionPart(Tagged, tag="decision"):
    question: str
    choice: str


class ChangesPart(Tagged, tag="changes"):
    changes: list[ChangeRow]
    warnings: list[str]
    outcome: Literal["applied", "partial", "withheld", "undone", "overwritten", "none"]
    can_undo: bool
    can_review: bool = False


class ErrorPart(Tagged, tag="error"):
    text: str
    can_retry: bool


class FooterPart(Tagged, tag="footer"):
    """The statistics line and the action buttons of a turn."""

    items: list[str]
    actions: list[Literal["export", "cell", "retry", "continue"]]


Part = (
    PromptPart
    | TextPart
    | CollapsiblePart
    | NoticePart
    | StepPart
    | QuestionPart
    | DecisionPart
    | ChangesPart
    | ErrorPart
    | FooterPart
)


# Messages from the controller.


class CommandHelp(Struct):
    name: str
    usage: str
    help: str


class Init(Tagged, tag="init"):
    """The response to `HelloRequest`. The next `Update` contains the full state."""

    commands: list[CommandHelp]
    local_model: str
    """A description of the embedded model and its requirements."""


class Status(Struct):
    thread: str
    threads: list[str]
    provider: str
    model: str
    base_url: str
    needs_setup: bool
    cost: str
    storage_error: str
    is_busy: bool
    queued_prompts: list[str]
    questions: list[QuestionPart]
    """The open questions of cells and commands. A chat turn's question is one of its parts."""
    earlier_turn_count: int
    """The number of turns before the oldest turn in the view."""


class Patch(Struct):
    """Keep the first `prefix_length` parts, extend the last by `appended_text`, then append `parts`."""

    id: str
    state: str
    prefix_length: int
    appended_text: str
    parts: list[Part]
    status_text: str
    elapsed_seconds: float
    """The time since the running step started."""


class Update(Tagged, tag="update"):
    """The changes since the previous update. A field that is None is unchanged."""

    status: Status | None
    turn_ids: list[str] | None
    patches: list[Patch]


class CommandResult(Tagged, tag="command_result"):
    """The output of a command. It is not stored in the thread, and replaces any result with the same `id`."""

    id: str
    title: str
    text: str
    state: Literal["running", "done", "failed"]


class PlotData(Tagged, tag="plot"):
    key: str
    media_type: str
    data: str


class Completions(Tagged, tag="completions"):
    names: list[str]


class SetupResult(Tagged, tag="setup_result"):
    """The response to `SetupRequest`. `error` is empty on success."""

    error: str


ServerMessage = Init | Update | CommandResult | PlotData | Completions | SetupResult
