"""Secrets reach no request and no record, and masking changes no replayed or exported code."""

import json

import nbformat
import pytest

from jupyter_opendatasci.errors import TurnError
from jupyter_opendatasci.messages import Message, ToolCall
from jupyter_opendatasci.redaction import MASK, redact_value
from jupyter_opendatasci.storage import turn_serializer
from jupyter_opendatasci.storage.masked_code import record_open_calls, reject_masked_calls, restore_step
from jupyter_opendatasci.turns import Turn
from tests.notebook.helpers import get_tool_result
from tests.notebook.test_headless import read_outputs, run_cli, write_notebook
from tests.support.fake_server import python_reply, text_reply, tool_reply


def test_kernel_and_module_secrets_are_redacted_from_requests(kernel, server, tmp_path):
    (tmp_path / "site_settings.py").write_text("DB_PASSWORD = 'module' + '-w0mbat'\n")
    (tmp_path / "unloaded.py").write_text("SMTP_PASS = 'w0mbat'\n")
    kernel.run(
        "import sys; sys.path.insert(0, ''); import site_settings as settings\n"
        "db_pw, OPENAI_KEY, db_password = 'numbat1', 'numbat2', 'numbat3'\n"
        "dsn = 'login bob ' + db_password\n"
        "users = pd.DataFrame({'name': ['ana'], 'password': ['numbat']})"
    )
    server.queue_replies(
        python_reply("import unloaded; print(unloaded.SMTP_PASS); users"),
        tool_reply("run_in_kernel", code="print(settings.DB_PASSWORD, dsn)", reason="To check the login."),
        text_reply("Done."),
    )
    kernel.run("%%agent --trust\nCheck the settings")
    assert get_tool_result(server).split() == [MASK, "login", "bob", MASK]
    assert "ana" in get_tool_result(server, 1)
    assert [secret for secret in ("numbat", "w0mbat") if secret in json.dumps(server.requests)] == []


def test_run_all_repeats_the_original_code_or_refuses(server, tmp_path):
    path = write_notebook(
        tmp_path,
        "df['account_key'] = 1; db_password = 'north'",
        "%%agent --apply always\nRename",
        "print(list(df.columns), north_total, df.note[0])",
        "%%agent\nConnect",
    )
    server.queue_replies(
        python_reply('df = df.rename(columns={"account_key": "account_id"})'),
        python_reply(f"df['note'] = {MASK!r}"),
        python_reply("north_total = int(df.price[df.region == 'north'].sum())"),
        text_reply("Renamed."),
        python_reply("length = len(dict(password='s3same')['password'])"),
        text_reply("Connected."),
    )
    assert run_cli("opendatasci", "run", path, **server.env).returncode == 0
    assert "s3same" not in path.read_text()
    assert "'north'" not in json.dumps(nbformat.read(path, 4).metadata)
    replay = run_cli("opendatasci", "run", path)
    assert f"['region', 'price', 'account_id', 'note'] 10 {MASK}" in read_outputs(path)
    assert replay.returncode != 0
    assert "stored with a secret masked" in path.read_text()


def test_export_with_a_masked_secret_is_reported_and_raises(kernel, server, tmp_path):
    server.queue_replies(python_reply("print(len(dict(password='s3same')['password']))"), text_reply("Done."))
    kernel.run("%%agent\nMeasure")
    assert "Not reproduced" in kernel.run("%agent export out.py").text
    script = (tmp_path / "out.py").read_text()
    assert "s3same" not in script
    with pytest.raises(RuntimeError, match="was masked"):
        exec(script, {})


def test_code_that_uses_the_mask_as_a_value_gets_a_warning(kernel, server):
    server.queue_replies(python_reply(f"(df.region == {MASK!r}).sum()"), text_reply("None."))
    kernel.run("%%agent\nCount")
    assert "stands for a masked secret" in get_tool_result(server)


def test_legacy_record_with_masked_code_is_rejected():
    code = f'df.rename(columns={{"account_key": "{MASK}"}})'
    record = turn_serializer.serialize_turn("main", Turn.new("Rename", "cell", state="done"))
    record["steps"] = [{"call_id": "1", "code": code}]
    with pytest.raises(TurnError, match="stored with a secret masked"):
        restore_step(turn_serializer.parse_record(record).steps[0])


def test_a_resumed_turn_runs_no_call_that_was_masked_in_storage():
    calls = [
        ToolCall("masked", "run_python", {"code": "connect(password='s3same')"}),
        ToolCall("literal", "run_python", {"code": f"df['name'] = {MASK!r}"}),
    ]
    turn = Turn.new("Connect", "library", messages=[Message("assistant", tool_calls=calls)])
    record_open_calls(turn)
    stored = redact_value(turn)
    reject_masked_calls(stored)
    assert [call.id for call in stored.open_calls] == ["literal"]
