"""Computes a digest of a matplotlib figure's data, independent of fonts, sizes and library versions."""

import hashlib
import logging
import sys
from collections.abc import Iterator
from typing import Any

_SIGNIFICANT_BITS = 32
"""About ten decimal digits, so that floating-point rounding errors do not change the digest."""


def compute_figure_digest(figure: Any) -> str:
    """Return the digest of `figure`, or "" if it is not a figure or has unreadable artists."""
    module = sys.modules.get("matplotlib.figure")
    if module is None or not isinstance(figure, module.Figure):
        return ""
    digest = hashlib.blake2b(digest_size=8)
    try:
        for axes in figure.axes:
            digest.update(repr((axes.get_title(), axes.get_xlabel(), axes.get_ylabel())).encode())
            for axis in (axes.xaxis, axes.yaxis):
                # Categories are plotted at 0, 1, 2, so their labels count. Automatic ticks vary with size.
                if type(axis.get_major_locator()).__name__ in ("FixedLocator", "StrCategoryLocator"):
                    digest.update(repr([label.get_text() for label in axis.get_ticklabels()]).encode())
            for values in _iter_plotted_arrays(axes):
                digest.update(_round_to_bytes(values))
    except Exception as error:
        logging.getLogger(__name__).debug("A figure has no digest: %s", type(error).__name__)
        return ""
    return digest.hexdigest()


def _iter_plotted_arrays(axes: Any) -> Iterator[Any]:
    for line in axes.lines:
        yield line.get_xydata()
    for patch in axes.patches:
        yield patch.get_patch_transform().transform(patch.get_path().vertices)
    for mappable in (*axes.images, *axes.collections):
        if mappable.get_array() is not None:
            yield mappable.get_array()
    for collection in axes.collections:
        yield collection.get_offsets()
        if type(collection).__name__ not in ("QuadMesh", "PathCollection"):
            yield from (path.vertices for path in collection.get_paths())


def _round_to_bytes(values: Any) -> bytes:
    import numpy as np

    fraction, exponent = np.frexp(np.ma.filled(np.ma.asarray(values, dtype=float), np.nan))
    rounded = np.ldexp(np.round(np.ldexp(fraction, _SIGNIFICANT_BITS)), exponent - _SIGNIFICANT_BITS)
    return bytes(np.where(np.isnan(rounded), np.nan, rounded + 0.0).tobytes())
