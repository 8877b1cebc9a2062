import pytest

from jupyter_opendatasci.config import OpenDataSciConfig
from jupyter_opendatasci.messages import Output
from jupyter_opendatasci.notebook.cell_text import format_outputs, format_source
from jupyter_opendatasci.notebook.cells import Cell


@pytest.mark.parametrize(
    ("kind", "source", "expected"),
    [
        ("code", "df2 = f(\"Ann's\", 'a\\'Bob', 41.5e3)  # Cy", 'df2 = f("…", "…", …)  …'),
        ("code", 'x = """Ann\n"Bob"\n"""\ny', 'x = "…"\ny'),
        ("code", "x = 'Ann\nBob", 'x = "…"'),
        ("code", "x = 'Ann\\", 'x = "…"'),
        ("code", "x = f'{row['Ann Lee']}' + y", 'x = f"…"'),
        ("code", "!grep Ann people.csv\nx", "…\nx"),
        ("code", "x = !grep Ann people.csv", "x = …"),
        ("code", "%%writefile people.csv\nAnn", "…"),
        ("markdown", "Ann earns most", "…"),
    ],
)
def test_schema_privacy_hides_literals_and_prose(kind, source, expected):
    assert format_source(Cell("c", kind, source), OpenDataSciConfig(privacy="schema")) == expected


def test_schema_privacy_reduces_outputs_to_error_types():
    outputs = [Output("stdout", "Ann: 1"), Output("error", "KeyError: 'Bob'\nCy: 2")]
    text = format_outputs(outputs, OpenDataSciConfig(privacy="schema"), 1000)
    assert text == "KeyError. Outputs are hidden by the privacy setting."
