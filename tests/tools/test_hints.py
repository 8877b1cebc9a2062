import pandas as pd
import pytest

from jupyter_opendatasci.tools.hints import build_column_hint, build_spelling_hint
from jupyter_opendatasci.workspace.local import LocalWorkspace


@pytest.fixture
def workspace(tmp_path):
    return LocalWorkspace(tmp_path, {"df": pd.DataFrame(columns=["Age", " Net", "AT", "price", "Page", 7])})


async def test_spelling_hint_lists_columns_with_different_case_or_padding(workspace):
    hint = await build_spelling_hint(workspace, "Look at the price and Net by age, not by pages.")
    assert hint == "Write these columns exactly so: df['Age'], df[' Net'] (with the space)."
    assert await build_spelling_hint(workspace, "Mean price by Age?") == ""


async def test_column_hint_suggests_only_a_similar_column(workspace):
    assert (await build_column_hint(workspace, "net")).endswith("Did you mean df[' Net'] (with the space)?")
    assert await build_column_hint(workspace, "height") == await build_column_hint(workspace, "price") == ""
