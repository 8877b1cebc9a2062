"""HMAC signatures that identify this user's records, like Jupyter's notebook trust signatures."""

import functools
import hmac
import json
import logging
import os
import secrets
from pathlib import Path
from typing import Any

from ..config import get_data_directory

_SECRET_BYTES = 32
_logger = logging.getLogger(__name__)


def compute_signature(value: Any) -> str:
    """Return the HMAC of the JSON `value`, independent of key order and number formatting."""
    # JavaScript serialises 1.0 as 1 and 1e20 as an integer, so every number is signed as a double.
    canonical = json.dumps(json.loads(json.dumps(value), parse_int=float), sort_keys=True)
    secret = _load_secret(get_data_directory() / "signing.secret")
    return hmac.new(secret, canonical.encode(), "sha256").hexdigest()


def is_signed(value: Any, signature: str) -> bool:
    return hmac.compare_digest(compute_signature(value).encode(), signature.encode())


@functools.cache
def _load_secret(path: Path) -> bytes:
    from filelock import FileLock

    new_secret = secrets.token_bytes(_SECRET_BYTES)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with (
            FileLock(path.with_suffix(".lock")),
            open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file,
        ):
            if len(stored_secret := file.read()) == _SECRET_BYTES:
                return stored_secret
            file.seek(0)
            file.truncate()
            file.write(new_secret)
    except OSError as error:
        _logger.info("The signing secret was not saved (%s); approvals end with this process", error.strerror)
    return new_secret
