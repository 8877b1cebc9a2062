"""Tests redaction of config syntaxes, printed DataFrames and code."""

import io

import pandas as pd
import polars as pl
import pytest

from benchmarks.secrets_check import SAMPLE_DIRECTORY, evaluate_samples
from jupyter_opendatasci.redaction import MASK, contains_credential, redact, redact_code

PASSWORDS = ["marzipan", "two words 7", "k9!x,Q"]
USERS = {"user": ["ana", "bob", "cy"], "password": PASSWORDS, "city": ["Oslo", "San Jose", "Lima"]}
FRAME, POLARS_FRAME = pd.DataFrame(USERS), pl.DataFrame(USERS)
WIDE_FRAME = FRAME.assign(**{f"measurement_{index}": 0.5 for index in range(8)})
RENDERINGS = {
    "repr": lambda: repr(FRAME),
    "no index": lambda: FRAME.to_string(index=False),
    "named index": lambda: repr(FRAME.set_index("user")),
    "last column": lambda: repr(FRAME[["user", "password"]]),
    "one column": lambda: repr(FRAME[["password"]]),
    "wrapped": lambda: WIDE_FRAME.to_string(line_width=60),
    "series": lambda: repr(FRAME.password),
    "transposed": lambda: repr(FRAME.T),
    "rows": lambda: "\n".join(repr(row) for _, row in FRAME.iterrows()),
    "html": FRAME._repr_html_,
    "html with a named index": FRAME.set_index("user")._repr_html_,
    "transposed html": FRAME.T._repr_html_,
    "csv": FRAME.to_csv,
    "tsv": lambda: FRAME.to_csv(sep="\t", index=False, lineterminator="\r\n"),
    "dict": lambda: str(FRAME.to_dict()),
    "dict by name": lambda: str(FRAME.set_index("user").to_dict()),
    "lists": lambda: str(FRAME.to_dict("list")),
    "records": lambda: str(FRAME.to_dict("records")),
    "json": FRAME.to_json,
    "indented json": lambda: FRAME.to_json(indent=2),
    "tuples": lambda: str(list(FRAME.itertuples())),
    "polars": lambda: repr(POLARS_FRAME),
    "polars html": POLARS_FRAME._repr_html_,
    "polars series": lambda: repr(POLARS_FRAME["password"]),
    "polars glimpse": lambda: POLARS_FRAME.glimpse(return_type="string"),
    "polars dict": lambda: str(POLARS_FRAME.to_dict()),
}


@pytest.mark.parametrize("rendering", RENDERINGS)
def test_a_password_column_is_masked_and_other_columns_are_kept(rendering):
    text = RENDERINGS[rendering]()
    masked = redact(text)
    assert [part for part in ("marzipan", "two", "words", "k9!x") if part in masked] == []
    assert [word for word in ("ana", "Oslo", "San Jose") if word in text and word not in masked] == []
    assert redact(masked) == masked


def test_a_description_of_a_password_column_is_kept():
    FRAME.info(buf=(info := io.StringIO()))
    for description in (
        info.getvalue(),
        FRAME.dtypes,
        FRAME.isna().sum(),
        FRAME.columns,
        POLARS_FRAME.schema,
    ):
        assert redact(str(description)) == str(description)


def test_the_tuning_samples_have_no_miss_and_no_masked_ordinary_text():
    outcomes = [o for o in evaluate_samples("tuning.txt") if o.has_secret or o.kind == "text"]
    assert [outcome.sample for outcome in outcomes if not outcome.is_correct] == []


def test_redact_is_idempotent():
    samples = (SAMPLE_DIRECTORY / "tuning.txt").read_text().translate({0x27E6: "", 0x27E7: ""}).splitlines()
    masked = [redact(sample.partition(" ")[2].replace("⏎", "\n")) for sample in samples]
    assert list(map(redact, masked)) == masked


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("password: x", f"password: {MASK}"),
        ("password = x\nport = 1", f"password = {MASK}\nport = 1"),
        ('DB_PASS = "x"', f'DB_PASS = "{MASK}"'),
        ('TOKEN = "x"', f'TOKEN = "{MASK}"'),
        ('API_KEY: str = "x"', f'API_KEY: str = "{MASK}"'),
        ("self.password = password", "self.password = password"),
        ("user, password = get_login(url)", "user, password = get_login(url)"),
        ("age           12\npassword    1500", "age           12\npassword    1500"),
        ('auth = "user=ana password=x1"', f'auth = "user=ana password={MASK}"'),
    ],
)
def test_only_the_value_is_masked(text, expected):
    assert redact(text) == expected


@pytest.mark.parametrize(
    "code",
    [
        'df = df.rename(columns={"account_key": "account_id"})',
        'df = df.rename({\n    "password": "code2",\n    "api_key": "Client ID",\n}, axis=1)',
        'df.rename(columns={"password": "login_code", "pwd": "pin"})',
        'df.rename(str.lower).rename(columns=dict(secret="hidden"))',
        'renames = {"secret": "hidden"}',
        'out = df.groupby("user").agg(password=("password", "nunique"), token="first")',
        "password = value2\ntoken = text1\nsecret: float = ratio",
        'columns = [\n"id","password",\n"age","city",\n]',
        'df[df.token == "h2o2"]; df["password"] = ""; key = "sales_2024"',
        'print("Password:", len(password), "token:", token)',
        'print(f"password: {df.password.nunique()}")',
    ],
)
def test_code_without_a_secret_is_kept(code):
    assert redact_code(code) == code


@pytest.mark.parametrize(
    "code",
    [
        "connect(password='s3same')",
        'config = """\ndb:\n  password: s3same\n"""',
        "run()  # password: s3same",
        "!tool --password s3same",
        "connect('host=db password=s3same')",
    ],
)
def test_a_secret_in_code_is_masked(code):
    assert redact_code(code) == code.replace("s3same", MASK)


def test_contains_credential_ignores_data_that_resembles_a_setting():
    assert not contains_credential("Password: reset link\nuser,password\nana,x9")
    assert contains_credential("host=db password=s3same")
