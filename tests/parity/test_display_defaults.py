"""Defaults that depend on the front end or the environment follow the kernel."""

import shutil

import pandas as pd
import pytest


@pytest.mark.parametrize(("is_legacy", "expected"), [(False, "20"), (True, "0")])
def test_column_limit_is_the_notebooks_except_in_a_replay_of_0_1_0(harness, is_legacy, expected):
    with pd.option_context("display.max_columns", 20):
        harness.run_sync(harness.working_copy.begin("turn", harness.config, is_legacy=is_legacy))
        assert harness.run_step("pd.options.display.max_columns").text == expected


def test_shell_command_uses_the_users_bash(harness, monkeypatch):
    path = shutil.which("bash").replace("/bash", "/./bash")
    monkeypatch.setenv("SHELL", path)
    assert harness.get_output("!echo $$0") == path
