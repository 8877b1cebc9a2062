"""Detects silent data loss: joins that duplicate or drop rows, conversions to null, and empty filters.

The checks run only in the sandbox. The library functions stay wrapped between steps, but are not checked.
"""

from . import instrumentation
from .collector import WarningCollector


def start_checks(code: str) -> None:
    """Check the calls of the step with the source `code`, until `stop_checks` is called."""
    instrumentation.install_wrappers()
    WarningCollector.current = WarningCollector(code)


def stop_checks() -> list[str]:
    """Return the warnings, which contain counts and excerpts of the code, but never data values."""
    collector, WarningCollector.current = WarningCollector.current, None
    return collector.format_warnings() if collector else []
