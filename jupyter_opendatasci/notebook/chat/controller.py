"""The controller of one chat view: handles its requests and sends it updates."""

import asyncio
import re
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from typing import Any, Literal

import msgspec

from ...concurrency import get_background_loop
from ...errors import ConfigError, OpenDataSciError
from ...redaction import redact
from ...turns import Turn, generate_id
from ..commands import COMMANDS, run_command
from ..flags import validate_thread_name
from ..model_setup import LOCAL_MODEL_DESCRIPTION, apply_model_choice
from ..session import NotebookSession
from . import protocol
from .rendering import compute_plot_key
from .turn_tracker import TurnTracker
from .view_sync import ViewSynchronizer

_UPDATE_INTERVAL_SECONDS = 0.05
_POLL_INTERVAL_SECONDS = 0.5
_COMMAND_PATTERN = re.compile(r"/([A-Za-z]+)(?:\s|$)")
_ACTIONS = {
    "undo": ("undo", "Undo"),
    "export": ("export --turn", "Export"),
    "cell": ("cell", "Add as cell"),
    "continue": ("continue", "Continue"),
    "review": ("review", "Review again"),
}
"""The command and the result title of each turn action."""


class ChatController:
    def __init__(self, session: NotebookSession, send: Callable[[dict[str, Any]], None]) -> None:
        self._session = session
        self._send = send
        self._tracker = session.get_component(TurnTracker)
        self._synchronizer = ViewSynchronizer(session, self._tracker)
        self._update_needed = asyncio.Event()
        self._update_task: Future[None] | None = None
        self._closed = False
        self._disconnect = self._tracker.changed.connect(self._schedule_update)

    def receive(self, message: dict[str, Any]) -> None:
        """Schedule the handling of `message`. This does not block, and may be called on any thread."""
        if not self._closed:
            self._session.executor.start_coroutine(self._handle_message(message))

    def close(self) -> None:
        """Stop sending and receiving messages. Turns that the view started keep running."""
        self._closed = True
        self._disconnect()
        if self._update_task:
            self._update_task.cancel()

    def _schedule_update(self) -> None:
        # This runs for every token, so it skips the cross-thread call while an update is pending.
        if not self._update_needed.is_set():
            get_background_loop().call_soon_threadsafe(self._update_needed.set)

    def _send_message(self, message: protocol.ServerMessage) -> None:
        if not self._closed:
            self._send(msgspec.to_builtins(message))

    def _send_error(self, result_id: str, title: str, error: Exception) -> None:
        text = str(error) if isinstance(error, OpenDataSciError) else f"{type(error).__name__}: {error}"
        self._send_message(protocol.CommandResult(result_id, title, redact(text), "failed"))

    async def _handle_message(self, message: object) -> None:
        try:
            await self._dispatch_request(protocol.parse_client_message(message))
        except Exception as error:
            self._send_error(generate_id(), "The request failed", error)
        self._tracker.changed.emit()

    async def _dispatch_request(self, request: protocol.ClientMessage) -> None:
        session, tracker = self._session, self._tracker
        match request:
            case protocol.HelloRequest():
                await self._handle_hello()
            case protocol.PromptRequest(text) if _COMMAND_PATTERN.match(text):
                await self._run_command(text[1:], redact(text))
            case protocol.PromptRequest(text) if text.strip():
                await tracker.submit_prompt(session.thread, text)
            case protocol.AnswerRequest(question_id, text):
                await tracker.submit_answer(session.thread, question_id, text)
            case protocol.StopRequest():
                await tracker.stop_turns(session.thread)
            case protocol.SwitchThreadRequest(name):
                session.thread = name if name in session.threads.list_names() else validate_thread_name(name)
            case protocol.LoadEarlierRequest():
                self._synchronizer.request_earlier_page()
            case protocol.TurnActionRequest():
                await self._handle_turn_action(request)
            case protocol.PlotRequest():
                await self._send_plot(request)
            case protocol.CompletionRequest():
                self._send_message(protocol.Completions(await session.workspace.list_names()))
            case protocol.SetupRequest():
                self._configure_model(request)

    async def _handle_hello(self) -> None:
        completable = (c for c in COMMANDS.values() if c.name != "chat" and not c.destructive)
        commands = [protocol.CommandHelp(c.name, c.usage, c.help) for c in completable]
        self._send_message(protocol.Init(commands, LOCAL_MODEL_DESCRIPTION))
        self._synchronizer = ViewSynchronizer(self._session, self._tracker)
        if self._update_task is None and not self._closed:
            self._update_task = self._session.executor.start_coroutine(self._run_update_loop())
        else:
            await self._session.threads.refresh()

    async def _run_update_loop(self) -> None:
        """Send the first change immediately, then at most one update per `_UPDATE_INTERVAL_SECONDS`."""
        self._session.client.transport.pin_origin()
        # Load stored turns first, with a timeout so that a busy kernel does not delay an open question.
        refresh_task = asyncio.create_task(self._run_reporting_errors(self._session.threads.refresh))
        refresh_task.add_done_callback(lambda _: self._update_needed.set())
        await asyncio.wait([refresh_task], timeout=_POLL_INTERVAL_SECONDS)
        while True:
            self._update_needed.clear()
            await self._run_reporting_errors(self._send_update)
            await asyncio.sleep(_UPDATE_INTERVAL_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_INTERVAL_SECONDS if self._tracker.is_busy else None):
                    await self._update_needed.wait()

    async def _run_reporting_errors(self, operation: Callable[[], Any]) -> None:
        try:
            await operation()
        except Exception as error:
            self._synchronizer = ViewSynchronizer(self._session, self._tracker)
            self._send_error("update", "The chat could not be rendered", error)

    async def _send_update(self) -> None:
        if update := await self._synchronizer.compute_update():
            self._send_message(update)

    async def _run_command(self, line: str, title: str) -> None:
        result_id, name = generate_id(), line.split()[0].lower()

        def send_result(text: str, state: Literal["running", "done"]) -> None:
            self._send_message(protocol.CommandResult(result_id, title, text, state))

        if name == "chat":
            return send_result("This is the chat. Type a question, or `/help`.", "done")
        # A command that runs a turn is queued like a prompt, and the turn displays its own progress.
        runs_turn = name in ("fix", "continue")
        thread_lock = self._tracker.acquire_thread(self._session.thread, title) if runs_turn else None
        try:
            async with thread_lock or nullcontext():
                with self._tracker.track_task():
                    if not thread_lock:
                        send_result("", "running")
                    text = await self._execute_command(line)
        except asyncio.CancelledError:
            send_result("Stopped.", "done")
            raise
        except Exception as error:
            return self._send_error(result_id, title, error)
        # Send the update first, so that the result is displayed below the command's changes.
        await self._send_update()
        return send_result(text, "done")

    async def _execute_command(self, line: str) -> str:
        """Run the command `line` and the turn that it requests, if any. Return the reply as Markdown."""
        reply = await run_command(self._session, line)
        if isinstance(reply, str):
            return reply
        if reply.continued_turn_id:
            await self._session.turns.continue_turn(reply.continued_turn_id)
        else:
            await self._session.turns.run_chat_turn(reply.prompt, self._session.thread, reply.options)
        return ""

    async def _handle_turn_action(self, request: protocol.TurnActionRequest) -> None:
        turn = await self._get_turn(request.turn_id)
        if request.action == "retry" and turn.key:
            await self._session.client.regenerate_cell(turn.key)
        elif request.action == "retry":
            options = turn.setup.options if turn.setup else None
            await self._tracker.submit_prompt(self._session.thread, turn.prompt, options)
        elif request.action == "pull":
            if not request.name.isidentifier():
                raise ConfigError(f"{request.name!r} is not a variable name.")
            await self._run_command(f"pull {request.name}", f"Pull {request.name}")
        elif turn.id.isalnum():
            command, title = _ACTIONS[request.action]
            await self._run_command(f"{command} {turn.id}", title)
        else:
            # The id comes from notebook metadata, so it could otherwise inject command arguments.
            raise ConfigError(f"The turn id {turn.id!r} is invalid. Ask the question again.")

    async def _get_turn(self, turn_id: str) -> Turn:
        for turn in await self._tracker.load_turns(self._session.thread):
            if turn.id == turn_id:
                return turn
        raise ConfigError(f"Turn {turn_id!r} is no longer in this thread.")

    async def _send_plot(self, request: protocol.PlotRequest) -> None:
        turns = await self._tracker.load_turns(self._session.thread)
        messages = (message for turn in turns if turn.id == request.turn_id for message in turn.messages)
        outputs = [output for message in messages for output in message.outputs]
        if live := self._tracker.live_turns.get(request.turn_id):
            outputs += live.partial.outputs
            steps = (step for worker in live.partial.workers.values() for step in worker.steps)
            outputs += [output for step in steps for output in step.outputs]
        images = (output.image for output in outputs if output.image)
        if image := next((image for image in images if compute_plot_key(image) == request.key), None):
            self._send_message(protocol.PlotData(request.key, image.media_type, image.data))

    def _configure_model(self, request: protocol.SetupRequest) -> None:
        settings, error_text = self._session.settings, ""
        try:
            apply_model_choice(settings, request.provider, request.model, request.base_url, request.api_key)
        except ConfigError as error:
            error_text = str(error)
        self._send_message(protocol.SetupResult(error_text))
