"""Checks the numbers in an answer against the outputs of executed code."""

import re
from collections.abc import Iterable

from .claims import find_claims
from .evidence import Evidence


def find_unbacked_numbers(answer: str, sources: Iterable[str], prompts: Iterable[str]) -> list[str]:
    """Return the numbers of a Markdown answer that have no source, as written and in order.

    `sources` are executed outputs, newest first, and are read only until every number is backed.
    A number in `prompts` is an input, not a result: the answer may repeat it, but not round it.
    """
    if not re.search(r"\d", answer):
        return []
    claims = find_claims(answer)
    for texts, check in ((prompts, Evidence.contains_claim), (sources, Evidence.supports_claim)):
        unread = iter(texts)
        while claims and (text := next(unread, None)) is not None:
            evidence = Evidence(text)
            claims = [claim for claim in claims if not check(evidence, claim)]
    return list(dict.fromkeys(claim.text for claim in claims))
