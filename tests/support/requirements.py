import os

import pytest


def require(condition, reason):
    """Skip the test with `reason` unless `condition` holds. In CI, fail it instead."""
    if not condition:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
