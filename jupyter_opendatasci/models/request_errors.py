"""Classifies failed requests, and derives their retry policy and user-facing message."""

import contextlib
import random
import re
from types import ModuleType
from typing import Any, Literal

from ..errors import ContextOverflowError, ModelError
from ..redaction import redact

type ErrorKind = Literal[
    "overloaded", "interrupted", "invalid_response", "unreachable", "timeout", "rejected"
]

OVERFLOW_MESSAGE = "The conversation no longer fits the model. Compact or clear it, or choose a larger model."
MAX_RETRY_AFTER_SECONDS = 60
_BACKOFF_SECONDS = (0.25, 1.0, 4.0, 12.0)
_MAX_RETRIES = {"overloaded": 4, "interrupted": 2, "invalid_response": 2, "unreachable": 2, "timeout": 1}
_OVERFLOW_ERROR = re.compile(
    r"(prompt|input) is too long|context[ _](length|window|size|limit)|maximum (model|sequence) length"
    r"|exceeds the maximum number of tokens",
    re.I,
)
_QUOTA_ERROR = re.compile(r"insufficient_quota|credit balance", re.I)
_CERTIFICATE_ERROR = re.compile(r"certificate.verify.failed", re.I)


class RequestError(Exception):
    """The failure of one attempt. It is converted to `ModelError` before it leaves this package."""

    def __init__(self, kind: ErrorKind, detail: str, status: int = 0) -> None:
        super().__init__(detail)
        self.kind, self.detail, self.status = kind, detail, status
        self.retry_after: float | None = None

    @property
    def is_overflow(self) -> bool:
        return self.status == 413 or (self.status != 429 and bool(_OVERFLOW_ERROR.search(self.detail)))

    @property
    def summary(self) -> str:
        return {
            "unreachable": "The model's server cannot be reached",
            "timeout": "The request to the model timed out",
            "interrupted": "The model's reply was interrupted",
            "invalid_response": "The model's reply was not valid",
        }.get(self.kind, "The rate limit is reached" if self.status == 429 else "The model's server is busy")

    def get_retry_delay(self, retries: int) -> float | None:
        """Return the delay in seconds after `retries` earlier retries, or None if no retry is allowed."""
        if retries >= _MAX_RETRIES.get(self.kind, 0) or self.is_overflow:
            return None
        if self.retry_after is not None:
            return max(self.retry_after, 0) if self.retry_after <= MAX_RETRY_AFTER_SECONDS else None
        return _BACKOFF_SECONDS[retries] * random.uniform(0.75, 1)

    def to_model_error(self, model: str, host: str, key_advice: str) -> ModelError:
        if self.is_overflow:
            return ContextOverflowError(OVERFLOW_MESSAGE)
        detail = " ".join(redact(self.detail[:5000]).split())[:300].rstrip(".")
        if self.status == 401:  # `detail` is omitted because servers quote part of the key in it.
            text = f"{host} did not accept the key. {key_advice}"
        elif self.status == 404:
            text = f"{host} does not serve {model} ({detail}). Check the model and base_url settings."
        elif "tool-call-parser" in detail:
            text = f"{host} rejects tools. Start vLLM with --enable-auto-tool-choice and --tool-call-parser."
        elif _CERTIFICATE_ERROR.search(detail):
            text = f"The certificate of {host} is not trusted. Set SSL_CERT_FILE to its CA bundle."
        elif _QUOTA_ERROR.search(self.detail):
            text = f"The account at {host} has no credit left. Add some, or choose another provider."
        elif self.kind == "rejected":
            text = f"{host} rejected the request ({detail}). Check the settings, or choose another model."
        elif self.kind == "unreachable":
            text = f"{host} cannot be reached ({detail}). Check the network, the proxy and base_url."
        elif self.kind == "timeout":
            text = f"The request to {host} timed out. Try again, or raise the request_timeout setting."
        elif self.retry_after and self.retry_after > MAX_RETRY_AFTER_SECONDS:
            text = f"{host} allows a retry in {self.retry_after / 60:.0f} minutes ({detail}). Try again then."
        else:
            text = f"{self.summary} ({host}: {detail}). Try again in a moment."
        return ModelError(text)


def classify_error(error: Exception, sdk: ModuleType, stream_opened: bool) -> RequestError:
    """Convert `error` to a `RequestError`. Both SDKs use the same names for their exception classes."""
    if isinstance(error, RequestError):
        return error
    if isinstance(error, sdk.APITimeoutError):
        return RequestError("timeout", "timed out")
    if isinstance(error, sdk.APIConnectionError):
        cause = str(error.__cause__ or "") or "connection lost"
        kind: ErrorKind = "rejected" if _CERTIFICATE_ERROR.search(cause) else "unreachable"
        return RequestError("interrupted" if stream_opened else kind, cause)
    if isinstance(error, sdk.APIError):
        status = getattr(error, "status_code", 200)
        detail = extract_error_message(error.body) or error.message
        if status == 200:
            return RequestError("interrupted", detail)
        is_transient = (status in (408, 409, 429) or status >= 500) and not _QUOTA_ERROR.search(detail)
        result = RequestError("overloaded" if is_transient else "rejected", detail, status)
        with contextlib.suppress(KeyError, ValueError):
            result.retry_after = float(error.response.headers["retry-after"])
        return result
    # In the stream, an event was malformed. Before it, the client could not load its credentials.
    kind = "invalid_response" if stream_opened else "rejected"
    return RequestError(kind, f"{type(error).__name__}: {error}")


def extract_error_message(body: Any) -> str:
    if not isinstance(body, dict):
        return str(body or "")
    if body.get("error"):
        return extract_error_message(body["error"])
    code = f" [{body['code']}]" if isinstance(body.get("code"), str) else ""
    return f"{body.get('message') or body.get('detail') or body}{code}"
