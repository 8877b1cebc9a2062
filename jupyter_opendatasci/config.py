"""Settings, in order of precedence from arguments, `OPENDATASCI_*` variables and the config file."""

import difflib
import logging
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, Literal, get_origin

import msgspec
import platformdirs

from .errors import ConfigError
from .filesystem import replace_file
from .messages import Privacy

APP_NAME = "opendatasci"
Provider = Literal["anthropic", "openai", "openai-responses", "local"]
PositiveInt = Annotated[int, msgspec.Meta(ge=1)]
PositiveFloat = Annotated[float, msgspec.Meta(gt=0)]
_UNSET: Any = object()
_SERVER_SETTINGS = ("provider", "base_url")
_logger = logging.getLogger(__name__)


def get_config_directory() -> Path:
    return platformdirs.user_config_path(APP_NAME)


def get_cache_directory() -> Path:
    return platformdirs.user_cache_path(APP_NAME)


def get_data_directory() -> Path:
    return platformdirs.user_data_path(APP_NAME)


def get_config_path() -> Path:
    return get_config_directory() / "config.toml"


def _make_field(default: Any, description: str, *, secret: bool = False) -> Any:
    metadata = {"default": default, "meaning": description, "secret": secret}
    return field(default=_UNSET, repr=not secret, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class OpenDataSciConfig:
    """The settings shared by the magics, the chat and the library."""

    provider: Provider = _make_field("anthropic", "The model provider")
    model: str | None = _make_field(None, "The model's id, hub name or directory; by default the provider's")
    base_url: str | None = _make_field(None, "The URL of the model's server")
    api_key: str | None = _make_field(None, "The API key, if the SDK's variable is not set", secret=True)
    client: Any = _make_field(None, "A preconfigured async SDK client (library only)", secret=True)
    max_tokens: PositiveInt | None = _make_field(None, "Tokens in one reply; by default the provider's limit")
    request_timeout: PositiveFloat = _make_field(120.0, "Seconds to wait for data from the model's server")
    max_steps: PositiveInt = _make_field(30, "Model calls in one turn")
    max_cost: PositiveFloat = _make_field(2.0, "US dollars that one turn may cost, workers included")
    timeout: PositiveFloat = _make_field(300.0, "Seconds that one step may run")
    memory_limit_mb: PositiveInt | None = _make_field(None, "Sandbox memory; by default most free memory")
    disk_limit_mb: PositiveInt = _make_field(10_000, "Disk space that generated code may write")
    undo_memory_mb: PositiveInt = _make_field(1_000, "Memory for undo; older values go to disk")
    read_paths: tuple[str, ...] = _make_field((), "Directories outside the workspace that code may read")
    allow_unconfined: bool = _make_field(False, "Run code without asking if the system has no confinement")
    privacy: Privacy = _make_field("full", "With `schema`, the model sees no values")
    check_answers: bool = _make_field(True, "Match the numbers in an answer against executed output")
    self_review: bool = _make_field(False, "Have the model check its work before it answers")
    notebook: str | None = _make_field(None, "The notebook's path, if no front end provides it")
    mcp_servers: dict[str, dict[str, Any]] = _make_field({}, "MCP servers by name", secret=True)
    database_url: str | None = _make_field(None, "Conversation database; by default SQLite", secret=True)
    persist: bool = _make_field(True, "Save conversations to the database")
    max_history: PositiveInt = _make_field(50, "Messages of earlier turns that are sent verbatim")
    history_tokens: PositiveInt = _make_field(60_000, "Tokens of earlier turns that are sent verbatim")
    auto_summarize: bool = _make_field(True, "Summarise turns past those two limits; else omit them")
    summary_model: str | None = _make_field(
        None, "The model for summaries; by default a cheaper one, if known"
    )

    def __post_init__(self) -> None:
        from_file, from_environment = _load_file_settings(), _load_environment_settings()
        stored, uses_stored_key = from_file | from_environment, self.api_key is _UNSET
        for setting in fields(self):
            value = getattr(self, setting.name)
            if value is _UNSET:
                value = stored.get(setting.name, setting.metadata["default"])
            object.__setattr__(self, setting.name, parse_setting(setting.name, value))
        if uses_stored_key and self.api_key and not _is_key_valid(from_file, from_environment, vars(self)):
            _logger.info("The stored api_key is not used, because it is for another provider or base_url.")
            object.__setattr__(self, "api_key", None)


SETTINGS = {setting.name: setting for setting in fields(OpenDataSciConfig)}


def parse_setting(name: str, value: Any) -> Any:
    """Validate `value` for the setting `name`, and convert it to the setting's type if it is a string."""
    if name not in SETTINGS:
        matches = difflib.get_close_matches(name, SETTINGS, n=1)
        hint = f"Did you mean {matches[0]}?" if matches else f"The settings are {', '.join(SETTINGS)}."
        raise ConfigError(f"There is no setting {name!r}. {hint}")
    setting = SETTINGS[name]
    type_: Any = setting.type
    try:
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if value == "":
            value = setting.metadata["default"]
        elif get_origin(type_) is tuple:
            value = value.split(os.pathsep) if isinstance(value, str) else [os.fspath(v) for v in value]
        elif get_origin(type_) is dict and isinstance(value, str):
            value = msgspec.json.decode(value)
        elif get_origin(type_) is Literal and isinstance(value, str):
            value = value.lower()
        return msgspec.convert(value, type_, strict=False)
    except (msgspec.MsgspecError, TypeError) as error:
        expected = f"Use one of {', '.join(type_.__args__)}" if get_origin(type_) is Literal else error
        value_text = "that" if setting.metadata["secret"] else repr(value)
        raise ConfigError(f"The setting {name} cannot be {value_text}. {expected}.") from None


def _load_file_settings() -> dict[str, Any]:
    return {name: parse_setting(name, value) for name, value in _read_config_file().items()}


def _load_environment_settings() -> dict[str, Any]:
    """Return the settings as strings, so that an invalid one which an argument overrides is no error."""
    return {name: value for name in SETTINGS if (value := os.environ.get(f"OPENDATASCI_{name.upper()}"))}


def can_keep_api_key(current: Mapping[str, Any], changes: Mapping[str, Any]) -> bool:
    """Return whether `changes` keep the server of the `current` settings. A key is valid for one server."""
    return _get_server(current) == _get_server({**current, **changes})


def _get_server(settings: Mapping[str, Any]) -> tuple[str, str]:
    provider, base_url = (
        settings.get(name) or SETTINGS[name].metadata["default"] for name in _SERVER_SETTINGS
    )
    return provider.lower(), (base_url or "").rstrip("/")


def _is_key_valid(
    from_file: Mapping[str, Any], from_environment: Mapping[str, Any], settings: Mapping[str, Any]
) -> bool:
    """Return whether the stored `api_key` is for the server of `settings`."""
    if "api_key" not in from_environment:
        return can_keep_api_key(from_file, settings)
    # With no stored server, OPENDATASCI_API_KEY is the key of the server that the arguments name.
    stored = {**from_file, **from_environment}
    return stored.keys().isdisjoint(_SERVER_SETTINGS) or can_keep_api_key(stored, settings)


def save_settings(settings: Mapping[str, Any]) -> None:
    """Merge `settings` into the config file, which has mode 0600. A value of None removes a setting."""
    import tomli_w

    from_file = _load_file_settings()
    sources = (from_file, from_file | _load_environment_settings())
    if any(stored.get("api_key") and not can_keep_api_key(stored, settings) for stored in sources):
        raise ConfigError(
            "The setting applies to this kernel, but is not saved: your stored api_key would then be sent to "
            f"another server. Remove it from {get_config_path()} or OPENDATASCI_API_KEY first."
        )
    merged = _read_config_file() | dict(settings)
    content = tomli_w.dumps({name: value for name, value in merged.items() if value is not None})
    try:
        get_config_directory().mkdir(parents=True, exist_ok=True)
        replace_file(get_config_path(), content.encode(), mode=0o600)
    except OSError as error:
        raise ConfigError(f"The setting applies to this kernel, but could not be saved: {error}.") from None


def _read_config_file() -> dict[str, Any]:
    try:
        return tomllib.loads(get_config_path().read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise ConfigError(f"{get_config_path()} cannot be read: {error}. Repair or delete it.") from None
