"""Converts the bytes that a step writes into validated outputs, streamed in batches and retained."""

import codecs
import itertools
import logging
import re
import time
from collections import deque
from collections.abc import Callable
from typing import Literal

from ...messages import Output
from ...sanitization import sanitize_html
from ..channel import FrameError
from ..protocol import DisplayMessage, parse_frame, truncate_text
from .images import validate_image

Stream = Literal["stdout", "stderr"]

_logger = logging.getLogger(__name__)
MAX_BYTES = 200 << 20
MAX_LINES = 500_000
MAX_DISPLAYS = 5_000
MAX_RETAINED_LENGTH = 50_000
"""The limit for the head of the output, and again for its tail, in characters (`_compute_weight`)."""
BATCH_SECONDS = 0.05
_PROGRESS_INTERVAL_SECONDS = 1.0
"""The interval for emitting a partial line, and the tail of an output that exceeds the limit."""
_MAX_DISPLAY_BYTES = 8 << 20
_TERMINAL_CODE_PATTERN = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")


def strip_terminal_codes(text: str) -> str:
    """Return `text` without escape codes, and with only the last state of each redrawn line."""
    text = _TERMINAL_CODE_PATTERN.sub("", text)
    if "\r" not in text:
        return text
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))


class OutputCollector:
    def __init__(self, on_output: Callable[[Output], None] = lambda _: None) -> None:
        self._on_output = on_output
        decoder_type = codecs.getincrementaldecoder("utf-8")
        self._decoders = {"stdout": decoder_type("replace"), "stderr": decoder_type("replace")}
        self._partial_lines: dict[Stream, str] = {}
        self._display_buffer = bytearray()
        self._head: list[Output] = []
        self._tail: deque[Output] = deque()
        self._head_capacity = MAX_RETAINED_LENGTH
        self._tail_weight = 0
        self._omitted_length = 0
        self._batch: list[Output] = []
        self._latest_tail_output: Output | None = None
        self._sent_at = 0.0
        self._progress_sent_at = time.monotonic()
        self._byte_count = self._line_count = self._previous_line_count = self._display_count = 0

    @property
    def is_over_limit(self) -> bool:
        return (
            self._byte_count > MAX_BYTES or self._line_count > MAX_LINES or self._display_count > MAX_DISPLAYS
        )

    def write_stream(self, stream: Stream, data: bytes) -> None:
        self._byte_count += len(data)
        self._line_count += data.count(b"\n")
        self._flush_partial_lines(skip=stream)
        text = self._partial_lines.pop(stream, "") + self._decoders[stream].decode(data)
        lines, newline, rest = text.rpartition("\n")
        self._add_text(stream, lines + newline)
        # A redrawn line keeps only its last state, after a "\r" that marks it as redrawn.
        rest = rest[max(rest.rstrip("\r").rfind("\r"), 0) :]
        if len(rest) > MAX_RETAINED_LENGTH:
            self._add_text(stream, rest)
        elif rest:
            self._partial_lines[stream] = rest

    def write_display(self, data: bytes) -> None:
        self._byte_count += len(data)
        *chunks, rest = data.split(b"\n", MAX_DISPLAYS + 1)
        for chunk in chunks:
            line, self._display_buffer = bytes(self._display_buffer + chunk), bytearray()
            self._display_count += 1
            try:
                message = parse_frame(DisplayMessage, line)
            except FrameError:
                # An interrupt or a second process can truncate a line. The next line is intact.
                _logger.debug("An invalid display message of %d bytes was dropped.", len(line))
                continue
            self.add_output(_sanitize_display(message))
        if len(self._display_buffer) < _MAX_DISPLAY_BYTES:
            self._display_buffer += rest

    def add_output(self, output: Output) -> None:
        self._flush_partial_lines()
        self._retain_output(output)

    def flush_if_due(self) -> None:
        """Emit the progress and the pending batch if their intervals have elapsed."""
        now = time.monotonic()
        if now - self._progress_sent_at >= _PROGRESS_INTERVAL_SECONDS:
            self._progress_sent_at = now
            self._show_progress()
        if self._batch and now - self._sent_at >= BATCH_SECONDS:
            self._sent_at = now
            self._flush_batch()

    def finish(self, error: str = "") -> list[Output]:
        """Return the retained outputs, followed by `error` if it is not empty."""
        self._flush_partial_lines(include_redrawn=True)
        last = [Output("error", strip_terminal_codes(error))] if error else []
        self._batch += last
        self._flush_batch()
        gap = [Output("stdout", f"\n[… {self._omitted_length:,} characters of output left out …]\n")]
        head = self._head + gap if self._omitted_length else self._head
        return _merge_stream_outputs([*head, *self._tail, *last])

    def _flush_batch(self) -> None:
        batch, self._batch = self._batch, []
        for output in _merge_stream_outputs(batch):
            self._on_output(output)

    def _show_progress(self) -> None:
        if self._line_count == self._previous_line_count:
            self._flush_partial_lines()  # No newline in this interval, as with "Training...".
        self._previous_line_count = self._line_count
        if self._latest_tail_output:
            complete_lines = self._latest_tail_output.text[-500:].partition("\n")[2]
            self._batch.append(Output(self._latest_tail_output.kind, f"[…]\n{complete_lines}"))
            self._latest_tail_output = None
        for stream, line in self._partial_lines.items():
            if "\r" in line:
                self._batch.append(Output(stream, strip_terminal_codes(line)[:500] + "\r"))

    def _flush_partial_lines(self, skip: Stream | None = None, *, include_redrawn: bool = False) -> None:
        """Retain the partial lines, to preserve order. Skip progress bars unless `include_redrawn`."""
        for stream, line in list(self._partial_lines.items()):
            if stream != skip and (include_redrawn or "\r" not in line):
                self._add_text(stream, self._partial_lines.pop(stream))

    def _add_text(self, stream: Stream, text: str) -> None:
        text = strip_terminal_codes(text)
        if 0 < self._head_capacity < len(text):
            split_index = text.rfind("\n", 0, self._head_capacity) + 1 or self._head_capacity
            self._retain_output(Output(stream, text[:split_index]))
            self._head_capacity, text = 0, text[split_index:]
        if text:
            self._retain_output(Output(stream, text))

    def _retain_output(self, output: Output) -> None:
        if self._head_capacity > 0:
            self._head_capacity -= _compute_weight(output)
            self._head.append(output)
            self._batch.append(output)
            return
        if output.kind in ("stdout", "stderr"):
            self._latest_tail_output = output
        self._tail.append(output)
        self._tail_weight += _compute_weight(output)
        while (excess := self._tail_weight - MAX_RETAINED_LENGTH) > 0:
            first = self._tail.popleft()
            self._tail_weight -= _compute_weight(first)
            self._omitted_length += len(first.text)
            if first.kind in ("stdout", "stderr") and excess < len(first.text):
                rest = Output(first.kind, first.text[first.text.find("\n", excess, -1) + 1 or excess :])
                self._tail.appendleft(rest)
                self._tail_weight += _compute_weight(rest)
                self._omitted_length -= len(rest.text)


def _compute_weight(output: Output) -> int:
    if output.kind in ("stdout", "stderr"):
        return len(output.text)
    image = 3_000 + len(output.image.data) // 500 if output.image else 0
    return 100 + len(output.text) + len(output.html) // 25 + image


def _sanitize_display(message: DisplayMessage) -> Output:
    html = sanitize_html(message.html) if message.html else ""
    image = validate_image(message.image, message.figure_digest) if message.image else None
    text = truncate_text(strip_terminal_codes(message.text))
    return Output(message.kind, text, html if html.strip() else "", image)


def _merge_stream_outputs(outputs: list[Output]) -> list[Output]:
    merged: list[Output] = []
    for kind, group in itertools.groupby(outputs, lambda output: output.kind):
        if kind in ("stdout", "stderr"):
            merged.append(Output(kind, "".join(output.text for output in group)))
        else:
            merged += group
    return merged
