import asyncio

import pytest

from tests.sandbox.helpers import SandboxHarness


@pytest.fixture(scope="session")
def get_shared_harness(tmp_path_factory):
    harnesses = {}

    async def get_harness(confined):
        if confined not in harnesses:
            # A hidden ancestor of the root must not affect access.
            root = tmp_path_factory.mktemp("sandbox") / ".hidden" / "work" / "project"
            root.mkdir(parents=True)
            harnesses[confined] = SandboxHarness(root, confined=confined)
        return await (await harnesses[confined].start()).reset()

    yield get_harness
    for harness in harnesses.values():
        asyncio.run(harness.sandbox.close())


@pytest.fixture
async def harness(get_shared_harness):
    return await get_shared_harness(True)


@pytest.fixture(params=[True, False], ids=["confined", "unconfined"])
async def any_harness(request, get_shared_harness):
    return await get_shared_harness(request.param)


@pytest.fixture
async def start_harness(tmp_path):
    """A function that starts a sandbox for one test."""
    harnesses = []

    async def start_sandbox(root=None, **options):
        root = root or tmp_path / "project"
        root.mkdir(exist_ok=True)
        harnesses.append(SandboxHarness(root, **options))
        return await harnesses[-1].start()

    yield start_sandbox
    for harness in harnesses:
        await harness.sandbox.close()
