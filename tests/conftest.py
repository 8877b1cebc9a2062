import os
import tempfile
from pathlib import Path

import pytest

from jupyter_opendatasci.redaction.known import KNOWN_SECRETS

pytest_plugins = [
    "tests.agent.fixtures",
    "tests.execution.fixtures",
    "tests.support.jupyterlab",
    "tests.support.postgres",
]

PROVIDER_PREFIXES = ("ANTHROPIC_", "OPENAI_", "OPENDATASCI_", "JPY_")
PRIVATE_DIRECTORY_VARIABLES = (
    *("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "IPYTHONDIR"),
    *("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"),
)


@pytest.fixture(scope="session", autouse=True)
def private_environment():
    """Isolate the tests and their kernels from the developer's API keys and user directories."""
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(prefix="ods-") as directory:
        for name in [name for name in os.environ if name.startswith(PROVIDER_PREFIXES)]:
            patch.delenv(name)
        cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(cache / "huggingface")))
        patch.setenv(
            "PLAYWRIGHT_BROWSERS_PATH",
            os.environ.get("PLAYWRIGHT_BROWSERS_PATH", str(cache / "ms-playwright")),
        )
        for name in PRIVATE_DIRECTORY_VARIABLES:
            patch.setenv(name, str(Path(directory, name.lower())))
        yield


@pytest.fixture
def server(monkeypatch):
    """The fake model server, with this process and its children pointed at it."""
    from tests.support.fake_server import FakeServer

    with FakeServer() as fake:
        for name, value in fake.env.items():
            monkeypatch.setenv(name, value)
        yield fake


@pytest.fixture(autouse=True)
def clear_discovered_secrets():
    """Keep the secrets of one test's variables from being masked in the next test."""
    yield
    KNOWN_SECRETS.clear_discovered()
