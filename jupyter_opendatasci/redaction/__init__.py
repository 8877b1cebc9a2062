"""Masks secrets in every request and stored record.

The rule modules are imported on first use, because compiling their patterns would slow `%load_ext`.
"""

import functools
import os
import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct, structs

from ..messages import Image, Message
from .known import KNOWN_SECRETS
from .names import MASK as MASK
from .names import NAME_KEYWORDS
from .names import is_secret_name as is_secret_name
from .spans import Span, mask_spans

_KEYWORDS = NAME_KEYWORDS.split("|")
_PYTHON_TEXT = re.compile(
    r"""#(.*)|^[ \t]*[!%](.*)|'{3}((?s:.*?))(?:'{3}|\Z)|"{3}((?s:.*?))(?:"{3}|\Z)"""
    r"""|'((?:\\.|[^'\\\n])*+)'?|"((?:\\.|[^"\\\n])*+)"?""",
    re.M,
)
"""Comments, magics and string literals: the parts of Python code that can hold text in another syntax."""
_CONNECTION_PARAMETER = re.compile(r"(?:[?&]|; ?|\b(?:host|user|dbname|port)=[^\s,]{1,200} )[\w-]{1,40}=\Z")


def register_secret(value: str) -> None:
    """Mask `value` from now on, unless it is so short that it would match ordinary words."""
    KNOWN_SECRETS.add_credential(value)


def register_environment_secrets() -> None:
    """Mask the credentials that are in the environment now. Each turn calls this as it starts."""
    for name in list(os.environ):
        if is_secret_name(name) and not os.path.isabs(value := os.environ.get(name, "")):
            register_secret(value)


_register_environment_once = functools.cache(register_environment_secrets)


def redact(text: str) -> str:
    """Return `text` with its keys, tokens and passwords masked."""
    return mask_spans(text, [*_find_unlabelled_secrets(text), *_find_labelled_secrets(text)])


def redact_code(code: str) -> str:
    """Return Python `code` with its secrets masked. `password = value` assigns a variable, and is kept."""
    from .assignments import find_assigned_secrets

    spans = list(_find_unlabelled_secrets(code))
    if _has_keyword(code):
        spans += find_assigned_secrets(code, quoted_only=True)
        for match in _PYTHON_TEXT.finditer(code):
            offset, content = match.start(match.lastindex or 0), match[match.lastindex or 0]
            spans += [(offset + start, offset + end) for start, end in _find_labelled_secrets(content)]
    return mask_spans(code, spans)


def contains_credential(text: str) -> bool:
    """Return whether `text` has a configured credential, a known key format or a secret's quoted literal.

    This is narrower than `redact`: it leaves out the rules whose false positives would be ordinary data.
    """
    from .assignments import find_assigned_secrets
    from .formats import find_formatted_secrets

    _register_environment_once()
    has_known_secret = any(secret in text for secret in tuple(KNOWN_SECRETS.credentials))
    if has_known_secret or any(find_formatted_secrets(text)):
        return True
    return _has_keyword(text) and any(
        text[start - 1] in "'\"" or _CONNECTION_PARAMETER.search(text[max(0, start - 300) : start])
        for start, _ in find_assigned_secrets(text)
    )


def redact_field(name: object, text: str) -> str:
    """Redact the field `name` of a record or of a tool call's arguments."""
    return redact_code(text) if name == "code" else redact(text)


def redact_value[T](value: T) -> T:
    """Return `value`, a struct or nested container, with every string redacted. A message is memoised."""
    result: Any = value
    if isinstance(value, str):
        result = redact(value)
    elif isinstance(value, Message):
        result = _redact_message(value)
    elif isinstance(value, list):
        result = [redact_value(item) for item in value]
    elif isinstance(value, dict):
        result = {k: redact_field(k, v) if isinstance(v, str) else redact_value(v) for k, v in value.items()}
    elif isinstance(value, Struct) and not isinstance(value, Image):
        result = structs.replace(value, **redact_value(structs.asdict(value)))
    return result  # type: ignore[no-any-return]


def _find_unlabelled_secrets(text: str) -> Iterator[Span]:
    from .formats import find_formatted_secrets

    _register_environment_once()
    if text:
        yield from KNOWN_SECRETS.find_spans(text)
        yield from find_formatted_secrets(text)


def _find_labelled_secrets(text: str) -> Iterator[Span]:
    from .assignments import find_assigned_secrets
    from .tables import find_column_secrets

    if _has_keyword(text):
        yield from find_assigned_secrets(text)
        yield from find_column_secrets(text)


def _has_keyword(text: str) -> bool:
    lowered = text.lower()
    return any(keyword in lowered for keyword in _KEYWORDS)


def _redact_message(message: Message) -> Message:
    memo, secret_count = message.__dict__, len(KNOWN_SECRETS)
    if memo.get("secret_count") != secret_count:
        fields = {name: value for name, value in structs.asdict(message).items() if name != "native"}
        masked = redact_value(fields)
        # `native` is dropped from a masked message: its blocks repeat the text and cannot be edited.
        memo["masked"] = None if masked == fields else Message(**masked)
        memo["secret_count"] = secret_count
    return memo["masked"] or message
