import pytest

from tests.support.kernel_client import Kernel

SALES_SETUP = (
    "import pandas as pd\n"
    "df = pd.DataFrame({'region': ['north', 'south', 'north', 'east'], 'price': [10.0, 20.0, 30.0, 45.0]})"
)


@pytest.fixture(scope="session")
def shared_kernel(tmp_path_factory):
    with Kernel(tmp_path_factory.mktemp("start")) as kernel:
        yield kernel


@pytest.fixture
def kernel(shared_kernel, server, tmp_path):
    """A kernel with `df` and a new session, in an empty directory, configured for the fake server."""
    shared_kernel.run(
        "%reset -f\n"
        f"__import__('os').chdir({str(tmp_path)!r}); __import__('os').environ.update({server.env!r})\n"
        f"{SALES_SETUP}\n%load_ext opendatasci"
    )
    yield shared_kernel
    shared_kernel.run("%unload_ext opendatasci")
    assert not server.rejected
