"""Character ranges of secrets in a text, and their replacement with the mask."""

from collections.abc import Iterable

from .names import MASK

type Span = tuple[int, int]


def mask_spans(text: str, spans: Iterable[Span]) -> str:
    """Replace each span of `text` with the mask. Overlapping spans share one mask."""
    parts: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start >= position:
            parts += [text[position:start], MASK]
        position = max(position, end)
    return "".join(parts) + text[position:] if parts else text


def strip_span(text: str, start: int, end: int) -> Span:
    """Narrow a span so that it excludes surrounding whitespace and one pair of quotes."""
    value = text[start:end]
    start += len(value) - len(value.lstrip())
    value = value.strip()
    end = start + len(value)
    is_quoted = len(value) >= 2 and value[0] == value[-1] and value[0] in "'\""
    return (start + 1, end - 1) if is_quoted else (start, end)
