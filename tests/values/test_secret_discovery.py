"""Tests that secrets in variables, modules and files are masked in the summary and in printed text."""

import sys
import types

import pandas as pd
import polars as pl
import pytest

from jupyter_opendatasci.profiler.dispatch import profile_path
from jupyter_opendatasci.redaction import MASK, redact
from jupyter_opendatasci.values.secret_discovery import register_file_secrets, register_variable_secrets
from jupyter_opendatasci.values.summary import summarize_variables


def build_namespace(code):
    variables = {"__name__": "__main__", "pd": pd, "pl": pl}
    exec(code, variables)
    return variables


@pytest.mark.parametrize(
    "code",
    [
        "db_pw = 'w0mbat'",
        "OPENAI_KEY = 'w0mbat'",
        "db_password = 'w0mbat'; dsn = 'login bob ' + db_password",
        "_password = 'w0mbat'; parts = ['bob', 'x' + _password + 'y']",
        "config = {'db': {'pass': 'w0mbat'}}",
        "users = pl.DataFrame({'user_pw': ['w0mbat']})",
        "password = pd.Series(['w0mbat'])",
        "def connect(db_pw='w0mbat'): pass",
        "value = 'w0mbat7Xq92LkP4zR8'",
    ],
)
def test_summary_omits_possible_secrets(code):
    variables = build_namespace(code)
    for focus in ((), [name for name in variables if not name.startswith("_")]):
        assert "w0mbat" not in summarize_variables(variables, 5_000, focus=focus)


def test_summary_includes_non_secret_values_and_columns_of_secret_frame():
    summary = summarize_variables(
        build_namespace("sort_key = 'created_at'; credentials = pd.DataFrame({'degree': [1]})"), 5_000
    )
    assert "sort_key: str = 'created_at'" in summary
    assert "'degree' int64" in summary


@pytest.mark.parametrize(
    "code",
    [
        "class Settings: DB_PASSWORD = 'w0mbat'",
        "class Client: pass\nclient = Client(); client.inner = Client(); client.inner._api_key = 'w0mbat'",
        "class Client: __slots__ = ('password', 'unset')\nclient = Client(); client.password = 'w0mbat'",
        "import argparse; options = argparse.Namespace(password='w0mbat')",
        "import collections; login = collections.namedtuple('Login', 'user password')('ana', 'w0mbat')",
        "import configparser; c = configparser.ConfigParser(); c.read_dict({'db': {'password': 'w0mbat'}})",
        "users = pd.DataFrame({'password': ['other', 'w0mbat']})",
        "users = [{'name': 'ana', 'password': 'w0mbat'}]",
    ],
)
def test_secret_in_object_is_masked_by_value(code):
    register_variable_secrets(build_namespace(code))
    assert redact("got ['w0mbat']") == f"got ['{MASK}']"


def test_secret_in_user_module_is_masked(monkeypatch):
    settings = types.ModuleType("site_settings")
    exec("DB_PASSWORD = 'tiger'\ndef connect(): pass", vars(settings))
    monkeypatch.setitem(sys.modules, "site_settings", settings)
    register_variable_secrets({"connect": settings.connect})
    assert redact("tiger, tigers") == f"{MASK}, tigers"


def test_value_with_ambiguous_name_is_not_masked_by_value():
    code = "rows = [{'token': 'h2o2-x9', 'credential': 'PhD', 'account_key': 'ACC-1001'}]; token = 'the'"
    register_variable_secrets(build_namespace(code))
    assert redact("the PhD h2o2-x9 ACC-1001") == "the PhD h2o2-x9 ACC-1001"


def test_password_equal_to_variable_or_column_name_is_masked_only_in_assignment():
    register_variable_secrets(
        build_namespace("a_pw, db_pw = 'price', 'sales'; sales = pd.DataFrame({'price': []})")
    )
    assert redact("sales['price']; db_pw = 'sales'") == f"sales['price']; db_pw = '{MASK}'"


def test_secret_discovery_runs_no_user_code():
    variables = build_namespace(
        "calls = []\nclass Lazy:\n"
        "    def __getattribute__(self, name): calls.append(name)\n"
        "    __dict__ = password = property(lambda self: calls.append('property'))\n"
        "lazy = Lazy(); cycle = [lazy]; cycle.append(cycle)"
    )
    register_variable_secrets(variables)
    assert variables["calls"] == []


@pytest.mark.parametrize(
    ("file_name", "content", "code"),
    [
        ("settings.py", "DB_PASSWORD = 'w0mbat'", "import os, settings as s"),
        ("app/config.py", "API_KEY: str = 'w0mbat'", "from app import config"),
        ("app/db.yaml", "db:\n  password: w0mbat\n", "yaml.safe_load(open('app/db.yaml'))"),
    ],
)
def test_secret_in_file_loaded_by_step_is_masked(tmp_path, file_name, content, code):
    (tmp_path / "app").mkdir()
    (tmp_path / file_name).write_text(content)
    register_file_secrets(code, tmp_path)
    assert redact("w0mbat") == MASK


def test_profile_omits_examples_of_secret_columns(tmp_path):
    path = tmp_path / "users.csv"
    path.write_text(
        "city,password,pin,ref\nOslo,wombat,7391,Xk29Lq7Zp03Mv81Rt5Yb\nLima,numbat,8402,none yet\n"
    )
    text = profile_path(str(path)).describe()
    assert "Oslo" in text
    assert [secret for secret in ("wombat", "7391", "Xk29") if secret in text] == []
