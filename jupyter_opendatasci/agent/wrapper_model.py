"""The base class of models that decorate another model."""

from ..models.base import BaseChatModel


class WrapperModel(BaseChatModel):
    """Delegates to `wrapped`. A subclass implements `stream`."""

    def __init__(self, wrapped: BaseChatModel) -> None:
        self.wrapped, self.name, self.small = wrapped, wrapped.name, wrapped.small

    async def aclose(self) -> None:
        await self.wrapped.aclose()
