import re
from pathlib import Path

import pytest

from jupyter_opendatasci.agent.base import BaseAgent
from jupyter_opendatasci.config import (
    SETTINGS,
    OpenDataSciConfig,
    get_config_path,
    parse_setting,
    save_settings,
)
from jupyter_opendatasci.errors import ConfigError
from jupyter_opendatasci.notebook.commands import COMMANDS
from jupyter_opendatasci.notebook.flags import FLAGS
from jupyter_opendatasci.notebook.settings import KernelSettings


@pytest.fixture(autouse=True)
def isolated_config_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))


def test_argument_overrides_environment_overrides_file(monkeypatch):
    save_settings({"model": "file", "timeout": 1, "max_steps": 1})
    monkeypatch.setenv("OPENDATASCI_MODEL", "environment")
    monkeypatch.setenv("OPENDATASCI_TIMEOUT", "2.5")
    config = OpenDataSciConfig(model="argument")
    assert (config.model, config.timeout, config.max_steps, config.privacy) == ("argument", 2.5, 1, "full")


def test_read_paths_accepts_path_objects_and_single_path():
    assert OpenDataSciConfig(read_paths=[Path("a"), "b"]).read_paths == ("a", "b")
    assert OpenDataSciConfig(read_paths=Path("a")).read_paths == ("a",)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [("timout", "1", "Did you mean timeout"), ("timeout", "-1", "> 0"), ("privacy", "none", "full, schema")],
)
def test_invalid_setting_error_names_valid_values(name, value, expected):
    with pytest.raises(ConfigError, match=expected):
        parse_setting(name, value)


def test_invalid_config_file_raises_and_is_unchanged():
    get_config_path().parent.mkdir()
    get_config_path().write_text("model = ")
    with pytest.raises(ConfigError, match=r"config\.toml cannot be read"):
        save_settings({"model": "x"})
    assert get_config_path().read_text() == "model = "


@pytest.mark.parametrize("changes", [{"base_url": "http://127.0.0.1:1/v1"}, {"provider": "openai"}])
def test_save_rejects_server_change_while_key_is_stored(changes):
    save_settings({"api_key": "hunter2"})
    with pytest.raises(ConfigError, match="sent to another server"):
        save_settings(changes)
    save_settings({"provider": "anthropic", "base_url": None, "model": "other"})
    config = OpenDataSciConfig()
    assert (config.provider, config.base_url, config.model) == ("anthropic", None, "other")
    assert get_config_path().stat().st_mode & 0o777 == 0o600


def test_repr_omits_api_key():
    assert "hunter2" not in repr(OpenDataSciConfig(api_key="hunter2"))


def test_docs_list_every_setting_flag_and_command():
    docs = Path(__file__).parents[1] / "docs"
    rows = re.findall(r"^\| `([\w-]+)", (docs / "configuration.md").read_text(), re.M)
    assert sorted(rows) == sorted(SETTINGS)
    rows = re.findall(r"^\| `([\w-]+)", (docs / "using.md").read_text(), re.M)
    assert set(rows) - {"opendatasci"} == {*COMMANDS, *(flag.split()[0] for flag in FLAGS)}


@pytest.mark.parametrize(
    ("changes", "expected_key"),
    [
        ({"provider": "anthropic", "model": "other"}, "hunter2"),
        ({"provider": "openai"}, None),
        ({"base_url": "http://127.0.0.1:1/v1"}, None),
        ({"provider": "openai", "api_key": "hunter3"}, "hunter3"),
    ],
)
def test_notebook_and_library_drop_the_api_key_when_the_server_changes(changes, expected_key):
    settings = KernelSettings()
    settings.update(api_key="hunter2")
    agent = BaseAgent(config=settings.config, **changes)
    settings.update(**changes)
    assert (settings.config.api_key, agent.config.api_key) == (expected_key, expected_key)


def test_api_key_from_the_environment_applies_to_the_server_in_the_constructor_keywords(monkeypatch):
    monkeypatch.setenv("OPENDATASCI_API_KEY", "hunter2")
    assert BaseAgent(provider="openai", base_url="http://127.0.0.1:1/v1").config.api_key == "hunter2"


FIRST_URL, SECOND_URL = "http://127.0.0.1:1/v1", "http://127.0.0.1:2/v1"


@pytest.mark.parametrize(
    ("environment", "arguments", "expected_key"),
    [
        ({}, {"model": "other"}, "file-key"),
        ({}, {"base_url": f"{FIRST_URL}/"}, "file-key"),
        ({"PROVIDER": "OpenAI"}, {}, "file-key"),
        ({"BASE_URL": SECOND_URL}, {"base_url": FIRST_URL}, "file-key"),
        ({}, {"base_url": SECOND_URL}, None),
        ({}, {"base_url": None}, None),
        ({}, {"provider": "anthropic"}, None),
        ({"BASE_URL": SECOND_URL}, {}, None),
        ({}, {"base_url": SECOND_URL, "api_key": "argument-key"}, "argument-key"),
        ({"API_KEY": "environment-key"}, {}, "environment-key"),
        ({"API_KEY": "environment-key", "BASE_URL": SECOND_URL}, {}, "environment-key"),
        ({"API_KEY": "environment-key", "BASE_URL": SECOND_URL}, {"base_url": FIRST_URL}, None),
    ],
)
def test_stored_api_key_applies_only_to_its_server(monkeypatch, environment, arguments, expected_key):
    save_settings({"provider": "openai", "base_url": FIRST_URL, "api_key": "file-key"})
    for name, value in environment.items():
        monkeypatch.setenv(f"OPENDATASCI_{name}", value)
    assert OpenDataSciConfig(**arguments).api_key == expected_key
    assert BaseAgent(**arguments).config.api_key == expected_key


def test_save_does_not_bind_the_stored_key_to_the_server_of_the_environment(monkeypatch):
    save_settings({"base_url": FIRST_URL, "api_key": "file-key"})
    monkeypatch.setenv("OPENDATASCI_BASE_URL", SECOND_URL)
    with pytest.raises(ConfigError, match="sent to another server"):
        save_settings({"base_url": SECOND_URL})
