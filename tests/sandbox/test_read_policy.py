import re

import pytest

from jupyter_opendatasci.sandbox.launch_config import LaunchConfig
from jupyter_opendatasci.sandbox.macos import build_profile
from jupyter_opendatasci.sandbox.read_policy import is_hidden, is_readable, is_within
from jupyter_opendatasci.sandbox.system_paths import find_installed_paths
from tests.sandbox.helpers import write_files

SECRET_NAMES = [
    *(".env", "prod.env", "credentials.json", "aws_credentials", "Server.PEM", "id_ed25519", "secrets.yaml"),
    *("client_secret_1.json", "kaggle.json", "token.txt", "me_accessKeys.csv", "kernel-12ab-34.json"),
]
DATA_NAMES = [
    "sales.csv",
    "tokens.csv",
    "tokenizer.json",
    "keys.parquet",
    "secretaries.csv",
    "kernel-sizes.json",
]


@pytest.mark.parametrize("name", SECRET_NAMES + DATA_NAMES)
def test_secrets_are_detected_by_name(name):
    assert is_hidden(name) == (name in SECRET_NAMES)


def test_is_readable_follows_symlinks_and_excludes_home_subdirectories(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_files(tmp_path, {"a.csv": "", "work/b.csv": "", "work/.env": "", "work2/c.csv": ""})
    (tmp_path / "work/link.csv").symlink_to("../a.csv")
    names = ["a.csv", "work/b.csv", "work/.env", "work/link.csv", "work2/c.csv"]
    assert [name for name in names if is_readable([tmp_path / "work"], tmp_path / name)] == ["work/b.csv"]
    assert [name for name in names if is_readable([tmp_path], tmp_path / name)] == ["a.csv", "work/link.csv"]


def test_installed_paths_exclude_nested_workspace(tmp_path):
    packages = tmp_path / "site-packages"
    write_files(packages, {"pandas/a.py": "", "app/work/.env": "", "app/b.py": ""})
    paths = find_installed_paths([str(packages)], str(packages / "app/work"), [])
    assert [path for path in paths if is_within(path, str(tmp_path))] == [
        str(packages / "app/b.py"),
        str(packages / "pandas"),
    ]


def test_installed_paths_include_symlinked_packages(tmp_path):
    write_files(
        tmp_path, {"store/wheel/a-1.dist-info/METADATA": "", "site-packages/a-1.dist-info/RECORD": ""}
    )
    (tmp_path / "site-packages/a-1.dist-info/METADATA").symlink_to(
        tmp_path / "store/wheel/a-1.dist-info/METADATA"
    )
    assert str(tmp_path / "store/wheel") in find_installed_paths(
        [str(tmp_path / "site-packages")], "/work", []
    )


def test_macos_profile_quotes_paths_and_denies_secret_names():
    root = '/Users/me/a "b" (c).d'
    lines = build_profile(
        LaunchConfig("sandbox-exec", "/t", root, [root], [], [], ["/usr"], [], None, 1)
    ).splitlines()
    assert '(subpath "/Users/me/a \\"b\\" (c).d")' in "".join(lines)
    (denial,) = [line for line in lines if line.startswith("(deny file-read-data")]
    patterns = [eval(text) for text in re.findall(r'\(regex ("(?:[^"\\]|\\.)*")\)', denial)]
    denied = [
        name for name in SECRET_NAMES + DATA_NAMES if any(re.match(p, f"{root}/sub/{name}") for p in patterns)
    ]
    assert denied == SECRET_NAMES
