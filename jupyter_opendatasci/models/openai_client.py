"""Client configuration shared by the Chat Completions and Responses providers."""

import os
from types import ModuleType
from typing import Any, ClassVar
from urllib.parse import urlsplit

from ..config import OpenDataSciConfig
from ..errors import ModelError
from ..messages import Image
from .hosted import PLACEHOLDER_KEY, HostedModel


class OpenAIModel(HostedModel):
    package = "openai"
    default_base_url = "https://api.openai.com/v1"
    # Without this option the SDK may also send OPENAI_ADMIN_KEY.
    request_options: ClassVar = {"security": {"bearer_auth": True}}

    def __init__(self, config: OpenDataSciConfig) -> None:
        super().__init__(config, config.model or "")
        if (self.api_key or "").startswith("sk-ant-") and _get_hostname(config) != "api.anthropic.com":
            self.api_key = None  # The key was configured for the previous provider.

    def create_client(self, sdk: ModuleType, **options: Any) -> Any:
        default_key = PLACEHOLDER_KEY if self.uses_custom_endpoint else os.environ.get("OPENAI_API_KEY")
        if not (key := self.api_key or default_key) and _is_openai_host(self.config):
            raise ModelError("There is no OpenAI key. Set OPENAI_API_KEY, or base_url for another server.")
        return sdk.AsyncOpenAI(api_key=key or PLACEHOLDER_KEY, **options)


def uses_responses_api(config: OpenDataSciConfig) -> bool:
    """Return whether `config` needs the Responses API, OpenAI's only API for tools with reasoning."""
    return config.provider == "openai-responses" or _is_openai_host(config)


def to_data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def _get_hostname(config: OpenDataSciConfig) -> str:
    url = getattr(config.client, "base_url", None) or config.base_url or os.environ.get("OPENAI_BASE_URL")
    return urlsplit(str(url or OpenAIModel.default_base_url)).hostname or ""


def _is_openai_host(config: OpenDataSciConfig) -> bool:
    return f".{_get_hostname(config)}".endswith(".api.openai.com")
