"""Decides which of the user's environment variables the sandbox receives."""

import functools
import itertools
import os
import re
from collections.abc import Mapping

from ...redaction import contains_credential, is_secret_name
from ...redaction.known import KNOWN_SECRETS
from ...redaction.suspicion import could_be_secret
from ...sandbox.environment import build_executable_path, is_inherited_variable, is_sandbox_variable

_FLAG_PATTERN = re.compile(r"(?i)|\d{1,3}|true|false|yes|no|on|off")
_DIRECTORY_VARIABLES = ("PWD", "OLDPWD")


def split_environment(environment: Mapping[str, str]) -> tuple[dict[str, str], set[str]]:
    """Return the variables of `environment` to send, and the names of those that may be credentials."""
    secret_count = len(KNOWN_SECRETS)
    variables = {name: value for name, value in environment.items() if not is_sandbox_variable(name)}
    withheld = {name for name, value in variables.items() if _is_credential(name, value, secret_count)}
    sent = {name: value for name, value in variables.items() if name not in withheld}
    return sent | {"PATH": build_executable_path()}, withheld


@functools.lru_cache(maxsize=4096)
def _is_credential(name: str, value: str, secret_count: int) -> bool:
    """Err towards True, since reading a withheld variable is an error. `secret_count` expires the cache."""
    if is_inherited_variable(name) or name == "PATH" or not value:
        return False
    if contains_credential(value):
        return True
    if os.path.isabs(value) and (name in _DIRECTORY_VARIABLES or os.path.exists(value.split(os.pathsep)[0])):
        return False
    if _FLAG_PATTERN.fullmatch(value):
        return is_secret_name(name)
    # A qualifier may follow the word that marks a secret, as in API_KEY_CRM.
    prefixes = itertools.accumulate(name.split("_"), lambda prefix, word: f"{prefix}_{word}")
    return any(map(is_secret_name, prefixes)) or could_be_secret(name, value)
