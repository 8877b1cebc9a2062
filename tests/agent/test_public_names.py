import subprocess
import sys
from pathlib import Path

import pytest

import opendatasci
from jupyter_opendatasci import events
from opendatasci import streaming


def test_stub_and_module_export_the_same_names():
    declared = {}
    exec(Path(opendatasci.__file__).with_suffix(".pyi").read_text(), declared)
    del declared["__builtins__"]
    assert declared == {name: getattr(opendatasci, name) for name in opendatasci.__all__}
    with pytest.raises(AttributeError, match="Agnet"):
        opendatasci.Agnet  # noqa: B018


def test_streaming_exports_every_event():
    assert {name for name in vars(streaming) if not name.startswith("_")} == {
        name for name in vars(events) if name.endswith("Event")
    }


def test_import_loads_no_other_module():
    code = (
        "import sys, importlib; known = set(sys.modules); import opendatasci; print(set(sys.modules) - known)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "{'opendatasci'}\n"


def test_package_runs_as_a_module():
    assert "profile" in subprocess.check_output([sys.executable, "-m", "opendatasci", "--help"], text=True)
