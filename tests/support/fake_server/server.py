"""The HTTP server: routing, the reply script and connection faults."""

import collections
import json
import select
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec

from . import chat_api, messages_api, responses_api
from .billing import PromptCache, Tokens, count_tokens
from .replies import RejectedRequestError, text_reply

APIS = {
    "/messages": messages_api,
    ":streamRawPredict": messages_api,
    "/chat/completions": chat_api,
    "/responses": responses_api,
}
MAX_REQUEST_BYTES = 32_000_000


class FakeServer:
    """With `strict=False` it neither checks requests nor models the cache, which suits timings."""

    def __init__(self, strict=True, *, context_limit=1_000_000, quirks=(), tls=None):
        self.strict = strict
        self.context_limit = context_limit
        self.quirks = set(quirks)
        """See chat_api.py."""
        self.responder = None
        """Called with the request's body when the script is empty; returns a Reply."""
        self.requests, self.times, self.headers, self.paths, self.rejected = [], [], [], [], []
        self.usage = []
        """The `Tokens` of each request that got a reply."""
        self.cache = PromptCache()
        self.connections = 0
        self.holding = threading.Event()
        """Set once a reply waits at its gate or delay."""
        self.hung_up = threading.Event()
        """Set once a client has disconnected from a blocked reply."""
        self.closed = False
        self._script = collections.deque()
        self._lock = threading.Lock()
        self._http = _Listener(("127.0.0.1", 0), _Handler)
        self._http.fake = self
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._http.server_port}"
        self.env = {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "dummy-key-for-tests",
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "dummy-key-for-tests",
        }

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closed = True
        self._http.shutdown()
        self._http.server_close()

    def queue_replies(self, *replies):
        self._script.extend(text_reply(reply) if isinstance(reply, str) else reply for reply in replies)

    @property
    def unused(self):
        """The scripted replies that no request has consumed."""
        return list(self._script)

    def reset(self):
        """Clear the script and the recorded requests, for a server that several tests share."""
        for record in (self.requests, self.times, self.headers, self.paths, self.rejected, self.usage):
            record.clear()
        for state in (self._script, self.holding, self.hung_up, self.quirks):
            state.clear()
        self.responder, self.cache = None, PromptCache()

    def compute_cost(self, **prices):
        """Return the cost of all replies so far; see `Tokens.compute_cost`."""
        return sum(tokens.compute_cost(**prices) for tokens in self.usage)

    def handle_request(self, api, raw, handler):
        arrived = time.perf_counter()
        try:
            body = msgspec.json.decode(raw)
        except ValueError as error:
            raise RejectedRequestError(f"The request body is not valid JSON: {error}") from None
        if handler.path.endswith(":streamRawPredict") and body.pop("anthropic_version", None):
            body["model"] = handler.path.rpartition("/")[2]  # Vertex names the model in the path.
        with self._lock:
            self.times.append(arrived)
            self.headers.append(handler.headers)
            self.paths.append(handler.path)
            self.requests.append(body)
        tokens, prefix = Tokens(uncached=len(raw) // 4), ""
        if self.strict:
            if len(raw) > MAX_REQUEST_BYTES:
                raise RejectedRequestError("Request exceeds the maximum allowed number of bytes", 413)
            try:
                api.validate_request(body, self)
            except (KeyError, TypeError, AttributeError, ValueError) as error:
                raise RejectedRequestError(f"Malformed request: {error!r}") from None
            tokens, prefix = api.measure_request(body, self)
        with self._lock:
            reply = self._script.popleft() if self._script else None
        if reply is None and self.responder is None:
            raise RejectedRequestError("The script has no reply left")
        reply = reply or self.responder(body)
        tokens.output = reply.output_tokens or 1 + count_tokens([reply.thinking, reply.text, *reply.calls])
        return body, reply, tokens, prefix


class _Listener(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        self.fake = self.server.fake
        self.fake.connections += 1
        try:
            super().handle()
        except OSError:
            self.fake.hung_up.set()

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        api = next((api for suffix, api in APIS.items() if path.endswith(suffix)), None)
        if api is None:
            return self._send_json(404, chat_api.build_error(404, f"Nothing is served at {path}"))
        try:
            body, reply, tokens, prefix = self.fake.handle_request(api, raw, self)
        except RejectedRequestError as refusal:
            self.fake.rejected.append(str(refusal))
            return self._send_json(refusal.status, api.build_error(refusal.status, str(refusal)))
        if reply.delay:
            self._wait_for_gate(threading.Event(), reply.delay)
        if isinstance(reply.fault, int):
            return self._send_json(reply.fault, api.build_error(reply.fault, reply.error), reply.retry_after)
        if reply.fault == "overflow":
            return self._send_json(
                400, api.build_error(400, api.format_overflow_message(tokens.input, tokens.input - 1))
            )
        self.fake.usage.append(tokens)
        if body.get("stream"):
            return self._send_stream(
                api, reply, list(api.build_events(body, reply, tokens, prefix, self.fake))
            )
        if reply.gate:
            self._wait_for_gate(reply.gate)
        return self._send_json(200, api.build_response(body, reply, tokens, prefix))

    def _send_json(self, status, value, retry_after=None):
        data = json.dumps(value).encode()
        wait = "" if retry_after is None else f"Retry-After: {retry_after}\r\n"
        self.wfile.write(
            _format_headers(status, "application/json", f"{wait}Content-Length: {len(data)}") + data
        )

    def _send_stream(self, api, reply, events):
        """`events` are pairs of an event and whether it carries content."""
        content_indexes = [i for i, (_, has_content) in enumerate(events) if has_content] or [0]
        sent = [event for event, _ in events]
        if reply.fault in ("error_event", "drop", "early_end"):
            sent = sent[: content_indexes[max(len(content_indexes) - 2, 0)] + 1]
        if reply.fault == "error_event":
            sent.append({"type": "error"} | api.build_error(529, reply.error))
        chunks = [] if reply.fault == "empty" else [_format_chunk(event, api.NAMED_EVENTS) for event in sent]
        chunks.insert(0, _format_headers(200, "text/event-stream", "Transfer-Encoding: chunked"))
        if reply.gate:
            self.wfile.write(b"".join(chunks[: content_indexes[0] + 2]))
            del chunks[: content_indexes[0] + 2]
            self._wait_for_gate(reply.gate)
        self.close_connection = reply.fault == "drop"
        self.wfile.write(b"".join(chunks) + (b"" if self.close_connection else b"0\r\n\r\n"))

    def _wait_for_gate(self, gate, seconds=600):
        self.fake.holding.set()
        deadline = time.monotonic() + seconds
        while (remaining_seconds := deadline - time.monotonic()) > 0 and not gate.wait(
            min(remaining_seconds, 0.01)
        ):
            readable = select.select([self.connection], [], [], 0)[0]
            if self.fake.closed or (readable and not self.connection.recv(1, socket.MSG_PEEK)):
                raise ConnectionAbortedError


def _format_headers(status, content_type, extra_headers):
    return f"HTTP/1.1 {status} Scripted\r\nContent-Type: {content_type}\r\n{extra_headers}\r\n\r\n".encode()


def _format_chunk(event, named):
    name = f"event: {event['type']}\n" if named else ""
    data = f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(data), data)
