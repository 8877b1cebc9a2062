"""Pickle reducers for library objects whose own reduction loads as an object that behaves differently."""

import copy
import operator
import sys
from typing import Any

from ..values.reductions import reduce_attributes
from ..values.type_info import lookup_by_mro


def reduce_library_object(value: Any) -> tuple[Any, ...] | None:
    """Return the reduction of `value`, or None if its own is sufficient."""
    reduce = lookup_by_mro(value, _REDUCERS)
    return reduce(value) if reduce else None


def _reduce_random_state(state: Any) -> tuple[Any, ...] | None:
    """Reference numpy's global generator, which a frozen scipy distribution draws from."""
    module = sys.modules["numpy.random.mtrand"]
    return (getattr, (module, "_rand")) if state is module._rand else None


def _reduce_plotly_figure(figure: Any) -> tuple[Any, ...]:
    """Keep the arrays of `figure`, which its own reduction replaces with dicts of base64 text."""
    cls, (properties,) = figure.__reduce__()
    frames = {"frames": [frame.to_plotly_json() for frame in figure.frames]} if figure.frames else {}
    return cls, (properties | {"data": copy.deepcopy(figure._data), "layout": figure._layout} | frames,)


def _reduce_plotly_part(part: Any) -> tuple[Any, ...] | None:
    """Keep a trace or a layout attached to its figure, so that an edit of one shows in the other."""
    if (parent := part.parent) is None:
        return None
    if getattr(part, "_trace_ind", None) is not None:
        return _get_plotly_item, (parent, "data", part._trace_ind)
    for name in (part.plotly_name, *getattr(parent, "_compound_array_props", ())):
        if name not in parent:
            continue
        member = parent[name]
        if member is part:
            return operator.getitem, (parent, name)
        for index, item in enumerate(member if type(member) is tuple else ()):
            if item is part:
                return _get_plotly_item, (parent, name, index)
    return None


def _get_plotly_item(parent: Any, name: str, index: int) -> Any:
    return parent[name][index]


_REDUCERS = {
    "numpy.RandomState": _reduce_random_state,
    "plotly.BaseFigure": _reduce_plotly_figure,
    "plotly.BasePlotlyType": _reduce_plotly_part,
    # Its `__dict__` is the object itself, which pickle would restore as a copy.
    "statsmodels.Bunch": lambda bunch: (type(bunch), (), None, None, iter(bunch.items())),
    # Its own pickle evaluates the formula again, on data that may have changed since the fit.
    "statsmodels.ModelData": reduce_attributes,
}
