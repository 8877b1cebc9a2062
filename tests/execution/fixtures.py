import shutil

import pytest

from jupyter_opendatasci import concurrency
from jupyter_opendatasci.sandbox.local import LocalSandboxFactory
from jupyter_opendatasci.workspace.local import LocalWorkspace
from tests.execution.harness import build_harness


class SharedSandboxFactory(LocalSandboxFactory):
    """Reuses one sandbox across tests, because starting one is slow. Workers get new sandboxes."""

    shared = None
    is_in_use = False

    def create(self, spec):
        if self.is_in_use:
            return super().create(spec)
        self.shared, self.is_in_use = self.shared or super().create(spec), True
        return self.shared


@pytest.fixture(scope="session")
def shared_sandbox(tmp_path_factory):
    factory = SharedSandboxFactory()
    yield factory, tmp_path_factory.mktemp("workspace")
    concurrency.run_sync(factory.shared.close())


@pytest.fixture
def harness(shared_sandbox):
    factory, root = shared_sandbox
    for path in root.iterdir():
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    factory.is_in_use = False
    harness = build_harness(LocalWorkspace(root, {"__name__": "__main__"}), factory)
    harness.run_cell("import numpy as np, pandas as pd")
    yield harness
    harness.begin_turn()
    # Wait for the background jobs, which use the shared sandbox.
    harness.run_sync(harness.working_copy.list_staged_paths())


@pytest.fixture
def create_harness(tmp_path):
    """Return a function that creates a harness with a dedicated sandbox."""
    harnesses = []

    def create_harness(workspace=None, **settings):
        harnesses.append(
            build_harness(workspace or LocalWorkspace(tmp_path, {"__name__": "__main__"}), **settings)
        )
        return harnesses[-1]

    yield create_harness
    for harness in harnesses:
        harness.close()
