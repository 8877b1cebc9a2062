import itertools
from dataclasses import dataclass, field

from jupyter_opendatasci import concurrency
from jupyter_opendatasci.config import OpenDataSciConfig
from jupyter_opendatasci.execution.working_copy import WorkingCopy
from jupyter_opendatasci.sandbox.local import LocalSandboxFactory

_turn_counter = itertools.count()


@dataclass
class ExecutionHarness:
    """Drives a workspace and its working copy from the caller thread."""

    workspace: object
    working_copy: WorkingCopy
    config: OpenDataSciConfig
    executor: concurrency.CallerThreadExecutor = field(default_factory=concurrency.CallerThreadExecutor)
    turn_id: str = ""

    @property
    def variables(self):
        return self.workspace.variables

    @property
    def root(self):
        return self.workspace.root

    def run_sync(self, awaitable):
        return self.executor.run_until_complete(awaitable)

    def configure(self, **settings):
        self.config = OpenDataSciConfig(**settings)
        self.working_copy.resume(self.turn_id, self.config)

    def run_cell(self, code):
        """Execute `code` in the user's namespace."""
        exec(code, self.variables)

    def begin_turn(self):
        self.turn_id = f"turn-{next(_turn_counter)}"
        return self.run_sync(self.working_copy.begin(self.turn_id, self.config))

    def run_step(self, code, *, ok=True):
        result = self.run_sync(self.working_copy.run(code, lambda _: None))
        result.text = "".join(output.text for output in result.execution.outputs).strip()
        assert (result.execution.status == "ok") == ok, result.text
        return result

    def propose_changes(self, *out):
        return self.run_sync(self.working_copy.propose_changes(out))

    def propose_turn(self, *steps, out=()):
        self.begin_turn()
        for code in steps:
            self.run_step(code)
        return self.propose_changes(*out)

    def apply_proposal(self, proposal):
        self.run_sync(self.working_copy.apply(proposal))
        return {change.name: change for change in proposal.changes}

    def run_turn(self, *steps, out=()):
        """Run and apply a turn, and return its changes by name."""
        return self.apply_proposal(self.propose_turn(*steps, out=out))

    def get_output(self, code, *, ok=True):
        """Run `code` in a new turn and return its output."""
        self.begin_turn()
        return self.run_step(code, ok=ok).text

    def undo_turn(self, turn_id=None):
        return self.run_sync(self.workspace.undo(turn_id or self.turn_id))

    def describe_workspace(self, budget=4000):
        return self.run_sync(self.workspace.describe(self.config, budget))

    def close(self):
        self.run_sync(self.working_copy.close())


def build_harness(workspace, factory=None, **settings):
    config = OpenDataSciConfig(**settings)
    return ExecutionHarness(
        workspace, WorkingCopy(workspace, factory or LocalSandboxFactory(), config), config
    )
