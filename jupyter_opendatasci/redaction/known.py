"""The secret values that this process has seen, which are masked wherever they appear."""

import re
from collections.abc import Iterator

from .names import MASK, NameClass, classify_name, is_words
from .spans import Span

MIN_DISTINCT_LENGTH = 8
"""A shorter value could be part of ordinary text, so it is matched only as a whole word."""
MAX_VARIABLE_SECRETS = 500
"""Further values are matched as tokens, which keeps the time linear in the text."""

_MIN_LENGTH = 3
_MIN_TOKEN_LENGTH = 6
_TOKEN = re.compile(r"""[^\s'",;<>|()\[\]{}]+""")
# Default passwords that are also ordinary words, and words that the stored format uses as values.
_COMMON_WORDS = re.compile(
    "password|passwd|secret|token|admin|root|test|default|example|postgres|mysql|redis"
    "|system|user|assistant|tool|sandbox|kernel|variable|file|created|replaced|deleted|kept|full|schema"
    "|running|paused|done|failed|stopped|undone|work|plan|review|cell|chat|worker|library|stdout|stderr"
    "|display|result|error|ask|apply|load|read|unconfined|edit|confirm|allow|deny",
    re.I,
)


class KnownSecrets:
    def __init__(self) -> None:
        self.credentials: set[str] = set()
        """Secrets from the environment and the settings."""
        self.variables: set[str] = set()
        """Secrets from the user's variables, modules and config files."""
        self.tokens: set[str] = set()
        """Secrets from the secret-named columns of the user's tables."""
        self.schema_names: set[str] = set()
        """Variable and column names, which stay unmasked even if a password is the same word."""

    def __len__(self) -> int:
        return len(self.credentials) + len(self.variables) + len(self.tokens)

    def clear_discovered(self) -> None:
        """Remove the secrets and names discovered in the user's variables and files."""
        self.variables, self.tokens, self.schema_names = set(), set(), set()

    def add_credential(self, value: str) -> None:
        if len(value) >= MIN_DISTINCT_LENGTH and value != MASK:
            self.credentials.add(value)

    def add_variable(self, value: str) -> None:
        value = value.strip()
        if len(value) < _MIN_LENGTH or _COMMON_WORDS.fullmatch(value) or value in MASK:
            return
        if len(self.variables) >= MAX_VARIABLE_SECRETS:
            self.add_cell(value)
        else:
            self.variables.add(value)

    def add_cell(self, value: str) -> None:
        """Add the table cell `value` unless it is a word or a number, which other columns can contain."""
        if len(value) < _MIN_TOKEN_LENGTH or value.isdigit() or value.isalpha():
            return
        if not (is_words(value) and classify_name(value) is not NameClass.ORDINARY):
            self.tokens.add(value)

    def list_values(self) -> list[str]:
        """Return the secrets that code can have quoted, in a stable order."""
        return sorted(self.credentials | self.variables)

    def contains_secret(self, text: str) -> bool:
        """Return whether `text` contains a known secret of any length, even inside a word."""
        return any(secret in text for secret in (*self.credentials, *self.variables))

    def find_spans(self, text: str) -> Iterator[Span]:
        # The tuple is a snapshot: the kernel's thread adds values while the event loop redacts.
        for secret in (*self.credentials, *(self.variables - self.schema_names)):
            start = text.find(secret)
            while start >= 0:
                end = start + len(secret)
                if secret in self.credentials or _is_occurrence(secret, text, start, end):
                    yield start, end
                start = text.find(secret, end)
        if self.tokens:
            yield from (match.span() for match in _TOKEN.finditer(text) if match[0] in self.tokens)


def _is_occurrence(secret: str, text: str, start: int, end: int) -> bool:
    """Return whether the match at `start` is the secret, and not part of a longer word or number."""
    is_plain = secret.isdigit() or (secret.isalpha() and (secret.islower() or secret.istitle()))
    if len(secret) >= MIN_DISTINCT_LENGTH and not is_plain:
        return True
    before, after = text[max(0, start - 1) : start], text[end : end + 1]
    if secret.isdigit() and before == ".":
        return False
    return not any(character.isalnum() or character == "_" for character in before + after)


KNOWN_SECRETS = KnownSecrets()
