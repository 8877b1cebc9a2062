"""Pickles the value of a setting or a slot without the user's credentials."""

import functools
import os
import re
from typing import Any

from ...serialization.blobs import Blob
from ...serialization.credential_filter import (
    MIN_SECRET_LENGTH,
    CredentialFilteringPickler,
    find_named_secrets,
)
from ...workspace.base import BaseWorkspace
from .environment import split_environment


class StatePickler:
    def __init__(self, workspace: BaseWorkspace) -> None:
        self._workspace = workspace
        self.references: dict[int, str] = {}
        self.reads: set[str] = set()
        """The variables that the pickled functions and classes read."""
        self.is_reusable = True
        """False once a pickle contains a definition of the user's that may change while it stays equal."""

    @functools.cached_property
    def _secrets(self) -> set[Any]:
        _, withheld = split_environment(os.environ)
        named = find_named_secrets(self._workspace.get_visible_variables().items())
        return {text for text in (*named, *map(os.getenv, withheld)) if len(text or "") >= MIN_SECRET_LENGTH}

    def add_secrets(self, values_by_path: dict[str, Any]) -> None:
        """Withhold the credentials among `values_by_path` wherever they occur."""
        named = find_named_secrets((_get_last_name(path), value) for path, value in values_by_path.items())
        self._secrets.update(text for text in named if len(text) >= MIN_SECRET_LENGTH)

    def serialize(self, path: str, value: Any) -> Blob:
        """Pickle `[{name: value}]`, so that `value` is withheld if `path` ends in a credential's name."""
        secrets = set(self._secrets)
        while True:
            pickler = CredentialFilteringPickler(self._workspace.globals, self.references, secrets)
            chunks = pickler.serialize([{_get_last_name(path): value}])
            if not (missed := pickler.find_missed_secrets()):
                break
            secrets |= missed
        self.reads |= pickler.name_usage.reads
        self.is_reusable &= not pickler.name_usage.reads
        return Blob.from_chunks(chunks)


def _get_last_name(path: str) -> str:
    return str(["", *re.findall(r"[\w-]+", path)][-1])
