"""Content fingerprints, which are equal for equal values in any process and are stored in notebooks."""

import logging
from typing import Any

from ..modules import resolve_lazy_import
from ..type_info import get_class_name
from .digest import RecursiveHasher

_logger = logging.getLogger(__name__)


def try_fingerprint(value: Any) -> str:
    """Return 32 hex digits, or "" if `value` has no readable state, such as a connection or a generator."""
    return _hash_value(RecursiveHasher(), value)


def fingerprint_with_caches(value: Any) -> tuple[str, str]:
    """Return `try_fingerprint(value)`, and a fingerprint of the caches that it ignores."""
    hasher = RecursiveHasher()
    fingerprint = _hash_value(hasher, value)
    # An entry that has no readable state must not hide a change to another one.
    digests = [_hash_value(hasher, entry) for entry in list(hasher.caches)]
    return fingerprint, hasher.hash_items(digests).hex() if digests else ""


def _hash_value(hasher: RecursiveHasher, value: Any) -> str:
    try:
        return hasher.hash_value(resolve_lazy_import(value)).hex()
    except Exception as error:  # Reading an object's state runs its __reduce__, which may raise anything.
        _logger.debug("Cannot fingerprint a %s: %s", get_class_name(type(value)), type(error).__name__)
        return ""


def is_opaque(fingerprint: str) -> bool:
    return fingerprint.startswith("opaque")


def compute_fingerprint(value: Any) -> str:
    """Return the fingerprint of `value`, or "opaque <class name>" if it has no readable state."""
    return try_fingerprint(value) or describe_opaque(value)


def describe_opaque(value: Any) -> str:
    return f"opaque {get_class_name(type(value))}"
