"""Serializes the user's variables for the sandbox on demand, and again only after they change.

All code that reads variables here runs on the caller thread.
"""

import functools
import logging
import time
import types
import uuid
from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass, field
from typing import Any

from ..code_analysis.name_usage import NameUsage
from ..formatting import format_bytes
from ..serialization.blobs import Blob
from ..serialization.credential_filter import (
    MIN_SECRET_LENGTH,
    CredentialFilteringPickler,
    find_named_secrets,
    get_transfer_restriction,
)
from ..serialization.withheld import CREDENTIAL
from ..system_memory import get_available_memory
from ..values.fingerprint import describe_opaque, fingerprint_with_caches, is_opaque
from ..values.modules import is_lazy_import
from ..values.object_graph import CONTAINER_TYPES, find_base_array, find_referents, has_identity, is_table
from ..values.shared_objects import SharedObjectFinder, SharedObjects
from ..values.size import estimate_size
from ..values.type_info import get_mro_names
from ..workspace.base import BaseWorkspace
from ..workspace.privacy import collect_labels
from .protocol import PatchStateRequest, PayloadInfo

_logger = logging.getLogger(__name__)
# A small view of a larger array than this is sent without its base array.
_MAX_BASE_ARRAY_BYTES = 64 << 20
_MAX_UNCHECKED_BYTES = 1 << 20
_DEFINITION_CLASSES = frozenset(
    {"builtins.function", "builtins.type", "builtins.sentinel", "functools._lru_cache_wrapper"}
)


@dataclass(eq=False)
class SerializedVariables:
    """A payload: one pickle of a list of values."""

    indexes: dict[str, int]
    """Each variable's index in the list. Aliases share an index."""
    dependencies: list[SerializedVariables] = field(default_factory=list)
    """The payloads that hold objects to which this one refers."""
    key: str = field(default_factory=lambda: uuid.uuid4().hex)
    blob: Blob | None = None
    """None for an object that exists only in the sandbox's memory."""
    fingerprints: list[str] = field(default_factory=list)
    cache_fingerprints: list[str] = field(default_factory=list)
    usage: NameUsage = field(default_factory=NameUsage)
    labels: set[str] = field(default_factory=set)
    modules: list[str] = field(default_factory=list)
    created_in_sandbox: bool = False
    has_withheld: bool = False
    fingerprint_seconds: float = 0.0
    definitions: dict[int, Any] = field(default_factory=dict)
    """Functions, classes and sentinels, by id. Fingerprints omit their annotations, source and identity."""
    shared_objects: SharedObjects = field(default_factory=SharedObjects)
    """The objects in the values that other variables hold too. If any, they are the last item of the list."""
    linked_objects: dict[int, Any] = field(default_factory=dict)
    """The shared objects of `dependencies` that the values hold, by id."""

    def list_closure(self) -> list[SerializedVariables]:
        """Return this payload after its transitive dependencies, in topological order."""
        return [*dict.fromkeys(p for direct in self.dependencies for p in direct.list_closure()), self]

    def list_object_ids(self) -> list[int]:
        """Return the ids that must be equal, in addition to the fingerprints, for a payload to be reused."""
        return [*self.definitions, *map(id, self.shared_objects), *self.linked_objects]

    def to_info(self) -> PayloadInfo:
        fingerprints = [] if self.has_withheld else self.fingerprints
        keys = [dependency.key for dependency in self.dependencies]
        return PayloadInfo(self.key, self.blob is not None, fingerprints, keys, self.created_in_sandbox)


@dataclass
class VariableBatch:
    """The variables to bind, modules to import and names to delete before a step."""

    variables: dict[str, SerializedVariables] = field(default_factory=dict)
    modules: list[str] = field(default_factory=list)
    invalidated: list[str] = field(default_factory=list)
    generators: dict[str, str] = field(default_factory=dict)
    """The states to give the global random generators, by module name."""
    state_patch: tuple[PatchStateRequest, list[Blob]] | None = None
    """A change to the process state. A batch that has one has nothing else."""


class NotTransferableError(Exception):
    """The variable cannot be sent. The message describes its value, as in "a credential"."""


class NamespaceIndex:
    """A snapshot of the user's variables, indexed by object identity."""

    def __init__(self, variables: dict[str, Any]) -> None:
        self.variables = variables
        self.secrets = {s for s in find_named_secrets(variables.items()) if len(s) >= MIN_SECRET_LENGTH}
        self.shared_objects = SharedObjectFinder(variables)
        self._names_by_id: dict[int, list[str]] = defaultdict(list)
        for name, value in variables.items():
            if has_identity(value):
                self._names_by_id[id(value)].append(name)

    def find_aliases(self, name: str) -> list[str]:
        return self._names_by_id.get(id(self.variables[name]), [name])

    def find_contained(self, name: str) -> list[str]:
        """Return the transferable variables whose values the value of `name` contains."""
        ids = find_referents(self.variables[name]).keys() & self._names_by_id.keys()
        names = sorted(other for object_id in ids for other in self._names_by_id[object_id])
        return [other for other in names if not get_transfer_restriction(self.variables[other])]

    def find_views(self, name: str) -> list[str]:
        """Return the other arrays that share memory with the array `name`."""
        value = self.variables[name]
        base = find_base_array(value)
        if base is None or base.nbytes > max(_MAX_BASE_ARRAY_BYTES, 2 * value.nbytes):
            return []
        return [other for other in self._names_by_base_array[id(base)] if self.variables[other] is not value]

    @functools.cached_property
    def _names_by_base_array(self) -> dict[int, list[str]]:
        names = defaultdict(list)
        for name, value in self.variables.items():
            names[id(find_base_array(value))].append(name)
        return names


class PayloadCache(dict[str, SerializedVariables]):
    """The latest payload of each variable, across turns."""

    def evict(self, names: Set[str]) -> None:
        for name in names:
            if payload := self.pop(name, None):
                self.evict({member for member in payload.indexes if self.get(member) is payload})


class VariableSerializer:
    """Holds the payloads of one turn, and reads each variable once."""

    def __init__(self, workspace: BaseWorkspace, cache: PayloadCache, limit_mb: int | None) -> None:
        self._workspace = workspace
        self._cache = cache
        self._limit_mb = limit_mb
        self.originals: dict[str, Any] = {}
        """The user's objects that `payloads` are copies of."""
        self._shared_locations: dict[int, tuple[SerializedVariables, int]] = {}
        """By object id, the payload that contains each shared object, and its index in `shared_objects`."""
        self.payloads: dict[str, SerializedVariables] = {}
        self.restrictions: dict[str, str] = {}
        """A description of each variable that cannot be sent."""

    def invalidate(self, names: Set[str]) -> None:
        if names:  # Code in the kernel may have mutated any shared object.
            self._shared_locations.clear()
        for name in names:
            self.payloads.pop(name, None)
            self.originals.pop(name, None)
            self.restrictions.pop(name, None)

    def release_originals(self) -> None:
        """Drop the references to the user's values, so that deleting a variable frees its memory."""
        self.originals.clear()

    def reacquire_originals(self, names: Set[str]) -> None:
        """Reference the unchanged variables in `names` again, and forget all that was read of the others."""
        variables = self._workspace.variables
        self.originals = {name: variables[name] for name in names & self.payloads.keys() if name in variables}
        self.invalidate({*self.payloads, *self.restrictions} - self.originals.keys())

    def get_read_fingerprint(self, name: str) -> str | None:
        """Return the fingerprint that `name` had when this turn read it."""
        payload = self.payloads.get(name)
        return payload.fingerprints[payload.indexes[name]] if payload else None

    def find_containers(self, names: set[str]) -> set[str]:
        """Return the user's containers that hold a value which this turn read from one of `names`."""
        ids = {id(self.originals[name]) for name in names & self.originals.keys()}
        variables = self._workspace.get_visible_variables()
        containers = (name for name, value in variables.items() if type(value) in CONTAINER_TYPES)
        return {name for name in containers if not ids.isdisjoint(find_referents(variables[name]))}

    def serialize(self, name: str, index: NamespaceIndex) -> SerializedVariables | None:
        """Return the payload that holds `name`, or None with the reason in `restrictions`."""
        if name not in self.payloads and name not in self.restrictions:
            try:
                self._build_payload(name, index)
            except NotTransferableError as error:
                self.restrictions[name] = str(error)
            except Exception as error:  # Pickling runs the value's own code.
                _logger.debug("A variable was not sent because pickling raised %s.", type(error).__name__)
                self.restrictions[name] = f"an object that cannot be copied ({type(error).__name__})"
        return self.payloads.get(name)

    def _build_payload(self, name: str, index: NamespaceIndex) -> None:
        variables, value = index.variables, index.variables[name]
        if is_lazy_import(value):
            try:
                value = variables[name] = value.resolve()
            except Exception as error:
                raise NotTransferableError(f"a lazy import that raises {type(error).__name__}") from None
        is_text = type(value) in (str, bytes)
        if is_text and (value in index.secrets or any(find_named_secrets([(name, value)]))):
            raise NotTransferableError(CREDENTIAL)
        if restriction := get_transfer_restriction(value):
            raise NotTransferableError(restriction)
        contained = index.find_contained(name)
        for other in contained:
            # A table gets its own payload, so that it stays cached while its container changes.
            if is_table(variables[other]):
                self.serialize(other, index)
        if name in self.payloads:
            return
        sent = [n for n in contained if n in self.payloads and self.originals[n] is variables[n]]
        views = index.find_views(name)
        members = sorted({name, *index.find_aliases(name), *contained, *views}.difference(self.payloads))
        values = list({id(variables[n]): variables[n] for n in members}.values())
        indexes_by_id = {id(value): position for position, value in enumerate(values)}
        indexes = {member: indexes_by_id[id(variables[member])] for member in members}
        payload = SerializedVariables(indexes, list(dict.fromkeys(self.payloads[n] for n in sent)))
        refs = {id(self.originals[n]): f"{self.payloads[n].key}:{self.payloads[n].indexes[n]}" for n in sent}
        refs |= self._link_shared_objects(payload, value, index)
        values += [payload.shared_objects] if payload.shared_objects else []
        payload.definitions = {id(value): value for value in values if _is_definition(value)}

        cached = self._cache.get(name)
        if not cached or (cached.indexes, cached.dependencies) != (indexes, payload.dependencies):
            cached = None
            _check_free_memory(values, [variables[n] for n in sent], self._limit_mb)
        started = time.monotonic()
        pairs = list(map(fingerprint_with_caches, values))
        fingerprints = [pair[0] or describe_opaque(value) for pair, value in zip(pairs, values, strict=True)]
        payload.fingerprints, payload.cache_fingerprints = fingerprints, [pair[1] for pair in pairs]
        payload.fingerprint_seconds = time.monotonic() - started
        if (
            cached
            and cached.list_object_ids() == payload.list_object_ids()
            and (fingerprints, payload.cache_fingerprints) == (cached.fingerprints, cached.cache_fingerprints)
            and not any(map(is_opaque, fingerprints))
        ):
            payload = cached
        else:
            self._cache.evict(set(members))
            if cached:
                del cached  # Releases its memory before the check.
                _check_free_memory(values, [variables[n] for n in sent], self._limit_mb)
            base_array = find_base_array(value) if views else None
            self._pickle_values(payload, values, refs, index.secrets, base_array)
        for member in members:
            self._cache[member] = self.payloads[member] = payload
            self.originals[member] = variables[member]
        self._shared_locations |= {id(item): (payload, i) for i, item in enumerate(payload.shared_objects)}

    def _link_shared_objects(
        self, payload: SerializedVariables, value: Any, index: NamespaceIndex
    ) -> dict[int, str]:
        """Add the shared objects of `value` to `payload`. Return references to those already serialized."""
        refs = {}
        for item in index.shared_objects.find_shared(value, self._shared_locations):
            if id(item) not in self._shared_locations:
                payload.shared_objects.append(item)
                continue
            owner, position = self._shared_locations[id(item)]
            refs[id(item)] = f"{owner.key}:{len(owner.fingerprints) - 1}:{position}"
            payload.linked_objects[id(item)] = item
            payload.dependencies += [] if owner in payload.dependencies else [owner]
        return refs

    def _pickle_values(
        self,
        payload: SerializedVariables,
        values: list[Any],
        refs: dict[int, str],
        secrets: set[Any],
        base: Any,
    ) -> None:
        """Pickle `values` into `payload`, with the references `refs`. Repeat while more secrets are found."""
        secrets = secrets | set(find_named_secrets((name, values[i]) for name, i in payload.indexes.items()))
        while True:
            pickler = CredentialFilteringPickler(self._workspace.globals, refs, secrets)
            pickler.base_arrays = {id(base): base}
            chunks = pickler.serialize(values)
            if not (missed := pickler.find_missed_secrets()):
                break
            if any(type(value) is str and value in missed for value in values):
                raise NotTransferableError(CREDENTIAL)
            secrets |= missed
        if type(values[0]) in (str, dict, list, tuple):
            pickler.record_query_names()
        payload.usage, payload.has_withheld = pickler.name_usage, pickler.has_withheld
        payload.blob = Blob.from_chunks(chunks)
        payload.labels = collect_labels(values)
        payload.modules = [value.__name__ for value in values if isinstance(value, types.ModuleType)]


def _is_definition(value: Any) -> bool:
    return type(value) is object or not _DEFINITION_CLASSES.isdisjoint(get_mro_names(value))


def _check_free_memory(values: list[Any], sent_values: list[Any], limit_mb: int | None) -> None:
    size = estimate_size(values) - estimate_size(sent_values)
    if size > _MAX_UNCHECKED_BYTES:
        free = min(get_available_memory() * 0.9, limit_mb * 2**20 if limit_mb else size)
        if size > free:
            message = f"too large to copy ({format_bytes(size)}, with {format_bytes(free)} free)"
            raise NotTransferableError(message)
