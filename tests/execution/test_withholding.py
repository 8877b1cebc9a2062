"""Credentials are withheld from the sandbox, and withholding never changes a result silently."""

import pytest

from jupyter_opendatasci.serialization.credential_filter import CredentialFilteringPickler


def serialize_function(body):
    namespace = {"__name__": "__main__"}
    exec(f"def function(a, b):\n    {body}", namespace)
    pickler = CredentialFilteringPickler(namespace, {}, set())
    return b"".join(pickler.serialize([namespace["function"]]))


@pytest.mark.parametrize(
    "body",
    [
        'password = "s3cr"; return password',
        'password = "s3cr"; return a',
        'password: str = "s3cr"\n    return password',
        'password = b"s3cr"; return lambda: password',
        'global password; password = "s3cr"',
        'c = password = "s3cr"',
        'return (password := "s3cr")',
        'user, password = "me", "s3cr"',
        'password, user = "s3cr", "me"; return user',
        'host, port, user, password = "db", 1, "me", "s3cr"',
        'password = a or "s3cr"',
        'password = "s3cr" if a else b; print(a); print(b); return password',
        'a.password = "s3cr"',
        'a.b.c.api_key = "s3cr"; return a',
        'a["password"] = "s3cr"',
        'db_pw = "s3cr"; return db_pw',
        'OPENAI_KEY = "s3cr"; return OPENAI_KEY',
        'return a(password="s3cr", host=b.upper(), port=b + 1)',
        'return a(**b, password="s3cr")',
        'return a(auth=("me", "s3cr"))',
        'return {"host": a, "password": "s3cr"}',
        "return {" + "".join(f'"k{index}": a, ' for index in range(300)) + '"password": "s3cr"}',
        'return a.get("DB_PASSWORD", "s3cr")',
        'return a.password == "s3cr"',
        'def inner(user, password="s3cr"): pass',
        'class Settings: PASSWORD = "s3cr"',
    ],
    ids=lambda body: body[:50],
)
def test_secret_constant_is_withheld(body):
    assert b"s3cr" not in serialize_function(body)


@pytest.mark.parametrize(
    "body",
    [
        'label = "kept"; return password',
        'password = a; label = "kept"',
        'password = a["kept"]',
        'password = a.split("kept")',
        'return a[["password", "kept"]]',
        'return a(password=b, host="kept")',
        'return {"credential": "kept"}',
        'return a.rename(columns={"account_key": "kept"})',
        'for password in a: label = "kept"',
        'token = "kept"; return token',
    ],
)
def test_ordinary_constant_is_sent(body):
    assert b"kept" in serialize_function(body)


def test_function_raises_only_where_it_uses_its_secret(harness):
    harness.run_cell('def login(user):\n    password = "x"; return password + user if user else "anonymous"')
    assert harness.get_output("print(login(''))") == "anonymous"
    assert "run_in_kernel" in harness.get_output("login('me')", ok=False)


def test_record_fields_are_data(harness):
    harness.run_cell("""
import collections, dataclasses, types
doctors = [{"credential": "MD", "state": "MD"}, {"credential": "DO", "state": "MD"}]
doctor = doctors[0]
fields = {"account_key": "ACC-00000001", "token": "a1b2c3d4e5"}
Row = collections.namedtuple("Row", fields)
Item = dataclasses.make_dataclass("Item", fields, slots=True, frozen=True, module="__main__")
objects = [Row(**fields), Item(**fields), types.SimpleNamespace(**fields)]
response = {"pages": [{"payment": dict(fields)}, {"payment": collections.OrderedDict(fields)}]}
by_id = {index: dict(fields) for index in range(5)}
""")
    assert (
        harness.get_output("print(sum(d['state'] == 'MD' for d in doctors), doctor['credential'])") == "2 MD"
    )
    for expression in (
        "(item.account_key, item.token) for item in objects",
        "tuple(page['payment'].values()) for page in response['pages']",
        "tuple(row.values()) for row in by_id.values()",
    ):
        assert harness.get_output(f"print({{{expression}}})") == "{('ACC-00000001', 'a1b2c3d4e5')}"


def test_short_secret_is_withheld_only_in_its_field(harness):
    harness.run_cell("""
import collections, dataclasses
fields = {"password": "MD", "state": "MD"}
Login = dataclasses.make_dataclass("Login", fields, slots=True, frozen=True, module="__main__")
logins = [fields, collections.namedtuple("Row", fields)(**fields), Login(**fields), {"password": "password"}]
fields["self"] = fields
""")
    assert harness.get_output("print(logins[0]['state'], logins[1].state, logins[2].state)") == "MD MD MD"
    assert harness.get_output("print(logins[1:])") == (
        "[Row(password=[redacted], state='MD'), Login(password=[redacted], state='MD'), "
        "{'password': [redacted]}]"
    )
    assert harness.get_output("print(logins[0]['self'] is logins[0] is fields)") == "True"
    assert harness.variables["fields"]["password"] == "MD"


def test_placeholder_raises_on_every_use(harness):
    harness.run_cell("""
users = [{"name": "ann", "password": "abc"}, {"name": "bob", "password": "abc"}]
environments = {"dev": {"account_key": "abc"}, "prod": {"account_key": "abc"}}
api_key = "abcdefgh1"
usage = {"by_key": {api_key: 1}, "total": 1}
""")
    harness.begin_turn()
    secret = "users[0]['password']"
    for code in (
        *(f"{secret} == 'abc'", f"'abc' != {secret}", f"{secret} in ['abc']", f"{{{secret}}}"),
        *(f"{secret} < 'b'", f"not {secret}", f"'a' in {secret}", f"list({secret})"),
        "pd.DataFrame(users).password.nunique()",
        "environments['dev'] == environments['prod']",
        "len(usage['by_key'])",
    ):
        assert "run_in_kernel" in harness.run_step(code, ok=False).text, code
    assert (
        harness.get_output("print(usage['total'], pd.DataFrame(users).name.tolist())") == "1 ['ann', 'bob']"
    )
    harness.begin_turn()
    assert "is invalid" in harness.run_step("pd.DataFrame(users).password.duplicated().sum()").text


def test_many_secrets_are_found_inside_other_strings():
    users = [{"password": f"planted-{index}", "note": f"use planted-{index}!"} for index in range(200)]
    pickler = CredentialFilteringPickler({}, {}, set())
    pickler.serialize([users, "planted-none"])
    assert pickler.find_missed_secrets() == {user["note"] for user in users}
