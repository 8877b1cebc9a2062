import pytest

from jupyter_opendatasci.values.handles import inspection


@pytest.fixture
def long_timeout(monkeypatch):
    """Raise the inspection timeout, so that a loaded machine does not cause a timeout."""
    monkeypatch.setattr(inspection, "INSPECTION_TIMEOUT_SECONDS", 60)
