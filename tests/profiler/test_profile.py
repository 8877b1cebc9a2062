import json
import os
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from jupyter_opendatasci.config import OpenDataSciConfig
from jupyter_opendatasci.errors import WorkspaceError
from jupyter_opendatasci.execution.profiling import get_profile, profile_file
from jupyter_opendatasci.execution.working_copy import WorkingCopy
from jupyter_opendatasci.sandbox.local import LocalSandboxFactory
from jupyter_opendatasci.workspace.context_store import LocalContextStore
from jupyter_opendatasci.workspace.local import LocalWorkspace
from tests.profiler.helpers import profile_and_read


async def test_profile_is_cached_until_file_changes_and_obeys_read_policy(tmp_path):
    root = tmp_path / "work"
    root.mkdir()
    for path in (root / "a.csv", root / ".hidden.csv", tmp_path / "outside.csv"):
        path.write_text("n\n1\n")
    store = LocalContextStore(root)
    working_copy = WorkingCopy(LocalWorkspace(root), LocalSandboxFactory(), OpenDataSciConfig())
    try:
        assert (await get_profile(working_copy, "a.csv")).read == 'pd.read_csv("a.csv")'
        store.save_profile("a.csv", store.profile("a.csv").replace(b'"rows":1', b'"rows":99'))
        assert (await get_profile(working_copy, "a.csv")).rows == 99
        (root / "a.csv").write_text("n\n1\n2\n")
        assert (await get_profile(working_copy, "a.csv")).rows == 2
        for path in (".hidden.csv", str(tmp_path / "outside.csv"), "absent.csv", "."):
            with pytest.raises(WorkspaceError, match=r"may not be read|no file|not a file"):
                await get_profile(working_copy, path)
    finally:
        await working_copy.close()


async def test_profile_file_accepts_file_and_rejects_directory(tmp_path):
    (tmp_path / "a.csv").write_bytes("café;n\nx;1,5\n".encode("cp1252"))
    profile = msgspec.to_builtins(await profile_file(tmp_path / "a.csv", OpenDataSciConfig()))
    assert {"rows", "columns", "read", "warnings"} <= profile.keys()
    assert [(column["name"], column["dtype"]) for column in profile["columns"]][1] == ("n", "float64")
    with pytest.raises(WorkspaceError, match="directory"):
        await profile_file(tmp_path, OpenDataSciConfig())


def test_command_prints_utf8_in_any_locale(tmp_path):
    (tmp_path / "a.csv").write_text("都市,n\nx,1\n", encoding="utf-8")
    command = [Path(sys.executable).with_name("opendatasci"), "profile", tmp_path / "a.csv", "--json"]
    output = subprocess.check_output(command, env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert json.loads(output)["columns"][0]["name"] == "都市"


def test_description_without_values_contains_no_cell_value(tmp_path):
    text = (
        "Secret title\n\nname;n;day;mixed\nZébulon;7431;01/02/2031;5\nQuill;9137;03/04/2031;6\n"
        "Quill;1;03/04/2031;Xanadu\n\nSource: Yonder\n"
    )
    profile, _ = profile_and_read(tmp_path / "a.csv", text, "cp1252")
    cell_values = ["Secret", "bulon", "Quill", "9137", "2031", "Xanadu", "Yonder"]
    assert all(value in profile.describe() for value in cell_values)
    schema_text = profile.describe(include_values=False).replace(str(tmp_path), "")
    assert [value for value in cell_values if value in schema_text] == []


def test_description_fits_budget(tmp_path):
    profile, _ = profile_and_read(
        tmp_path / "a.csv", ",".join(f"c{n}" for n in range(500)) + "\n" + "5," * 499 + "5\n"
    )
    text = profile.describe(budget=1500)
    assert len(text) <= 1500
    assert profile.read in text
    assert text.endswith("more")
