"""The base class of SDK-backed models: client creation, retries and cost accounting."""

import asyncio
import importlib
import inspect
import json
import logging
import os
import re
from abc import abstractmethod
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar
from urllib.parse import urlsplit

from msgspec import structs

from ..config import OpenDataSciConfig
from ..errors import ModelError, format_missing_extra
from ..events import AgentStreamEvent, MessageEvent, NoticeEvent, RetryEvent, StatusEvent, UsageEvent
from ..messages import Message, Usage
from ..redaction import register_secret
from .base import BaseChatModel, Request
from .normalization import Exchange
from .pricing import Price
from .request_cache import Json, Part, RequestCache, encode_json
from .request_errors import RequestError, classify_error
from .response_builder import Events, ResponseBuilder

PLACEHOLDER_KEY = "unused"
"""Passed as `api_key` so that the SDK does not read the key from the environment."""
_MAX_CACHED_CONVERSATIONS = 16
_THINKING_ERROR = re.compile(r"signature|different conversation|thinking`? block|encrypted|'reasoning'", re.I)
_IMAGE_ERROR = re.compile(r"image|vision|multi-?modal|mmproj|content.{0,20} must be a string", re.I)
_logger = logging.getLogger(__name__)


@dataclass
class _ClientState:
    sdk: ModuleType
    client: Any
    price: Price


class HostedModel(BaseChatModel):
    package: ClassVar[str]
    default_base_url: ClassVar[str]
    path: ClassVar[str]
    builder_class: ClassVar[type[ResponseBuilder]]
    request_options: ClassVar[Json] = {}
    compatibility_fallbacks: ClassVar[dict[str, str]] = {}
    """Maps the name of each optional request change to the pattern of the error that activates it."""

    def __init__(self, config: OpenDataSciConfig, name: str) -> None:
        self.config, self.name, self.api_key = config, name, config.api_key
        self.active_fallbacks: set[str] = set()
        self._rejected_images: set[int] = set()
        self._request_caches: dict[tuple[bytes, str], RequestCache] = {}
        self._client_future: asyncio.Future[_ClientState] | None = None
        register_secret(config.api_key or "")

    @abstractmethod
    def create_client(self, sdk: ModuleType, **options: Any) -> Any: ...

    @abstractmethod
    def build_parameters(self, request: Request) -> Json:
        """Return the request body without its messages."""

    @abstractmethod
    def render_exchange(self, exchange: Exchange, reply: list[Part]) -> list[Json]: ...

    @abstractmethod
    def encode_body(self, request: Request, parameters: Json, exchanges: list[bytes]) -> bytes: ...

    def finalize_message(self, request: Request, builder: ResponseBuilder, message: Message) -> Events:
        """Post-process the completed `message` in place, and yield any events that precede it."""
        yield from ()

    @property
    def uses_custom_endpoint(self) -> bool:
        """Whether `base_url` differs from the server that the environment's API key belongs to."""
        default = os.environ.get(f"{self.package.upper()}_BASE_URL") or self.default_base_url
        return urlsplit(self.config.base_url or default)[:2] != urlsplit(default)[:2]

    def _build_header_overrides(self, sdk: ModuleType) -> Json:
        """Return overrides that keep the SDK's environment headers from reaching a custom endpoint."""
        if not self.uses_custom_endpoint:
            return {}
        lines = os.environ.get(f"{self.package.upper()}_CUSTOM_HEADERS", "").splitlines()
        names = [line.partition(":")[0].strip() for line in lines if ":" in line]
        headers = dict.fromkeys([*names, "OpenAI-Organization", "OpenAI-Project"], sdk.omit)
        bearer = f"Bearer {self.api_key or PLACEHOLDER_KEY}"
        return headers | {name: bearer for name in names if name.lower() == "authorization"}

    async def warm_up(self) -> None:
        try:
            await self._get_client_state()
        except ModelError:
            _logger.debug("Client creation failed during warm-up; the first request raises the error")

    async def aclose(self) -> None:
        future, self._client_future = self._client_future, None
        self._request_caches.clear()
        is_usable = future and future.done() and future.get_loop() is asyncio.get_running_loop()
        if future and is_usable and not future.exception() and self.config.client is None:
            await future.result().client.close()

    async def stream(self, request: Request) -> AsyncGenerator[AgentStreamEvent]:
        state = await self._get_client_state()
        failed_usage, retries = Usage(), 0
        while True:
            parameters, cache = self._prepare_request(request)
            self._body = body = self.encode_body(request, parameters, cache.encoded_exchanges)
            prefix_hash, used_ids = cache.last_entry.prefix_hash, cache.used_ids.copy()
            builder, stream_opened, sent_all_images = self.builder_class(), False, not self._rejected_images
            try:
                async with await self._post_request(state, body) as stream:
                    stream_opened = True
                    async for data in stream:
                        for event in builder.parse_event(data):
                            yield event
                message = builder.build_message(prefix_hash, used_ids)
                break
            except ModelError as error:
                failure: ModelError | RequestError = error
                delay = None
            except Exception as error:
                failure = classify_error(error, state.sdk, stream_opened)
                delay = self._get_delay(failure, request, state.client, retries)
            if builder.usage.input_tokens:
                failed_usage += state.price.add_cost(builder.usage, builder.cache_write_1h_tokens)
            if delay is None or isinstance(failure, ModelError):
                if failed_usage.input_tokens:
                    yield UsageEvent(usage=failed_usage, metadata=structs.asdict(failed_usage))
                raise self._to_model_error(failure, state) from None
            if builder.parts or builder.thinking:
                yield RetryEvent(f"{failure.summary}; retrying.")
            if sent_all_images and self._rejected_images:
                yield NoticeEvent(f"{self.name} rejected an image, so it answers without it.")
            if delay >= 0:
                retries += 1
                yield StatusEvent(f"{failure.summary}; retrying in {max(delay, 1):.0f} s")
                await asyncio.sleep(delay)
        usage = state.price.add_cost(builder.usage, builder.cache_write_1h_tokens)
        # Failed attempts add to the cost, but not to the token counts, which measure the conversation.
        message.usage = structs.replace(usage, cost=(usage + failed_usage).cost)
        for event in self.finalize_message(request, builder, message):
            yield event
        yield MessageEvent(message=message)

    async def _get_client_state(self) -> _ClientState:
        loop, future = asyncio.get_running_loop(), self._client_future
        # Connections belong to one event loop, and the cause of an earlier failure may have been fixed.
        if not future or future.get_loop() is not loop or (future.done() and future.exception()):
            self._client_future = future = loop.run_in_executor(None, self._create_client_state)
        return await asyncio.shield(future)

    def _create_client_state(self) -> _ClientState:
        try:
            sdk = importlib.import_module(self.package)
        except ImportError:
            raise ModelError(format_missing_extra(self.package)) from None
        if not self.name:
            raise ModelError("This provider has no default model. Name one in the model setting.")
        client = self.config.client
        if client is None:
            import httpx2

            # The SDKs close an idle connection after 5 seconds, and many steps take longer.
            limits = httpx2.Limits(max_connections=100, keepalive_expiry=120)
            try:
                client = self.create_client(
                    sdk,
                    base_url=self.config.base_url,
                    http_client=sdk.DefaultAsyncHttpxClient(limits=limits),
                    default_headers=self._build_header_overrides(sdk),
                )
            except ModelError:
                raise
            except Exception as error:
                failure = classify_error(error, sdk, stream_opened=False)
                raise failure.to_model_error(self.name, f"The {self.package} SDK", "") from None
        elif not inspect.iscoroutinefunction(getattr(client, "post", None)):
            raise ModelError("The client setting must be an async client, such as AsyncAnthropic.")
        for name in ("api_key", "auth_token"):
            if isinstance(secret := getattr(client, name, None), str):
                register_secret(secret)
        return _ClientState(sdk, client, Price(self.name, str(client.base_url), self.package))

    def _prepare_request(self, request: Request) -> tuple[Json, RequestCache]:
        parameters, caches = self.build_parameters(request), self._request_caches
        preamble = encode_json([request.system, {name: parameters.get(name) for name in ("model", "tools")}])
        key = (preamble, request.messages[0].content if request.messages else "")
        cache = caches.pop(key, None) or RequestCache(preamble, self.render_exchange, bool(request.tools))
        cache.update(request.messages, self._rejected_images)
        caches[key] = cache
        if len(caches) > _MAX_CACHED_CONVERSATIONS:
            del caches[next(iter(caches))]
        return parameters, cache

    async def _post_request(self, state: _ClientState, body: bytes) -> Any:
        # Raw bytes skip the SDK's traversal of all messages, but cloud clients must rewrite a parsed body.
        owns_client = self.config.client is None
        payload = {"content": body} if owns_client else {"body": json.loads(body)}
        timeout = {"timeout": self.config.request_timeout} if owns_client else {}
        options = {"max_retries": 0, **timeout, **self.request_options}
        stream_class = state.sdk.AsyncStream[object]
        return await state.client.post(
            self.path, cast_to=object, options=options, stream=True, stream_cls=stream_class, **payload
        )

    def _get_delay(self, error: RequestError, request: Request, client: Any, retries: int) -> float | None:
        """Return the retry delay in seconds, -1 to resend a repaired `request` at once, or None to fail."""
        is_repairable = error.status in (400, 422, 500) and not error.is_overflow
        if is_repairable and (fallback := self._repair_request(error.detail, request)):
            _logger.info("Resending after HTTP %d with the fallback %s", error.status, fallback)
            self._request_caches.clear()
            return -1
        if error.status == 401 and not retries and getattr(client, "credentials", None):
            return 0  # The SDK has discarded a profile's expired token and will fetch another.
        return error.get_retry_delay(retries)

    def _repair_request(self, error_text: str, request: Request) -> str | None:
        """Apply the fallback for `error_text` and return its name. Each applies once, so retries end."""
        for name, pattern in self.compatibility_fallbacks.items():
            if name not in self.active_fallbacks and re.search(pattern, error_text, re.I):
                self.active_fallbacks.add(name)
                return name
        if _THINKING_ERROR.search(error_text) and (signed := [m for m in request.messages if m.native]):
            for message in signed:
                message.native.clear()
            return "drop_native_blocks"
        images = {hash(image.data) for message in request.messages for image in message.images}
        if _IMAGE_ERROR.search(error_text) and images - self._rejected_images:
            self._rejected_images |= images
            return "drop_images"
        return None

    def _to_model_error(self, failure: RequestError | ModelError, state: _ClientState) -> ModelError:
        if isinstance(failure, ModelError):
            return failure
        variable = f"{self.package.upper()}_API_KEY"
        advice = f"Check {variable} or the api_key setting."
        if self.uses_custom_endpoint:
            advice = f"Put its key in the api_key setting: {variable} is not sent to another server."
        return failure.to_model_error(self.name, state.client.base_url.netloc.decode(), advice)
