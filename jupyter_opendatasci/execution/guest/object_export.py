"""Finds the globals that objects need, checks values against their definitions, and pickles the others."""

import logging
import types
from collections.abc import Iterable, Mapping, Set
from typing import Any

from ...code_analysis.definitions import Definition
from ...code_analysis.name_usage import NameUsage
from ...serialization.pickler import NamespacePickler
from ...serialization.withheld import Withheld
from ...values.fingerprint import try_fingerprint
from ...values.object_graph import has_identity, is_table
from ...values.type_info import get_mro_names
from ..protocol import NAME_REFERENCE, SENT_REFERENCE, ExportRequest, TraceRequest, TraceResponse
from .namespace import GuestNamespace

_logger = logging.getLogger(__name__)


class _WithheldValueError(Exception):
    pass


def _get_definition_name(value: Any) -> str:
    """Return the name under which pickle would look up `value` in `__main__`, or ""."""
    cls = type(value)
    if cls is types.FunctionType or issubclass(cls, type) or cls.__name__ == "_lru_cache_wrapper":
        return str(value.__qualname__) if value.__module__ == "__main__" else ""
    return ""


class _ExportPickler(NamespacePickler):
    """Pickles objects for the user's kernel, with references to the variables that it has or will have."""

    def __init__(
        self, guest: GuestNamespace, shared_names: Set[str], new_names: Set[str] = frozenset()
    ) -> None:
        self._guest = guest
        # Loading a copy of one of the user's classes would overwrite its methods.
        self._by_name = {name: SENT_REFERENCE + name for name in shared_names if guest.is_untouched(name)}
        self._by_name |= {name: NAME_REFERENCE + name for name in new_names}
        values = {reference: guest.namespace[name] for name, reference in sorted(self._by_name.items())}
        super().__init__(
            guest.namespace, {id(v): reference for reference, v in values.items() if has_identity(v)}
        )
        self.held_names: set[str] = set()
        """The names of the top-level functions and classes that the pickled value references."""

    def persistent_id(self, value: Any) -> str | None:
        if (reference := super().persistent_id(value)) or not (name := _get_definition_name(value)):
            return reference
        current = self.namespace.get(name, value)
        # An object of an earlier turn holds its own copy of a definition that the user has since pulled.
        if (
            current is value
            or self._guest.get_fingerprint(current) == self._guest.get_fingerprint(value) != ""
        ):
            self.held_names.add(name)
            return self._by_name.get(name)
        return None

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Withheld:
            raise _WithheldValueError
        return super().reducer_override(value)


def _describe_error(error: Exception) -> str:
    if isinstance(error, _WithheldValueError):
        return "it holds a credential or a connection, which only run_in_kernel can reach"
    return f"it cannot be copied ({type(error).__name__})"


def trace_objects(guest: GuestNamespace, request: TraceRequest) -> TraceResponse:
    response = TraceResponse({}, set(), {})
    for name in request.names:
        definition = request.definitions.get(name)
        if definition and _reproduces_value(guest, name, definition):
            response.reproduced.add(name)
            response.reads[name] = (
                _select_reads(guest, definition.find_usage()) | definition.find_setup_reads()
            )
            continue
        pickler = _ExportPickler(guest, request.shared_names - {name})
        try:
            pickler.serialize(guest.namespace[name])
        except Exception as error:  # Pickling runs the value's own code.
            response.errors[name] = _describe_error(error)
        else:
            response.reads[name] = _select_reads(guest, pickler.name_usage) | pickler.held_names
    return response


def _select_reads(guest: GuestNamespace, usage: NameUsage) -> set[str]:
    """Return the reads of `usage`. A word in a string counts only if a query could use its value."""
    words = (usage.reads - usage.attributes) & guest.namespace.keys()
    values = {word: guest.namespace[word] for word in words}
    return usage.reads - {
        word for word, value in values.items() if has_identity(value) and not _is_data(value)
    }


def _is_data(value: Any) -> bool:
    return type(value) in (list, tuple, set) or is_table(value)


def _find_call_closure(guest: GuestNamespace, definition: Definition) -> set[str]:
    """Return the variables that the decorators and calls in `definition` can reach when it is executed."""
    closure: set[str] = set()
    names = definition.find_call_reads()
    while names := (names & guest.get_variables().keys()) - closure:
        closure |= names
        pickler = NamespacePickler(guest.namespace)
        pickler.serialize(
            [guest.namespace[name] for name in names if _get_definition_name(guest.namespace[name])]
        )
        names = pickler.name_usage.reads & pickler.name_usage.attributes
    return closure


def _is_stateless(value: Any) -> bool:
    is_code = isinstance(value, type | types.FunctionType | types.BuiltinFunctionType | types.MethodType)
    return (
        is_code or not has_identity(value) or get_mro_names(value)[0].startswith(("typing.", "numpy.ufunc"))
    )


def _reproduces_value(guest: GuestNamespace, name: str, definition: Definition) -> bool:
    """Return whether executing `definition` again yields the value of `name`, and mutates no variable."""
    namespace, value = guest.namespace, guest.namespace[name]
    try:
        if not all(_is_stateless(namespace[other]) for other in _find_call_closure(guest, definition)):
            return False
        definition.execute(namespace)
        return (
            namespace[name] is value or try_fingerprint(namespace[name]) == guest.get_fingerprint(value) != ""
        )
    except Exception as error:
        _logger.debug("A definition raised %s, so its value is pickled.", type(error).__name__)
        return False
    finally:
        namespace[name] = value


def order_definitions(
    guest: GuestNamespace, definitions: Mapping[str, Definition], object_names: Set[str]
) -> list[str]:
    """Return the `definitions` in executable order, without those that need one of the pickled objects."""
    prerequisites = {
        name: (definition.find_setup_reads() | _find_call_closure(guest, definition)) & object_names - {name}
        for name, definition in definitions.items()
        if name in object_names
    }
    ordered: list[str] = []
    while ready := sorted(name for name, needed in prerequisites.items() if needed.issubset(ordered)):
        ordered += ready
        prerequisites = {name: needed for name, needed in prerequisites.items() if name not in ready}
    return ordered


def pickle_objects(
    guest: GuestNamespace, request: ExportRequest, names: Iterable[str], new_names: Set[str]
) -> list[Any]:
    """Pickle the variables `names` together. The kernel binds `new_names` before it loads them."""
    objects = {name: guest.namespace[name] for name in names}
    return _ExportPickler(guest, request.shared_names - objects.keys(), new_names).serialize(objects)
