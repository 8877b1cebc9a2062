"""Model providers behind `BaseChatModel`. A provider's SDK is imported on first use."""

import os
from pathlib import Path
from urllib.parse import urlsplit

from ..config import OpenDataSciConfig
from ..errors import ConfigError
from .base import BaseChatModel, Request
from .defaults import DEFAULT_MODEL, LOCAL_MODEL, SUMMARY_MODEL

__all__ = ["DEFAULT_MODEL", "LOCAL_MODEL", "SUMMARY_MODEL", "Request", "create_model", "is_configured"]

_ANTHROPIC_VARIABLE_SUFFIXES = ("API_KEY", "AUTH_TOKEN", "BASE_URL", "PROFILE", "FEDERATION_RULE_ID")


def create_model(config: OpenDataSciConfig) -> BaseChatModel:
    """Create the model that `config` selects. Reuse it between turns: it holds connections and caches."""
    if config.provider == "local":
        from .local.model import LocalModel

        return LocalModel(config)
    if config.base_url and not _is_http_url(config.base_url):
        raise ConfigError("The base_url setting must be a URL such as http://localhost:11434/v1.")
    packages = {base.__module__.partition(".")[0] for base in type(config.client).__mro__}
    if "anthropic" in packages or (config.provider == "anthropic" and "openai" not in packages):
        from .anthropic_messages import AnthropicModel

        return AnthropicModel(config)
    from .openai_client import uses_responses_api

    if uses_responses_api(config):
        from .openai_responses import ResponsesModel

        return ResponsesModel(config)
    from .openai_chat import ChatCompletionsModel

    return ChatCompletionsModel(config)


def is_configured(config: OpenDataSciConfig) -> bool:
    """Return whether `config` or the environment selects a model, so that no setup prompt is needed."""
    if config.provider != "anthropic" or config.api_key or config.base_url or config.client is not None:
        return True
    return any(os.environ.get(f"ANTHROPIC_{name}") for name in _ANTHROPIC_VARIABLE_SUFFIXES) or _has_profile()


def _is_http_url(text: str) -> bool:
    try:
        url = urlsplit(text)
    except ValueError:
        return False
    return url.scheme in ("http", "https") and bool(url.hostname)


def _has_profile() -> bool:
    # The SDK's profile directory is repeated here because importing the SDK is slow.
    default = os.path.expandvars(r"%APPDATA%\Anthropic") if os.name == "nt" else "~/.config/anthropic"
    directory = Path(os.environ.get("ANTHROPIC_CONFIG_DIR") or os.path.expanduser(default))
    return any(os.path.exists(directory / name) for name in ("active_config", "configs/default.json"))
