"""The sandbox's variables: the loaded payloads, and the names that the open turn was sent.

Each turn starts with an empty namespace. A payload stays loaded only while it is known to be unchanged.
"""

import contextlib
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ...code_analysis.identifiers import is_variable
from ...serialization.blobs import Blob
from ...serialization.pickler import deserialize
from ...serialization.withheld import WITHHELD_PREFIX, Withheld
from ...values.fingerprint import fingerprint_with_caches, try_fingerprint
from ...values.object_graph import has_identity, is_table
from ...values.parts import PartSnapshot, is_part
from ..protocol import PayloadInfo, ValueRef


@dataclass
class LoadedPayload:
    values: list[Any]
    fingerprints: list[str]
    """The fingerprints of `values` when they were loaded."""
    dependencies: list[str]
    created_in_sandbox: bool
    """An earlier turn created the values, so they may share memory with any other payload."""
    is_reloadable: bool = True
    is_unverified: bool = False
    cache_fingerprints: list[str] | None = None
    """The fingerprints of the caches in the user's `values` when they were loaded."""

    def __post_init__(self) -> None:
        self._snapshots = {index: PartSnapshot(v) for index, v in enumerate(self.values) if is_part(v)}

    def replace_value(self, index: int, equal_value: Any) -> None:
        self.values[index] = equal_value
        if index in self._snapshots:
            self._snapshots[index] = PartSnapshot(equal_value)

    def has_replaced_part(self, index: int) -> bool:
        return index in self._snapshots and not self._snapshots[index].is_current(self.values[index])


class GuestNamespace:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        self.root = os.getcwd()
        self._initial_globals = dict(namespace)
        self.payloads: dict[str, LoadedPayload] = {}
        self.sent_variables: dict[str, ValueRef] = {}
        self.used_keys: set[str] = set()
        """The keys of the payloads that this turn's code can reach."""
        self.fingerprints: dict[int, tuple[Any, str, str]] = {}
        """The values fingerprinted since the last step, each with its two fingerprints, by id."""

    def get_variables(self) -> dict[str, Any]:
        items = (item for item in list(self.namespace.items()) if is_variable(item[0]))
        return {name: value for name, value in items if self._initial_globals.get(name, self) is not value}

    def get_value(self, ref: ValueRef) -> Any:
        return self.payloads[ref[0]].values[ref[1]]

    def list_refs(self, keys: Iterable[str]) -> list[ValueRef]:
        return [(key, index) for key in keys for index in range(len(self.payloads[key].values))]

    def build_references(self, refs: Iterable[ValueRef]) -> dict[int, str]:
        """Return the persistent id of each value in `refs`, by object id, for `resolve_reference`."""
        return {id(self.get_value((key, index))): f"{key}:{index}" for key, index in refs}

    def resolve_reference(self, reference: str) -> Any:
        if reference.startswith(WITHHELD_PREFIX):
            return Withheld(reference.removeprefix(WITHHELD_PREFIX))
        key, index, *item_index = reference.split(":")
        value = self.get_value((key, int(index)))
        return value[int(item_index[0])] if item_index else value

    def get_fingerprint(self, value: Any) -> str:
        if id(value) not in self.fingerprints:
            self.fingerprints[id(value)] = (value, *fingerprint_with_caches(value))
        return self.fingerprints[id(value)][1]

    def load_payload(self, info: PayloadInfo, blob: Blob | None) -> None:
        if cached := self.payloads.get(info.key):
            if not cached.is_unverified or list(map(try_fingerprint, cached.values)) == cached.fingerprints:
                cached.is_unverified = False
                return
            del self.payloads[info.key]
        if blob is None:
            raise LookupError(f"Payload {info.key} is not loaded and has no blob.")
        values, fingerprints = deserialize(blob, self.namespace, self.resolve_reference), info.fingerprints
        caches = None
        # A large table has the same fingerprint as in the user's kernel. Other values may not.
        if not fingerprints or blob.fd is None or not all(map(is_table, values)):
            pairs = list(map(fingerprint_with_caches, values))
            fingerprints, caches = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        payload = LoadedPayload(values, fingerprints, info.dependencies, info.created_in_sandbox)
        payload.cache_fingerprints = None if info.created_in_sandbox else caches
        self.payloads[info.key] = payload

    def mark_used(self, key: str) -> None:
        self.used_keys.add(key)
        for dependency in self.payloads[key].dependencies:
            self.mark_used(dependency)

    def is_mutated(self, ref: ValueRef) -> bool:
        payload, value = self.payloads[ref[0]], self.get_value(ref)
        # If a dependency was mutated before this payload was loaded, only the dependency shows the change.
        return has_identity(value) and (
            self.get_fingerprint(value) != payload.fingerprints[ref[1]]
            or payload.has_replaced_part(ref[1])
            or any(map(self.is_mutated, self.list_refs(payload.dependencies)))
        )

    def is_untouched(self, name: str) -> bool:
        """Return whether `name` is still bound to the object that was sent, and that is not mutated."""
        if (ref := self.sent_variables.get(name)) is None:
            return False
        return self.namespace.get(name, self) is self.get_value(ref) and not self.is_mutated(ref)

    def is_changed(self, name: str) -> bool:
        if (ref := self.sent_variables.get(name)) is None:
            return True
        if (value := self.namespace[name]) is self.get_value(ref):
            return self.is_mutated(ref)
        if is_part(value) and not self.payloads[ref[0]].created_in_sandbox:
            return True  # An equal copy matters if the user's object is shared, which only the host knows.
        original = self.payloads[ref[0]].fingerprints[ref[1]]
        return not original or self.get_fingerprint(value) != original

    def clear(self, cached_keys: set[str]) -> None:
        """Empty the namespace, and unload payloads that are not in `cached_keys` or may have changed."""
        may_share_memory = any(
            self.payloads[key].created_in_sandbox and has_identity(value) and not isinstance(value, type)
            for key in self.used_keys
            for value in self.payloads[key].values
        )
        for key, payload in list(self.payloads.items()):
            entries = [self.fingerprints.get(id(value), (None, None, None)) for value in payload.values]
            differs = [entry[1] for entry in entries] != payload.fingerprints
            differs |= payload.cache_fingerprints not in (None, [entry[2] for entry in entries])
            is_used = key in self.used_keys
            is_stale = is_used and differs and any(map(has_identity, payload.values))
            is_stale |= is_used and any(map(payload.has_replaced_part, range(len(payload.values))))
            if key not in cached_keys or payload.dependencies or (payload.is_reloadable and is_stale):
                del self.payloads[key]
            elif may_share_memory and not is_used and not payload.created_in_sandbox:
                payload.is_unverified = True
        self.namespace.clear()
        self.namespace.update(self._initial_globals)
        self.sent_variables, self.used_keys, self.fingerprints = {}, set(), {}
        for name in ("last_exc", "last_value", "last_traceback"):
            vars(sys).pop(name, None)
        with contextlib.suppress(OSError):
            os.chdir(self.root)
