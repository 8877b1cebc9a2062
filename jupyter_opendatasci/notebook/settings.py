"""The settings of one kernel: `%agent config` overrides on top of the environment and the config file."""

from functools import cached_property
from typing import Any

from ..config import OpenDataSciConfig, can_keep_api_key, parse_setting
from ..redaction import register_secret
from .signals import Signal


class KernelSettings:
    def __init__(self) -> None:
        self.overrides: dict[str, Any] = {}
        self.config = OpenDataSciConfig()  # An invalid setting makes `%load_ext` fail.
        self.changed: Signal[[]] = Signal()

    @cached_property
    def config(self) -> OpenDataSciConfig:
        return OpenDataSciConfig(**self.overrides)

    def reload(self) -> None:
        """Read the environment and the config file again when `config` is next used."""
        vars(self).pop("config", None)

    def update(self, **settings: Any) -> None:
        """Override `settings` in this kernel, and reset the settings that belong to the previous server."""
        changes = {name: parse_setting(name, value) for name, value in settings.items()}
        if changes.get("provider", self.config.provider) != self.config.provider:
            changes = {"model": None, "base_url": None} | changes
        if not can_keep_api_key(vars(self.config), changes):
            changes = {"api_key": None} | changes
        register_secret(changes.get("api_key") or "")
        self.overrides |= changes
        self.reload()
        self.changed.emit()
