"""Defines the result of one step, as it is reported to the agent."""

from dataclasses import dataclass, field

from ..sandbox.base import Execution


@dataclass
class StepResult:
    execution: Execution
    notes: list[str] = field(default_factory=list)
    """Value-free messages for the model, such as untransferred variables or crash recovery."""
    warnings: list[str] = field(default_factory=list)
    """Data-loss warnings, which contain only counts and names."""
    schema: str = ""
    """The only description of the step that the model receives with `privacy="schema"`."""
    is_rolled_back: bool = False
    """Whether the step failed and both its files and its variables were rolled back."""
