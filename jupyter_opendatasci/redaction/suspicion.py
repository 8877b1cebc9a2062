"""The stricter check for sample values in the variable summary and in file profiles.

A false positive there loses only a sample, so any value that could be a secret is omitted.
"""

import re

from . import redact
from .known import KNOWN_SECRETS
from .names import NameClass, classify_name, contains_random_token, is_words

_CHECKED_LENGTH = 1_000
_SECRET_WORD = re.compile(r"pass(?:w|_w|phrase|code|e$)|secret(?!ar)|pwd|credential|api_?key", re.I)
_PASSWORD_SHAPE = re.compile(r"(?=.*[A-Za-z])(?=.*\d)(?=.*[!#$^&*@])[\w!#$%^&*@+-]{8,64}")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
_IDENTIFIER_NAME = re.compile(r"(?:^|[_ ]|uu|gu)ids?$", re.I)


def could_be_secret(name: str, text: str) -> bool:
    """Return whether `text`, stored under `name`, must not be quoted. `name` may be empty."""
    text, name_class = text[:_CHECKED_LENGTH], classify_name(name)
    if name_class >= NameClass.AMBIGUOUS or _SECRET_WORD.search(name[-200:]):
        return True
    if name_class is NameClass.WEAK and text and not is_words(text):
        return True
    if _UUID.fullmatch(text):
        return not _IDENTIFIER_NAME.search(name[-20:]) or KNOWN_SECRETS.contains_secret(text)
    return (
        contains_random_token(text)
        or bool(_PASSWORD_SHAPE.fullmatch(text))
        or KNOWN_SECRETS.contains_secret(text)
        or redact(text) != text
    )
