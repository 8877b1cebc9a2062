"""Classifies names by how strongly they indicate a secret, and the values stored under those names."""

import functools
import itertools
import re
from enum import IntEnum

MASK = "[redacted]"
NAME_KEYWORDS = "pass|pw|secret|key|token|cred|auth|cookie|salt|pin|sig"
"""A regular expression that is found in every name that `classify_name` does not rate as `ORDINARY`."""
MAX_NAME_LENGTH = 80


class NameClass(IntEnum):
    """How strongly a name indicates a secret, which decides how much evidence its value must add."""

    ORDINARY = 0
    WEAK = 1
    """Such as `key` or `sort_key`: only a random-looking value is a secret."""
    AMBIGUOUS = 2
    """Such as `token` or `credential`: words, numbers and short codes are data."""
    CERTAIN = 3
    """Such as `password` or `OPENAI_KEY`: every value but a placeholder is a secret."""


_SERVICES = (
    "openai|anthropic|claude|gemini|cohere|groq|mistral|hf|huggingface|github|gh|gitlab|slack|stripe|aws|azure"
    "|gcp|databricks|snowflake|wandb|kaggle|mapbox|twilio|sendgrid|telegram|discord|pypi|npm|jira|vault"
)
_QUALIFIERS = (
    r"(?:_?\d++|_(?:prod|production|dev|test|staging|old|new|value|str|text|plain|hash|b64|base64))*"
)
_CERTAIN = re.compile(
    r"(?:pass_?(?:word|wd|phrase)|(?:^|_)(?:passcode|secret|(?<=_)pwd?"
    rf"|(?:api|access|secret|private|signing|encryption|subscription|license|master|{_SERVICES})_?key"
    rf"|(?:api|access|auth|bearer|refresh|session|sas|oauth|private|secret|bot|{_SERVICES})_?token"
    r"|(?:client|app|api|jwt)secret|api_?keys"
    r"|(?:db|database|sql|mysql|pg|postgres|redis|mongo|smtp|mail|email|ftp|sftp|ssh|ldap|proxy|admin|root|user)"
    rf"_?(?:pass|pwd?))){_QUALIFIERS}$|^pwd$"
)
_AMBIGUOUS = re.compile(
    rf"(?:^|_)(?:token|pass|pw|secrets|passwords|credentials?|creds|authorization|account_?key){_QUALIFIERS}$"
)
_WEAK = re.compile(rf"(?:^|_)(?:keys?|auth|cookies?|salt|pin|sig|signature){_QUALIFIERS}$")
_ORDINARY = re.compile(
    r"^(?:has|is|n|num|use|needs?|requires?|show|ask|min|max|mean|avg)_"
    r"|(?:^|_)(?:pad|eos|bos|unk|sep|cls|mask|start|end|stop)_token$"
    r"|(?:^|_)(?:first|second|last|forward|backward|single|low|high|band)_pass$"
)
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[-. ]")

_PLACEHOLDER = re.compile(
    r"\$?\{.*\}|\$[A-Za-z_]+|\$\(.*|%\(?\w*\)?s|%\w+%|<[\w /|'-]*>|[\W_]*|[xX]{3,}|your[ _-].*"
    r"|none|null|nil|nan|nat|n/a|true|false|yes|no",
    re.I,
)
_TYPE_NAME = re.compile(
    r"(?:(?:large_)?str(?:ing)?|bytes|object|category|bool(?:ean)?|u?int\d*|float\d*|[iuf](?:8|16|32|64)|text"
    r"|(?:var)?char|integer|list|dict|tuple|any|secretstr|datetime\d*|dataframe|series|ndarray)(?:[\[(].*)?",
    re.I,
)
_WORDS = re.compile(r"[^\W\d_]+(?:[ _.'/-]+(?:[^\W\d_]+|\d{1,4}))*")
_NUMBER = re.compile(r"[-+]?[\d,]*\.?\d+(?:e[-+]?\d+)?%?")
_ALPHANUMERIC_RUN = re.compile(r"[A-Za-z0-9]{16,200}")
_MIN_SECRET_DIGITS = 4


@functools.lru_cache(maxsize=32_768)
def classify_name(name: str) -> NameClass:
    """Classify the `name` of a variable, attribute, setting, header or column."""
    words = _WORD_BREAK.sub("_", name[-MAX_NAME_LENGTH:].strip()).lower().strip("_")
    if _ORDINARY.search(words):
        return NameClass.ORDINARY
    if _CERTAIN.search(words):
        return NameClass.CERTAIN
    if _AMBIGUOUS.search(words):
        is_constant = name.isupper() and words.endswith(("token", "_pass"))
        return NameClass.CERTAIN if is_constant else NameClass.AMBIGUOUS
    return NameClass.WEAK if _WEAK.search(words) else NameClass.ORDINARY


def is_secret_name(name: str) -> bool:
    """Return whether a variable, key or setting called `name` is likely to hold a credential."""
    return classify_name(name) >= NameClass.AMBIGUOUS and name not in ("PWD", "pwd", "pass")


def is_secret_value(name: str, value: str) -> bool:
    """Return whether `value` is a secret, given the `name` that it is stored under."""
    name_class = classify_name(name)
    is_working_directory = name.lower() == "pwd" and value.startswith("/")
    if not name_class or is_working_directory or is_placeholder(value):
        return False
    if _NUMBER.fullmatch(value[:40]):
        return name_class is NameClass.CERTAIN and value.isdigit() and len(value) >= _MIN_SECRET_DIGITS
    if name_class is NameClass.CERTAIN:
        return True
    if name_class is NameClass.WEAK or name.lower().replace("_", "").endswith("accountkey"):
        return contains_random_token(value)
    if is_words(value):
        return contains_random_token(value) or (len(value) >= 12 and value.count("-") >= 2)
    return len(value) >= 6 and any(map(str.isalpha, value)) and (len(value) >= 24 or _has_digit(value))


def is_placeholder(value: str) -> bool:
    """Return whether `value` is a template field, a missing value, a type's name or already masked."""
    value = value.strip()
    return MASK in value or bool(_PLACEHOLDER.fullmatch(value)) or is_type_name(value)


def is_type_name(value: str) -> bool:
    return bool(_TYPE_NAME.fullmatch(value))


def is_words(value: str) -> bool:
    """Return whether `value` reads as words or as an identifier made of words, such as `sales_2024`."""
    return bool(_WORDS.fullmatch(value))


def contains_random_token(text: str) -> bool:
    """Return whether `text` has a run of 16 or more characters that alternates like generated output."""
    for run in _ALPHANUMERIC_RUN.findall(text):
        digit_switches = sum(a.isdigit() != b.isdigit() for a, b in itertools.pairwise(run))
        case_switches = sum(a.islower() and b.isupper() for a, b in itertools.pairwise(run))
        if digit_switches >= 4 or (digit_switches + case_switches) * 4 > len(run):
            return True
    return False


def _has_digit(value: str) -> bool:
    return any(map(str.isdigit, value))
