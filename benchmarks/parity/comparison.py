"""Compares the agent's and the kernel's executions of one cell."""

import hashlib
import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Literal

from .cell_names import find_inputs, find_scratch_names
from .observations import AgentObservation, Observation, State

Verdict = Literal["equal", "same error", "refused", "nondeterministic", "different", "skipped"]
Subject = tuple[str, str]
"""A kind of result and its key, such as `("variable", "df")` or `("line", "3")`."""
_ABSENT = "(absent)"
_OUTPUT_MARKERS = {"[redacted]": "The output is masked.", "left out": "The output is truncated."}


@dataclass
class Difference:
    subject: Subject
    kernel: str
    agent: str
    reason: str = ""
    """The error or notice with which the product disclosed this difference."""
    is_nondeterministic: bool = False
    """Whether a second kernel, given the same inputs, also differed from the first in `subject`."""

    @property
    def is_silent(self) -> bool:
        return not (self.reason or self.is_nondeterministic)

    def format_values(self) -> str:
        pairs = enumerate(itertools.zip_longest(self.kernel, self.agent))
        start = max(next((index for index, (a, b) in pairs if a != b), 0) - 60, 0)
        kernel, agent = self.kernel[start : start + 200], self.agent[start : start + 200]
        return f"{' '.join(self.subject).strip()}: kernel {kernel!r}, agent {agent!r}"


@dataclass
class CellResult:
    notebook: str
    index: int
    """The index among the notebook's non-empty code cells."""
    code: str
    skip_reason: str = ""
    differences: list[Difference] = field(default_factory=list)
    needs_handle: bool = False
    """Whether the cell reads or creates an open connection, an open file or a generator."""
    kernel_error: str = ""
    opaque_types: list[str] = field(default_factory=list)
    """The types among the cell's results whose content could not be compared."""
    kernel_seconds: float = 0.0
    step_seconds: float = 0.0

    @property
    def verdict(self) -> Verdict:
        if self.skip_reason:
            return "skipped"
        if any(difference.is_silent for difference in self.differences):
            return "different"
        if any(difference.reason for difference in self.differences):
            return "refused"
        if self.differences:
            return "nondeterministic"
        return "same error" if self.kernel_error else "equal"


def _flatten_state(state: State) -> dict[Subject, str]:
    variables = {("variable", name): variable.description for name, variable in state.variables.items()}
    files = {("file", path): digest for path, digest in state.files.items()}
    return variables | files | {("generators", ""): hashlib.sha1(state.generators.encode()).hexdigest()}


def _flatten_observation(observation: Observation) -> dict[Subject, str]:
    lines = {("line", str(index)): line for index, line in enumerate(observation.lines)}
    images = {("image", str(index)): image for index, image in enumerate(observation.images)}
    return lines | images | _flatten_state(observation.state)


def _diff_mappings(expected: Mapping[Subject, str], actual: Mapping[Subject, str]) -> Iterator[Difference]:
    for subject in dict.fromkeys([*expected, *actual]):
        if expected.get(subject) != actual.get(subject):
            yield Difference(subject, expected.get(subject, _ABSENT), actual.get(subject, _ABSENT))


def _is_same_error(kernel_error: str, step_error: str) -> bool:
    """Compare `Type: message` with a traceback's summary, which can qualify the type and append advice."""
    if not (kernel_error and step_error):
        return kernel_error == step_error
    # The kernel appends its own file name to a syntax error, and a step's summary has no indented lines.
    lines = re.sub(r" \(\d+\.py, line \d+\)$", "", kernel_error).splitlines()
    return all(line.rstrip(": ") in step_error for line in lines if not line.startswith(("    ", "  File ")))


def find_differences(
    code: str, before: State, agent: AgentObservation, kernel: Observation
) -> list[Difference]:
    differences = []
    has_same_error = _is_same_error(kernel.error, agent.error)
    refusal = "" if has_same_error else agent.error
    notice = "" if agent.error else " ".join(agent.notices)
    if not has_same_error:
        differences.append(Difference(("error", ""), kernel.error, agent.error, refusal or notice))
    scratch_names = find_scratch_names(code, kernel.state.variables)
    markers = (text for marker, text in _OUTPUT_MARKERS.items() if marker in "".join(agent.lines))
    output_notice = next(markers, "")
    for difference in _diff_mappings(_flatten_observation(kernel), _flatten_observation(agent)):
        kind, name = difference.subject
        difference.reason = refusal or notice
        if kind == "variable":
            expected = kernel.state.variables.get(name)
            is_untouched = agent.state.variables.get(name) == before.variables.get(name)
            is_computed = agent.sandbox_digests.get(name) == (expected and expected.digest)
            if is_untouched and is_computed and name in scratch_names:
                continue
            if is_untouched:
                difference.reason = difference.reason or agent.unreturned.get(name, "")
                difference.agent += f"; {'equal' if is_computed else 'not equal'} in the sandbox"
        elif kind == "line":
            # An error explains missing lines, but not a wrong line that was printed before it.
            is_missing = difference.agent == _ABSENT or (difference.kernel == _ABSENT and bool(kernel.error))
            difference.reason = (refusal if is_missing else "") or notice or output_notice
        elif kind == "file" and agent.error:
            difference.reason = refusal or " ".join(agent.notices)
        differences.append(difference)
    for difference in _diff_mappings(_flatten_state(before), _flatten_state(agent.state_after_undo)):
        difference.subject = f"{difference.subject[0]} after undo", difference.subject[1]
        differences.append(difference)
    return differences


def compare_cell(result: CellResult, before: State, agent: AgentObservation, kernel: Observation) -> None:
    """Complete `result` from the two executions of its code, both of which started in the state `before`."""
    inputs = [before.variables[name] for name in find_inputs(result.code, before.variables)]
    changed = [value for name, value in kernel.state.variables.items() if value != before.variables.get(name)]
    result.differences = find_differences(result.code, before, agent, kernel)
    result.needs_handle = any(variable.has_handle for variable in itertools.chain(inputs, changed))
    result.opaque_types = sorted({name for variable in changed for name in variable.opaque_types})
    result.kernel_error, result.kernel_seconds, result.step_seconds = (
        kernel.error,
        kernel.seconds,
        agent.seconds,
    )


def mark_nondeterministic(
    result: CellResult, first: tuple[State, Observation], second: tuple[State, Observation]
) -> None:
    """Mark the differences in which two kernels also differ. Each pair is a state and the cell's execution.

    If the cell's inputs differ between the kernels, its results are no evidence, and nothing is marked.
    """
    (before, observation), (control_before, control) = first, second
    inputs = find_inputs(result.code, before.variables)
    paths = [path for path in before.files if PurePath(path).name in result.code]
    if any(before.variables[name] != control_before.variables.get(name) for name in inputs):
        return
    if any(before.files[path] != control_before.files.get(path) for path in paths):
        return
    unstable = {
        d.subject for d in _diff_mappings(_flatten_observation(observation), _flatten_observation(control))
    }
    # A value that this cell left unchanged in both kernels differs because of an earlier cell.
    unstable &= {
        *(subject for subject in unstable if subject[0] in ("line", "image")),
        *(d.subject for d in _diff_mappings(_flatten_state(before), _flatten_state(observation.state))),
    }
    for difference in result.differences:
        difference.is_nondeterministic |= difference.subject in unstable
