"""Plans and loads the objects that leave the sandbox, together with the helpers and imports that they need.

A function, class or import is executed from the code that the host recorded. The sandbox can only report
that its value differs from that code, in which case the value is pickled like any other object.
"""

from collections.abc import Callable, Collection, Mapping, MutableMapping
from dataclasses import dataclass, field
from typing import Any, cast

from ..code_analysis.definitions import Definition
from ..code_analysis.name_usage import NameUsage
from ..serialization.blobs import Blob
from ..serialization.pickler import deserialize
from .protocol import TraceRequest
from .step_executor import StepExecutor


@dataclass
class ObjectPlan:
    recorded: dict[str, Definition] = field(default_factory=dict)
    """The recorded definitions of the sandbox's names."""
    definitions: dict[str, Definition] = field(default_factory=dict)
    """The definitions that reproduce the exported values, in the order in which they can be executed."""
    closures: dict[str, set[str]] = field(default_factory=dict)
    """For each object that can leave the sandbox, the sandbox's names that it needs, including its own."""
    errors: dict[str, str] = field(default_factory=dict)
    """Why each of the other objects cannot leave."""

    @property
    def names(self) -> set[str]:
        return set[str]().union(*self.closures.values())

    def find_dependents(self, name: str) -> list[str]:
        """Return the requested objects that need `name`, or nothing if it was requested itself."""
        roots = [] if name in self.closures else self.closures.items()
        return sorted(root for root, closure in roots if name in closure)

    def is_diverged(self, name: str) -> bool:
        """Return whether the code defines the function or class `name`, but a pickle replaces that code."""
        definition = self.recorded.get(name)
        is_defined = definition is not None and not definition.is_import
        return is_defined and name not in self.definitions and name in self.names

    def describe_origin(self, name: str) -> str:
        """Return the suffix for the summary of the exported `name`."""
        dependents = ", ".join(self.find_dependents(name))
        origin = "; copied from the sandbox, not built from its source" * self.is_diverged(name)
        return origin + f"; needed by {dependents}" * bool(dependents)

    def load_objects(
        self,
        names: Collection[str],
        data: Mapping[str, Any],
        pickle: Blob,
        namespace: MutableMapping[str, Any],
        resolve: Callable[[str], Any],
    ) -> dict[str, Any]:
        """Return the approved objects `names`, built with `data` bound in `namespace`. Then restore it."""
        staged = {"__name__": namespace.get("__name__", "__main__"), **data}
        touched = {*staged, *names, "__builtins__"}
        previous = {name: namespace[name] for name in touched if name in namespace}
        try:
            namespace.update(staged)
            for name, definition in self.definitions.items():
                if name in names:
                    definition.execute(cast(dict[str, Any], namespace))
                elif definition.source.startswith(f"import {name}."):
                    definition.execute({})  # The user has the package, but possibly not this submodule.
            loaded = {name: namespace[name] for name in names if name in self.definitions}
            if pickled_names := [name for name in names if name not in self.definitions]:
                unpickled = deserialize(pickle, namespace, resolve)
                loaded |= {name: unpickled[name] for name in pickled_names}
            return loaded
        finally:
            namespace.update(previous)
            for name in touched - previous.keys():
                namespace.pop(name, None)


async def plan_objects(executor: StepExecutor, roots: list[str], local_names: set[str]) -> ObjectPlan:
    """Trace the globals of `roots`. `local_names` are this turn's names that the kernel would not receive."""
    transaction = executor.transaction
    plan = ObjectPlan(transaction.collect_definitions(executor.retained))
    edges: dict[str, set[str]] = {}
    errors: dict[str, str] = {}

    async def send_names(names: set[str]) -> None:
        available = {n for n in names if n in executor.retained or n in transaction.workspace.variables}
        if unsent := available - transaction.known_names:
            await executor.send_variables(NameUsage(unsent))

    def is_sandbox_only(name: str) -> bool:
        payload = transaction.sent_variables.get(name)
        is_retained = bool(payload and payload.created_in_sandbox) and name in transaction.defined_names
        return is_retained or name in local_names

    pending = roots
    while pending:
        definitions = {name: plan.recorded[name] for name in pending if name in plan.recorded}
        source_reads = {name: definition.find_usage().reads for name, definition in definitions.items()}
        await send_names(set[str]().union(*source_reads.values()))
        user_names = transaction.list_shared_names()
        trace = await executor.session.call(TraceRequest(pending, definitions, user_names))
        for name in pending:
            reads = trace.reads.get(name, set())
            if name in definitions and name in trace.reproduced:
                plan.definitions[name], reads = definitions[name], reads & source_reads[name]
            elif name in trace.errors:
                errors[name] = trace.errors[name]
            await send_names(reads)
            edges[name] = set(filter(is_sandbox_only, reads))
        pending = sorted(set[str]().union(*edges.values()) - edges.keys())
    for root in roots:
        closure = {root}
        while added := set[str]().union(*(edges[name] for name in closure)) - closure:
            closure |= added
        if root in errors:
            plan.errors[root] = errors[root]
        elif failed := min(closure & errors.keys(), default=""):
            plan.errors[root] = f"it needs {failed}, and {errors[failed]}"
        else:
            plan.closures[root] = closure
    plan.definitions = {name: plan.definitions[name] for name in plan.names & plan.definitions.keys()}
    return plan
