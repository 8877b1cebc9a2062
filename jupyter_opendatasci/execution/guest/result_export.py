"""Finds the variables that the open turn changed, and serializes them for the host."""

import contextlib
import itertools
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from ...serialization.blobs import Blob, create_readonly_file
from ...serialization.codec import NotEncodableError, encode
from ...values.diff import describe_value
from ...values.object_graph import is_table
from ...values.parts import find_parts, is_part
from ...values.type_info import get_library, get_mro_names
from ...workspace.random_generators import capture_generators
from ..protocol import ExportRequest, ExportResponse, NamespaceDiff, ObjectInfo
from .namespace import GuestNamespace
from .object_export import order_definitions, pickle_objects

_PLOT_LIBRARIES = {"matplotlib", "mpl_toolkits", "seaborn", "plotly", "altair", "bokeh", "plotnine"}
_SCALAR_TYPES = (type(None), bool, int, float, str)


def is_figure(value: Any, depth: int = 2) -> bool:
    """Return whether `value` is a figure, a part of one, or a container of them."""
    if get_library(type(value)) in _PLOT_LIBRARIES or "matplotlib.Artist" in get_mro_names(value):
        return True
    if get_mro_names(value)[0] == "numpy.ndarray" and value.dtype.kind == "O":
        value = list(value.flat[:3])
    items = value.values() if type(value) is dict else value if type(value) in (list, tuple) else ()
    return depth > 0 and any(is_figure(item, depth - 1) for item in itertools.islice(items, 3))


def diff_namespace(guest: GuestNamespace) -> NamespaceDiff:
    variables = guest.get_variables()
    changed = {name: value for name, value in variables.items() if guest.is_changed(name)}
    return NamespaceDiff(
        names=set(variables),
        changed=list(changed),
        modules_and_figures={n for n, v in changed.items() if isinstance(v, ModuleType) or is_figure(v)},
        deleted=[name for name in guest.sent_variables if name not in variables],
        mutated={name for name, ref in guest.sent_variables.items() if guest.is_mutated(ref)},
        generators=capture_generators(),
    )


def export_values(guest: GuestNamespace, request: ExportRequest) -> tuple[ExportResponse, list[Blob]]:
    values = {name: guest.namespace[name] for name in request.names}
    encoded, reasons, links = _encode_data(guest, values, request.shared_names)
    response, pickled = ExportResponse({}, links), []
    for name, reason in reasons.items():
        value = values[name]
        description, fingerprint = describe_value(value), guest.get_fingerprint(value)
        response.objects[name] = ObjectInfo(description, fingerprint, reason * is_table(value), False)
    if request.includes_objects:
        sources = response.source_names = order_definitions(guest, request.definitions, reasons.keys())
        new_names = {*request.data_names, *(values.keys() - reasons.keys()), *sources}
        pickled = pickle_objects(guest, request, [name for name in reasons if name not in sources], new_names)
    return response, [Blob(fd=create_readonly_file(chunks)) for chunks in (encoded, pickled)]


def _find_links(guest: GuestNamespace, data: dict[str, Any], names: set[str]) -> dict[tuple[str, int], Any]:
    """Return the outermost parts of `data` that are unchanged parts of the sent variables `names`."""
    if not any(map(is_part, data.values())):
        return {}
    refs = {name: guest.sent_variables[name] for name in sorted(names & guest.sent_variables.keys())}
    locations = {
        key: (name, index)
        for name, ref in refs.items()
        if is_part(guest.get_value(ref)) and not guest.is_mutated(ref)
        for index, key in enumerate(find_parts([guest.get_value(ref)]))
    }
    parts = find_parts(data.values(), locations) if locations else {}
    return {locations[key]: part for key, part in parts.items() if key in locations}


def _encode_data(
    guest: GuestNamespace, values: dict[str, Any], shared_names: set[str]
) -> tuple[list[Any], dict[str, str], list[tuple[str, int]]]:
    """Encode the data in `values` together, to preserve aliases.

    Also return why each other value failed, and the locations of the user's objects in the data.
    """
    reasons: dict[str, str] = {}

    def record_non_data(names: Sequence[str]) -> None:
        for name in names:
            try:
                encode(values[name])
            except NotEncodableError as error:
                reasons[name] = str(error)

    def encode_remaining() -> tuple[list[Any], dict[str, str], list[tuple[str, int]]]:
        data = {name: value for name, value in values.items() if name not in reasons}
        links = _find_links(guest, data, shared_names)
        # The codec writes an object once, so the linked parts add nothing but references.
        return encode([data, *links.values()]), reasons, list(links)

    # Tables are nearly always data, and the most expensive to encode twice.
    likely_data = [name for name, value in values.items() if type(value) in _SCALAR_TYPES or is_table(value)]
    record_non_data(sorted(values.keys() - set(likely_data)))
    with contextlib.suppress(NotEncodableError):
        return encode_remaining()
    record_non_data(likely_data)
    return encode_remaining()
