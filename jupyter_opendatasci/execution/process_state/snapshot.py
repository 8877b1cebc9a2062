"""The settings of the user's kernel, in the form that is sent to the sandbox."""

from dataclasses import dataclass, field
from typing import Any

from ...code_analysis.library_mutations import LibraryMutation

UNSET: Any = object()
"""The value of a setting or a slot that does not exist."""


@dataclass
class SettingsSnapshot:
    values: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each adapter's settings, by its name. A `bytes` value is a pickle, and any other is the value."""
    attributes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each package, the attributes that the user's cells assigned, encoded like `values`."""
    calls: list[LibraryMutation] = field(default_factory=list)
    """The calls in the user's cells that the sandbox repeats."""
    withheld_variables: set[str] = field(default_factory=set)
    """The names of the environment variables that hold credentials."""
    packages: set[str] = field(default_factory=set)
    """The top-level names of the imported modules."""
    module_files: dict[str, str] = field(default_factory=dict)
    """The file of each of the user's own modules whose state is sent."""
    file_versions: dict[str, tuple[int, int] | None] = field(default_factory=dict)
    """The modification time and size of each of `module_files`, by module name."""


def is_same(first: Any, second: Any) -> bool:
    try:
        return first is second or (type(first) is type(second) and bool(first == second))
    except Exception:  # For example, arrays have no truth value.
        return False
