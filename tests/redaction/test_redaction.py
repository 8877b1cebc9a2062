import pytest

from jupyter_opendatasci.messages import Message, ToolCall
from jupyter_opendatasci.redaction import (
    MASK,
    is_secret_name,
    redact,
    redact_value,
    register_environment_secrets,
)


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("key sk-ant-api03-{} here", "abcDEF123456"),
        ("postgresql://ana:{}@db.example/sales", "p@ss:w0rd"),
        ("redis://:{}@cache", "hunter2"),
        ("connect(password='{}')", "hunter2"),
        ('{{"api_key": "{}"}}', "0123abcd"),
        ("os.environ['DB_PASSWORD'] = '{}'", "hunter2"),
        ("host=db user=ana password={} port=5", "hunter2"),
        ("Driver=x;UID=ana;PWD={};", "hunter2"),
        ("https://files.example/a?x=1&sig={}", "AbC%2F123"),
        ("Authorization: Bearer {}", "abcdef0123456789abcd"),
        ("-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----", "MIIEow+/="),
    ],
)
def test_redact_masks_credential(text, secret):
    assert secret not in redact(text.format(secret))
    assert MASK in redact(text.format(secret))


@pytest.mark.parametrize(
    "text",
    [
        "df.sort_values(key=len); token = 'the'",
        "f'postgresql://{user}:{password}@db/sales'",
        "connect(user=name, password=password)",
        "http://localhost:8888/lab and ana@example.org",
        "task-management-for-large-teams-2024",
    ],
)
def test_redact_preserves_ordinary_text(text):
    assert redact(text) == text


def test_is_secret_name_distinguishes_credential_names():
    assert all(
        map(is_secret_name, ["api_key", "DB_PASSWORD", "token", "clientSecret", "AWS_SECRET_ACCESS_KEY"])
    )
    assert not any(
        map(is_secret_name, ["tokens", "tokenizer", "key", "passengers", "PWD", "password_resets"])
    )


def test_newly_registered_secret_is_masked_in_memoised_message(monkeypatch):
    message = Message(
        "assistant",
        tool_calls=[ToolCall("1", "run_python", {"code": "x = 'plain-looking'"})],
        native={"a": 1},
    )
    assert redact_value(message) is message
    monkeypatch.setenv("WAREHOUSE_PASSWORD", "plain-looking")
    register_environment_secrets()
    assert redact_value(message).tool_calls[0].arguments == {"code": f"x = '{MASK}'"}
    assert redact_value(message).native == {}
