"""Computes the cost of a response from the offline tables of genai-prices."""

import contextlib
import logging
from typing import TYPE_CHECKING

from msgspec import structs

from ..messages import Usage

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

_logger = logging.getLogger(__name__)


class Price:
    """The price of one model. The constructor loads the tables, which is slow, so call it in a thread."""

    def __init__(self, model: str, base_url: str, provider_id: str) -> None:
        import genai_prices

        self._quote: PriceCalculation | None = None
        # For an unlisted `base_url`, such as a gateway, the price of `provider_id` keeps `max_cost` working.
        for provider in ({"provider_api_url": base_url}, {"provider_id": provider_id}):
            with contextlib.suppress(LookupError):
                self._quote = genai_prices.calc_price(genai_prices.Usage(), model, **provider)  # type: ignore[call-overload]
                break

    def add_cost(self, usage: Usage, cache_write_1h_tokens: int) -> Usage:
        """Return a copy of `usage` with its cost, which is None if the price or token counts are unknown."""
        import genai_prices

        counts, cost = structs.asdict(usage), None
        del counts["cost"]
        if self._quote and usage.input_tokens > 0:
            tokens = genai_prices.Usage(**counts, cache_write_1h_tokens=cache_write_1h_tokens)
            try:
                cost = float(self._quote.model.calc_price(tokens, self._quote.provider).total_price)
            except ValueError:
                _logger.info("The cost is unknown because the server's token counts are inconsistent")
        return structs.replace(usage, cost=cost)
