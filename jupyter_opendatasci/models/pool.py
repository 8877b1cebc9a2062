"""A pool of the models that an agent has created."""

import asyncio
from typing import Any

from ..config import OpenDataSciConfig
from . import create_model
from .base import BaseChatModel


class ModelPool:
    """Caches one model for each combination of event loop and model settings."""

    def __init__(self) -> None:
        self._models: dict[tuple[Any, ...], BaseChatModel] = {}

    def get_model(self, config: OpenDataSciConfig) -> BaseChatModel:
        server = (config.provider, config.base_url, config.api_key, id(config.client), config.request_timeout)
        key = (asyncio.get_running_loop(), server, config.model, config.max_tokens)
        if key not in self._models:
            # Each `asyncio.run` leaves a closed loop, whose connections can be discarded but not closed.
            for stale_key in [key for key in list(self._models) if key[0].is_closed()]:
                self._models.pop(stale_key, None)
            self._models[key] = create_model(config)
        return self._models[key]

    async def aclose(self) -> None:
        loop = asyncio.get_running_loop()
        closing = [self._models.pop(key) for key in list(self._models) if key[0] is loop]
        await asyncio.gather(*(model.aclose() for model in closing))
