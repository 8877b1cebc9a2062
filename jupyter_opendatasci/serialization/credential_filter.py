"""Removes the user's credentials from the values that are sent to the sandbox."""

import copy
import functools
import re
import types
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from ..code_analysis.code_constants import find_constant_bindings
from ..code_analysis.name_usage import find_query_names
from ..redaction import contains_credential, is_secret_name, redact_code
from ..redaction.names import NameClass, classify_name
from ..values.handles import describe_handle
from ..values.shared_objects import SharedObjects
from ..values.type_info import get_mro_names
from .pickler import NamespacePickler
from .record_detection import find_record_ids
from .withheld import CREDENTIAL, WITHHELD_PREFIX, Withheld

# These names are common in text processing and in test results, so the value is checked too.
_AMBIGUOUS_NAME_PATTERN = re.compile(r"(?i)(?:token|pass)$")
_TOKEN_PATTERN = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\S{8,}|\S{24,}")
_MAX_DIRECT_SEARCHES = 50
_API_CLIENT_PATTERN = re.compile(
    r"(?:anthropic|openai|cohere|groq|mistralai|boto3|botocore|azure|google|databricks|httpx2?|requests|aiohttp"
    r"|huggingface_hub|slack_sdk|github|stripe)\.\w*(?:Client|Session|Credentials?|Auth|Api|Github)"
)
MIN_SECRET_LENGTH = 8
"""A shorter credential is matched only by its name, because its value could be an ordinary word."""


def get_transfer_restriction(value: Any) -> str | None:
    """Return a description of `value` if values of its type must stay in the kernel, else None."""
    names = get_mro_names(value)
    if "os._Environ" in names:
        return "the environment"
    is_client = any(map(_API_CLIENT_PATTERN.fullmatch, names))
    return describe_handle(value) or ("an API client" if is_client else None)


def find_named_secrets(pairs: Iterable[tuple[Any, Any]]) -> Iterator[str | bytes]:
    """Yield the strings in the `(name, value)` `pairs` whose name indicates a credential."""
    for name, value in pairs:
        if type(name) is not str or not issubclass(type(value), str | bytes | dict | tuple | list):
            continue
        if not (is_secret_name(name) or name.lower() == "auth"):
            continue
        items = value.values() if type(value) is dict else value if type(value) in (tuple, list) else [value]
        is_certain = not _AMBIGUOUS_NAME_PATTERN.search(name) or classify_name(name) is NameClass.CERTAIN
        for text in items if len(items) <= 20 else ():
            is_text = issubclass(type(text), str | bytes) and text
            if is_text and (is_certain or _TOKEN_PATTERN.fullmatch(str(text))):
                yield text


def _is_data_field(name: str) -> bool:
    """Return whether a field called `name` holds data when it belongs to a record."""
    # Upper case marks a constant in code, but it is also how many databases spell column names.
    return classify_name(name.lower() if name.isupper() else name) is not NameClass.CERTAIN


def _get_fields(value: Any) -> Iterable[tuple[Any, Any]]:
    """Return the `(name, value)` pairs of a dict, a named tuple, a dataclass or a function's defaults."""
    cls = type(value)
    if issubclass(cls, dict):
        return dict.items(value)
    if issubclass(cls, tuple):
        return zip(getattr(cls, "_fields", ()), value, strict=False)
    if cls is types.FunctionType:
        code = value.__code__
        parameters = reversed(code.co_varnames[: code.co_argcount])
        return zip(parameters, reversed(value.__defaults__ or ()), strict=False)
    return [(name, getattr(value, name, None)) for name in vars(cls).get("__dataclass_fields__", ())]


def _has_secret_constant(code: types.CodeType) -> bool:
    bindings = ((name, constant) for name, constant, _ in find_constant_bindings(code))
    nested = (constant for constant in code.co_consts if type(constant) is types.CodeType)
    return any(find_named_secrets(bindings)) or any(map(_has_secret_constant, nested))


def _mask_secrets(value: Any, secrets: Collection[str | bytes]) -> Any:
    """Return `value`, a string or a flat container, with a placeholder for each of `secrets`."""

    def mask_item(item: Any) -> Any:
        return Withheld(CREDENTIAL) if issubclass(type(item), str | bytes) and item in secrets else item

    if type(value) is dict:
        return {key: mask_item(item) for key, item in value.items()}
    return type(value)(map(mask_item, value)) if type(value) in (list, tuple) else mask_item(value)


def _replace_fields(value: Any, replacements: dict[str, Any]) -> Any:
    """Return a shallow copy of a dict, a named tuple or a dataclass, with `replacements` by field name."""
    if issubclass(type(value), tuple):
        return tuple.__new__(type(value), [replacements.get(name, item) for name, item in _get_fields(value)])
    result = copy.copy(value)
    if result is value:
        raise TypeError(f"copy.copy() does not copy {type(value).__name__}, so it cannot be masked.")
    set_field = dict.__setitem__ if issubclass(type(value), dict) else object.__setattr__
    for name, replacement in replacements.items():
        set_field(result, name, replacement)
    return result


def _create_substring_matcher(secrets: set[str]) -> Callable[[str], bool]:
    """Return a test for whether a text contains any of `secrets`, in time independent of their number."""
    if len(secrets) <= _MAX_DIRECT_SEARCHES:
        return lambda text: any(secret in text for secret in secrets)
    lengths_by_prefix = defaultdict(set)
    for secret in secrets:
        lengths_by_prefix[secret[:MIN_SECRET_LENGTH]].add(len(secret))
    return lambda text: any(
        text[start : start + length] in secrets
        for start in range(len(text) - MIN_SECRET_LENGTH + 1)
        for length in lengths_by_prefix.get(text[start : start + MIN_SECRET_LENGTH], ())
    )


class CredentialFilteringPickler(NamespacePickler):
    """Replaces credentials and handles at any depth of a value with placeholders.

    A credential is replaced in the field that names it. One of at least `MIN_SECRET_LENGTH` characters is
    also added to `secrets`, which are replaced wherever they occur.
    """

    def __init__(
        self, namespace: Mapping[str, Any], references: Mapping[int, str], secrets: set[Any]
    ) -> None:
        super().__init__(namespace, references)
        self.secrets = secrets
        self.has_withheld = False
        self._strings: set[str] = set()
        self._restrictions: dict[type, str | None] = {}
        self._roots: list[Any] = []
        self._masked_copies: dict[int, tuple[Any, Any]] = {}
        """By id, each original and its copy. Holding the original keeps its id from being reused."""

    def serialize(self, value: Any) -> list[Any]:
        # The position of a shared object in its holder decides whether it is a record.
        self._roots = [root for root in value if type(root) is not SharedObjects]
        return super().serialize(value)

    def get_source(self, function: types.FunctionType) -> str:
        """Return the source of `function` with secrets masked, or "" if its constants include one."""
        defaults = [*_get_fields(function), *(function.__kwdefaults__ or {}).items()]
        if _has_secret_constant(function.__code__) or any(find_named_secrets(defaults)):
            return ""
        source = super().get_source(function)
        masked = redact_code(source)
        return masked if masked.count("\n") == source.count("\n") else ""

    def persistent_id(self, value: Any) -> Any:
        cls = type(value)
        if cls is float or cls is int:
            return None
        if cls is str or cls is bytes:
            if value in self.secrets:
                return self._withhold_value(CREDENTIAL)
            if cls is str:
                self._strings.add(value)
            return None
        if reference := self.references.get(id(value)):
            return reference
        if cls is list or cls is tuple:
            return None
        if cls is Withheld:
            return self._withhold_value(CREDENTIAL)
        if cls not in self._restrictions:
            self._restrictions[cls] = get_transfer_restriction(value)
        if restriction := self._restrictions[cls]:
            return self._withhold_value(restriction)
        if self.secrets and issubclass(cls, dict | set | frozenset) and self._has_secret_key(value):
            # A placeholder cannot be hashed, so the collection could not be loaded.
            return self._withhold_value("a collection with a credential among its keys")
        if id(value) not in self._masked_copies:
            masked = self._mask_code(value) if cls is types.CodeType else self._mask_fields(value)
            if masked is None:
                return None
            self._masked_copies[id(value)] = value, masked
        return self._masked_copies[id(value)][1]

    @functools.cached_property
    def _record_ids(self) -> set[int]:
        return find_record_ids(self._roots, list(self.namespace.values()))

    def _has_secret_key(self, keys: Iterable[Any]) -> bool:
        return any(
            key in self.secrets if type(key) in (str, bytes) else self._has_secret_key(key)
            for key in keys
            if type(key) in (str, bytes, tuple)
        )

    def _mask_fields(self, value: Any) -> Any:
        """Return a copy of `value` without the credentials in its fields, or None if it needs no copy."""
        replacements = {}
        for name, item in _get_fields(value):
            if type(name) is not str or not (secrets := list(find_named_secrets([(name, item)]))):
                continue
            if type(value) is types.FunctionType:
                # A function is pickled with its state, so its defaults are replaced by value.
                self.secrets.update(secrets)
            elif not (_is_data_field(name) and id(value) in self._record_ids):
                replacements[name] = self._mask_value(name, item, secrets)
        return _replace_fields(value, replacements) if replacements else None

    def _mask_code(self, code: types.CodeType) -> types.CodeType | None:
        """Return a copy of `code` without the credentials among its constants, or None if it has none."""
        replacements: dict[int, Any] = {}
        all_secrets: set[str | bytes] = set()
        for name, constant, is_assignment in find_constant_bindings(code):
            secrets = list(find_named_secrets([(name, constant)]))
            if not is_assignment and _is_data_field(name) and type(constant) is not tuple:
                # As in `{"credential": "MD"}` or `rename(columns={"account_key": "account_id"})`.
                secrets = [secret for secret in secrets if _TOKEN_PATTERN.fullmatch(str(secret))]
            if secrets:
                all_secrets.update(secrets)
                replacements[id(constant)] = self._mask_value(name, constant, secrets)
        if not replacements:
            return None
        # Constant folding can leave an item of a tuple in `co_consts` as an unused constant of its own.
        constants = _mask_secrets(code.co_consts, all_secrets)
        return code.replace(co_consts=tuple(replacements.get(id(item), item) for item in constants))

    def _mask_value(self, name: str, value: Any, secrets: list[str | bytes]) -> Any:
        # The password "password" must not mask the key that names it.
        self.secrets.update(text for text in secrets if len(text) >= MIN_SECRET_LENGTH and text != name)
        return _mask_secrets(value, secrets)

    def _withhold_value(self, description: str) -> str:
        self.has_withheld = True
        return WITHHELD_PREFIX + description

    def find_missed_secrets(self) -> set[str]:
        """Return the strings that `serialize` pickled although they contain a credential."""
        known = {s for s in self.secrets if isinstance(s, str) and len(s) >= MIN_SECRET_LENGTH}
        contains_known_secret = _create_substring_matcher(known)

        def contains_secret(text: str) -> bool:
            return contains_credential(text) or contains_known_secret(text)

        # One scan of all the text, because a scan for each of a million strings is slow.
        candidates = [text for text in self._strings if len(text) >= MIN_SECRET_LENGTH]
        return set(filter(contains_secret, candidates)) if contains_secret("\n".join(candidates)) else set()

    def record_query_names(self) -> None:
        """Record the variables that SQL strings such as "select * from df" name as reads."""
        if len(self._strings) <= 100:
            self.name_usage.reads.update(name for text in self._strings for name in find_query_names(text))
