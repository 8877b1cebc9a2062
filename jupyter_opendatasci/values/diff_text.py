"""Prepares text for display in a diff: escapes invisible characters, and shortens it around a difference."""

_LEADING_CONTEXT = 12


def escape_unprintable(text: str) -> str:
    """Escape control and bidirectional characters, which could hide or reorder the text around them."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def clip_text(text: str, width: int, other: str | None = None) -> str:
    """Shorten `text` to about `width` characters that include its first difference from `other`."""
    start = 0
    if other is not None and other != text:
        differences = (index for index, (a, b) in enumerate(zip(text, other, strict=False)) if a != b)
        shared_length = next(differences, min(len(text), len(other)))
        start = shared_length - _LEADING_CONTEXT if shared_length > width - _LEADING_CONTEXT else 0
    stop = start + width
    return "…" * bool(start) + escape_unprintable(text[start:stop]) + "…" * (len(text) > stop)
