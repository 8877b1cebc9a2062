"""The host's record of an open turn: the variables sent to the sandbox, and the names that the code wrote."""

import copy
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from msgspec import structs

from ..code_analysis.definitions import Definition, StepSource, collect_definitions
from ..code_analysis.identifiers import is_temporary_name, is_variable
from ..code_analysis.name_usage import NameUsage
from ..formatting import find_identifiers
from ..messages import Output
from ..values.modules import find_submodules
from ..workspace.base import BaseWorkspace, mark_revised
from ..workspace.privacy import DisclosureAllowlist
from ..workspace.random_generators import GeneratorStates
from .protocol import ClosedHandles, StepObservation
from .retained_objects import RetainedByName
from .variable_serializer import NamespaceIndex, SerializedVariables, VariableBatch, VariableSerializer

_NAME_ERROR_PATTERN = re.compile(
    r"NameError: name '(\w+)' is not defined|(?:Table with name |local variable ')(\w+)"
)


@dataclass
class Carryover:
    """The state that a turn's next transaction inherits after an early apply for a `run_in_kernel` step."""

    first_revision: int
    reads: dict[str, str]
    applied: set[tuple[str, str]]
    created_names: Iterable[str]
    """The variables that count as created by the turn, for `--out`."""
    allowlist: DisclosureAllowlist = field(default_factory=DisclosureAllowlist)
    shadowing: set[str] = field(default_factory=set)
    hidden_files: set[str] = field(default_factory=set)


class Transaction:
    def __init__(self, turn_id: str, workspace: BaseWorkspace, serializer: VariableSerializer) -> None:
        self.id = turn_id
        self.root = workspace.root
        self.workspace = workspace
        self.serializer = serializer
        self.sent_variables: dict[str, SerializedVariables] = {}
        self.defined_names: set[str] = set()
        self.temporary_flags: dict[str, bool] = {}
        self.written_names: set[str] = set()
        """The names that the code bound or visibly mutated."""
        self.sources: tuple[StepSource, ...] = ()
        """The code that has run, from which functions and classes are built in the user's kernel."""
        self.load_errors: dict[str, str] = {}
        self.reads: dict[str, str] = {}
        self.started_ns = time.time_ns()
        self.database_versions: dict[str, str] = {}
        """The version of each database when the turn first read it, by its path relative to the root."""
        self.hidden_files: set[str] = set()
        """The files that the code cannot see. They stay unchanged unless it writes them."""
        self.allowlist = DisclosureAllowlist()
        self.attributes: set[str] = set()
        self.submodules: set[str] = set()
        self.has_executed = False
        """Whether code has run, here or in a merged worker."""
        self.revision = self.first_revision = workspace.revision
        self.pending_names: set[str] = set()
        """The names to send with the next step even if it does not read them."""
        self.applied: set[tuple[str, str]] = set()
        """The target and name of each change that the turn has already applied. These are not its inputs."""
        self.shadowing: set[str] = set()
        """The temporaries of the turn's earlier transactions, which shadow the user's variables."""
        self.carryover: Carryover | None = None
        self.sent_generators: GeneratorStates = {}
        """The states of the kernel's global random generators when they were last sent."""

    def inherit(self, carryover: Carryover) -> None:
        mark_revised(self.workspace, carryover.created_names)
        self.revision, self.first_revision = self.workspace.revision, carryover.first_revision
        self.reads, self.applied = dict(carryover.reads), set(carryover.applied)
        self.allowlist, self.shadowing = carryover.allowlist, set(carryover.shadowing)
        self.hidden_files, self.carryover = set(carryover.hidden_files), carryover

    def copy(self) -> Transaction:
        clone = copy.copy(self)
        vars(clone).update({k: copy.copy(v) for k, v in vars(self).items() if isinstance(v, dict | set)})
        return clone

    @property
    def is_outdated(self) -> bool:
        """Whether `run_in_kernel` has run since the last step."""
        return self.revision != self.workspace.revision

    @property
    def temporaries(self) -> set[str]:
        return set(filter(self.is_temporary, self.defined_names))

    @property
    def known_names(self) -> set[str]:
        """The names that are defined in the sandbox, or were sent and then deleted."""
        return self.defined_names | self.sent_variables.keys()

    def list_output_names(self) -> list[str]:
        return sorted(name for name in self.written_names if not self.is_temporary(name))

    def list_shared_names(self) -> set[str]:
        """Return the user's variables of which the sandbox has a complete copy, and the user's classes."""
        originals = self.serializer.originals
        return {
            name
            for name, payload in self.sent_variables.items()
            if name in originals and not payload.created_in_sandbox
            if not payload.has_withheld or isinstance(originals[name], type)
        }

    def collect_definitions(self, retained: RetainedByName) -> dict[str, Definition]:
        """Return the recorded statement of each function, class and import that the agent has bound."""
        earlier = {name: item.definition for name, item in retained.items() if item.definition}
        for name in earlier.keys() & self.sent_variables.keys():
            if not self.sent_variables[name].created_in_sandbox:
                del earlier[name]
        return collect_definitions(earlier, self.sources)

    def is_temporary(self, name: str) -> bool:
        return is_temporary_name(name) or self.temporary_flags.get(name, False)

    def collect_generators(self) -> GeneratorStates:
        """Return the generators to send: all for the first step, then those that `run_in_kernel` used."""
        if self.sent_generators and not self.is_outdated:
            return {}
        previous, self.sent_generators = self.sent_generators, self.workspace.capture_generators()
        return dict(self.sent_generators.items() - previous.items())

    def invalidate_revised(self) -> list[str]:
        """Return the names that `run_in_kernel` changed since the last step, and mark them as not sent."""
        if not self.is_outdated:
            return []
        revisions = self.workspace.variable_revisions
        names = {name for name, revision in revisions.items() if revision > self.revision}
        self.revision = self.workspace.revision
        self.serializer.invalidate(names)
        self.defined_names -= names
        self.shadowing -= names
        self.applied -= {("variable", name) for name in names}
        for name in names:
            self.sent_variables.pop(name, None)
            self.temporary_flags.pop(name, None)
        return sorted(names)

    def build_batch(self, usage: NameUsage, retained: RetainedByName) -> tuple[VariableBatch, NameUsage]:
        """Serialize all that `usage` reads, transitively. Return the batch and those reads.

        This runs on the caller thread and does not modify the transaction.
        """
        total, batch, visited = NameUsage(), VariableBatch(), self.known_names
        total.add_reads(usage)
        index: NamespaceIndex | None = None
        while True:
            if total.uses_dynamic_lookup:
                total.reads.update(self.workspace.get_visible_variables(), retained)
            if not (names := sorted(total.reads - visited)):
                return batch, total
            visited.update(names)
            for name in names:
                payload = retained[name].payload if name in retained else None
                if name in self.workspace.variables and not (payload and name in self.shadowing):
                    index = index or NamespaceIndex(self.workspace.get_visible_variables())
                    if name in index.variables:
                        payload = self.serializer.serialize(name, index)
                for part in payload.list_closure() if payload else ():
                    total.add_reads(part.usage)
                    for member in part.indexes:
                        is_latest = part.created_in_sandbox or self.serializer.payloads.get(member) is part
                        if is_latest and member not in self.sent_variables:
                            batch.variables[member] = part

    def record_batch(self, batch: VariableBatch, usage: NameUsage, retained: RetainedByName) -> None:
        """Record `batch` as sent, and add the submodules that `usage` needs to it."""
        self.sent_variables |= batch.variables
        for name, payload in batch.variables.items():
            self.allowlist |= payload.labels - self.workspace.hidden_identifiers.labels
            if name not in self.defined_names and payload.created_in_sandbox:
                self.temporary_flags[name] = retained[name].is_temporary
            if not payload.created_in_sandbox and name not in self.workspace.hidden_identifiers.names:
                self.allowlist.add(name)
        self.defined_names.update(batch.variables)
        for name in usage.reads & self.sent_variables.keys():
            payload = self.sent_variables[name]
            if not (payload.created_in_sandbox or payload.modules or ("variable", name) in self.applied):
                self.reads.setdefault(name, payload.fingerprints[payload.indexes[name]])
        self.attributes |= usage.attributes
        modules = {module for payload in self.sent_variables.values() for module in payload.modules}
        batch.modules = sorted(set(find_submodules(modules, self.attributes)) - self.submodules)
        self.submodules.update(batch.modules)

    def record_step(self, usage: NameUsage, observation: StepObservation, failed: bool) -> None:
        self.defined_names = set(filter(is_variable, observation.names))
        self.written_names |= observation.rebound
        if not failed:
            self.written_names |= (usage.mutations | usage.bindings.keys()) - {"", "*"}
        imported = dict.fromkeys(observation.rebound, True) if "*" in usage.bindings else {}
        for name, is_temporary in (imported | usage.bindings).items():
            # A loop with no iterations, or a line after the error, did not bind its name.
            if name in observation.rebound or not (failed or is_temporary):
                self.temporary_flags[name] = is_temporary

    def explain_name_error(self, output: Output) -> Output:
        """Replace the message of a NameError by the reason why the variable was not sent."""
        match = _NAME_ERROR_PATTERN.search(output.text) if output.kind == "error" else None
        if match and match[1] and (reason := self._describe_unavailable(match[1])):
            return structs.replace(output, text=output.text.replace(match[0], f"NameError: {reason}"))
        return output

    def build_error_notes(self, read_names: set[str], outputs: Iterable[Output]) -> list[str]:
        """Return notes on the user's variables that an error in `outputs` names and that were not sent."""
        error = "\n".join(output.text for output in outputs if output.kind == "error")
        names = read_names.intersection(find_identifiers(error)) - self.workspace.hidden_identifiers.names
        notes = [note for name in sorted(names) if (note := self._describe_unavailable(name))]
        undefined = {match[1] or match[2] for match in _NAME_ERROR_PATTERN.finditer(error)}
        for name in undefined - read_names - self.written_names - self.sent_variables.keys():
            if name in self.workspace.variables and name in self.allowlist:
                self.pending_names.add(name)
                notes.append(f"`{name}` was not sent, since the code did not plainly use it. Run it again.")
        return notes

    def build_handle_notes(self, closed: ClosedHandles) -> list[str]:
        """Return the notes that the model needs before it uses the `closed` files again."""
        paths, names = map(self.allowlist.format_names, (closed.paths, closed.names))
        note = f"The handles, connections and log handlers on {paths} were closed"
        note += f"{f' ({names})' if closed.names else ''}. Open them again to use them."
        return ([note] if closed.paths else []) + self.build_handle_warnings(closed)

    def build_handle_warnings(self, closed: ClosedHandles) -> list[str]:
        """Return warnings for the user about `closed` files that lack something that the code wrote."""
        templates = {
            "Changes to {} were never committed, so they were rolled back.": closed.rolled_back,
            "A handle could not be closed properly, so check that these are complete: {}.": closed.errors,
        }
        return self.format_notes(templates)

    def format_notes(self, templates: Mapping[str, list[str]]) -> list[str]:
        """Fill each template with its names, as far as the allowlist permits. Skip those with no names."""
        return [text.format(self.allowlist.format_names(names)) for text, names in templates.items() if names]

    def _describe_unavailable(self, name: str) -> str:
        if reason := self.load_errors.get(name):
            return f"`{name}` {reason}"
        if kind := self.serializer.restrictions.get(name):
            return f"`{name}` is {kind}, so it stays in the user's kernel. Use run_in_kernel to reach it."
        return ""
