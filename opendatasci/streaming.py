"""The events that a turn can yield."""

from jupyter_opendatasci.events import AgentEvent as AgentEvent
from jupyter_opendatasci.events import AgentStreamEvent as AgentStreamEvent
from jupyter_opendatasci.events import ChangesEvent as ChangesEvent
from jupyter_opendatasci.events import ErrorEvent as ErrorEvent
from jupyter_opendatasci.events import InputRequiredEvent as InputRequiredEvent
from jupyter_opendatasci.events import MessageEvent as MessageEvent
from jupyter_opendatasci.events import NoticeEvent as NoticeEvent
from jupyter_opendatasci.events import ReasoningEvent as ReasoningEvent
from jupyter_opendatasci.events import ResponseEvent as ResponseEvent
from jupyter_opendatasci.events import RetryEvent as RetryEvent
from jupyter_opendatasci.events import StatusEvent as StatusEvent
from jupyter_opendatasci.events import TokenEvent as TokenEvent
from jupyter_opendatasci.events import ToolCallEvent as ToolCallEvent
from jupyter_opendatasci.events import ToolInputEvent as ToolInputEvent
from jupyter_opendatasci.events import ToolOutputEvent as ToolOutputEvent
from jupyter_opendatasci.events import ToolResultEvent as ToolResultEvent
from jupyter_opendatasci.events import UsageEvent as UsageEvent
from jupyter_opendatasci.events import WorkerDoneEvent as WorkerDoneEvent
from jupyter_opendatasci.events import WorkerProgressEvent as WorkerProgressEvent
