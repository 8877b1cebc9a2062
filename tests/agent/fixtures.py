import multiprocessing

import pytest


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, monkeypatch):
    """Configure this process and its children for each supported database."""
    if request.param == "postgresql":
        monkeypatch.setenv("OPENDATASCI_DATABASE_URL", request.getfixturevalue("postgres_url"))


@pytest.fixture(scope="session")
def process_context():
    """Return a forkserver context with slow imports preloaded. Children do not inherit the environment."""
    context = multiprocessing.get_context("forkserver")
    slow_imports = [
        "anthropic",
        "genai_prices.data",
        "psycopg",
        "pytest",
        "jupyter_opendatasci.agent.conversational",
    ]
    context.set_forkserver_preload(slow_imports)
    return context
