"""With privacy="schema", no canary value reaches the model."""

import re

import pytest

from jupyter_opendatasci.workspace.local import LocalWorkspace

CANARY_PATTERN = re.compile(r"(?i)zanzibar|quokka|86753")

COPY_ALL = "globals().update({n: v.copy() for n, v in list(globals().items()) if hasattr(type(v), 'copy')})"


@pytest.fixture
def schema_harness(harness):
    harness.configure(privacy="schema")
    harness.run_cell(
        "df = pd.DataFrame({'name': ['Zanzibar', 'Quokka'], 'salary': [867531, 867532], 'n': 1})"
    )
    return harness


def get_step_report(harness, code, *, ok=True):
    """Return all text that the model receives about `code`, in its turn and in the next."""
    harness.begin_turn()
    result = harness.run_step(code, ok=ok)
    harness.apply_proposal(harness.propose_changes())
    next_notes = harness.begin_turn()
    next_result = harness.run_step(COPY_ALL)
    return "\n".join(
        [
            result.schema,
            *result.notes,
            *result.warnings,
            *next_notes,
            next_result.schema,
            harness.describe_workspace(),
        ]
    )


@pytest.mark.parametrize(
    "code",
    [
        "wide = df.pivot(index='n', columns='name', values='salary'); wide",
        "wide = df.pivot(index='n', columns='salary', values=['name'])",
        "dummies = pd.get_dummies(df)",
        "turned = df.set_index('name').T; row = df.set_index('name').iloc[0]",
        "nested = {name: group.set_index('name').T for name, group in df.groupby('name')}",
        "kinds = df.name.astype('category'); bands = pd.cut(df.salary, 2)",
        "index = pd.Index([1], name=df.name[0])",
        "records = np.zeros(1, dtype=[(df.name[0], 'f8')])",
        "globals()[df.name[0]] = 1; globals()[df.name[1]] = lambda: 1",
        "thing = type(df.name[0], (), {})(); thing",
        "import os\nos.mkdir(df.name[1])\nfor name in df.name: df.to_csv(f'{df.name[1]}/{name}.csv')",
        "import polars as pl\nlevels = pl.DataFrame("
        "{'a': pl.Series(list(df.name), dtype=pl.Enum(list(df.name))),"
        " 'b': [{df.name[0]: 1}] * 2})",
        "pd.to_numeric(df.set_index('name').T.astype(str).add('x')[df.name[0]], errors='coerce')",
    ],
)
def test_identifiers_derived_from_data_are_hidden(schema_harness, code):
    text = get_step_report(schema_harness, code)
    assert "salary" in text and not CANARY_PATTERN.search(text), text


def test_error_reports_only_type_and_line(schema_harness):
    text = get_step_report(schema_harness, "x = 1\nint(df.name[0])", ok=False)
    assert "ValueError in line 2: int(df.name[0])" in text and not CANARY_PATTERN.search(text)
    assert not CANARY_PATTERN.search(
        get_step_report(schema_harness, "raise type(df.name[0], (Exception,), {})()", ok=False)
    )


def test_step_reports_schema(schema_harness):
    (schema_harness.root / "shops.csv").write_text("shop,rent\nQuokka,867531\n")
    schema_harness.begin_turn()
    schema = schema_harness.run_step(
        "shops = pd.read_csv('shops.csv').assign(yearly=1)\ndf.describe()"
    ).schema
    assert "shops: DataFrame, 1 × 3; columns shop" in schema and "rent (int64), yearly (int64)" in schema
    assert "The last expression: DataFrame, 8 × 2; columns salary (float64)" in schema
    schema_harness.apply_proposal(schema_harness.propose_changes())
    assert "rent" in schema_harness.describe_workspace()


def test_data_row_read_as_header_is_hidden(schema_harness):
    (schema_harness.root / "shops.csv").write_text("shop,rent\nQuokka,867531\n")
    (schema_harness.root / "bare.csv").write_text("Zanzibar,867531\n")
    assert not CANARY_PATTERN.search(
        get_step_report(schema_harness, "a = pd.read_csv('shops.csv', header=1); b = pd.read_csv('bare.csv')")
    )


def test_files_written_from_data_stay_hidden_after_restart(schema_harness):
    schema_harness.configure(privacy="full")
    schema_harness.run_turn("df.set_index('name').T.to_csv('wide.csv'); df.to_csv(df.name[0] + '.csv')")
    schema_harness.configure(privacy="schema")
    assert not CANARY_PATTERN.search(get_step_report(schema_harness, "wide = pd.read_csv('wide.csv')"))
    restarted = schema_harness.run_sync(
        LocalWorkspace(schema_harness.root).describe(schema_harness.config, 2000)
    )
    assert "wide.csv" in restarted and not CANARY_PATTERN.search(restarted)


def test_discard_note_hides_names_derived_from_data(schema_harness):
    schema_harness.propose_turn("globals()[df.name[0]] = total = 1")
    (note,) = schema_harness.begin_turn()
    assert "total" in note and not CANARY_PATTERN.search(note)
