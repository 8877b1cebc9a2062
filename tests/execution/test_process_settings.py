"""The sandbox follows the kernel's environment variables and library settings."""

import contextlib
import decimal
import importlib.util
import shutil
import sys
import types

import pandas as pd
import pytest

from jupyter_opendatasci.code_analysis.library_mutations import MutationFinder
from jupyter_opendatasci.execution.process_state.adapters import ADAPTERS, is_covered
from jupyter_opendatasci.execution.process_state.environment import split_environment
from jupyter_opendatasci.execution.process_state.snapshot import UNSET, is_same
from jupyter_opendatasci.workspace.base import mark_revised
from tests.support.requirements import require


@contextlib.contextmanager
def restore_settings():
    saved = [(adapter, settings) for adapter in ADAPTERS if (settings := adapter.read_settings()) is not None]
    try:
        yield
    finally:
        for adapter, settings in saved:
            current = adapter.read_settings()
            for key in current | settings:
                if not is_same(current.get(key, UNSET), value := settings.get(key, UNSET)):
                    adapter.apply(sys.modules[adapter.module], key, value)


ACCESSOR = """
@pd.api.extensions.register_dataframe_accessor('geo')
class Geo:
    def __init__(self, frame): self.frame = frame
    def count(self): return len(self.frame) * factor
factor = 3
pd.Series.double = lambda self: self * 2
"""
SETTINGS = {
    "environment": ("import os", "os.environ['REGION'] = 'north'", "os.getenv('REGION', 'all')"),
    "decimal": (
        "import decimal",
        "decimal.getcontext().rounding = decimal.ROUND_HALF_UP",
        "decimal.Decimal('2.665').quantize(decimal.Decimal('0.01'))",
    ),
    "csv": ("import csv", "csv.field_size_limit(999_999)", "csv.field_size_limit()"),
    "sys.path": ("import sys", "sys.path.insert(0, '/nonexistent')", "'/nonexistent' in sys.path"),
    "numpy": ("", "np.seterr(divide='raise')", "np.geterr()"),
    "pandas": ("", "pd.set_option('display.precision', 2)", "pd.Series([1 / 3]).to_string()"),
    "accessor": ("", ACCESSOR, "hasattr(pd.Series, 'double') and pd.DataFrame([1]).geo.count()"),
    "override": ("", "pd.Series.sum = lambda self: -1", "pd.Series([1]).sum()"),
    "tqdm": (
        "from tqdm import tqdm",
        "tqdm.pandas(disable=True)",
        "hasattr(pd.Series, 'progress_apply') and pd.Series([1]).progress_apply(str).tolist()",
    ),
    "polars": (
        "import polars as pl",
        "pl.Config.set_float_precision(1); pl.Config.set_tbl_rows(2)",
        "pl.Series([1 / 3] * 5)",
    ),
    "sklearn": ("import sklearn", "sklearn.set_config(assume_finite=True)", "sklearn.get_config()"),
    "colormap": (
        "import matplotlib as mpl",
        "mpl.colormaps.register(mpl.colors.ListedColormap(['red']), name='brand')",
        "'brand' in mpl.colormaps and mpl.colormaps['brand'](0)",
    ),
    "plotly": (
        "import plotly.io as pio, plotly.express as px",
        "pio.templates['brand'] = {'layout': {'width': 321}}; pio.templates.default = 'brand'\n"
        "px.defaults.labels['x'] = 'Year'",
        "[pio.templates[pio.templates.default].layout.width, px.defaults.labels]",
    ),
    "altair": (
        "import altair as alt",
        "alt.data_transformers.disable_max_rows(); alt.theme.enable('dark')",
        "[alt.data_transformers.options, alt.theme.active]",
    ),
}


@pytest.mark.filterwarnings("ignore:registration of accessor")
@pytest.mark.parametrize(("imports", "change", "expression"), SETTINGS.values(), ids=SETTINGS)
def test_setting_follows_kernel_and_is_reverted_after_turn(harness, imports, change, expression):
    for package in ("plotly", "altair"):
        require(package not in imports or importlib.util.find_spec(package), f"{package} is not installed")
    harness.run_cell(imports)
    default, step = str(eval(expression, harness.variables)), f"print({expression})"
    with restore_settings():
        harness.run_cell(change)
        expected = str(eval(expression, harness.variables))
        assert harness.get_output(step) == expected != default
        assert harness.propose_changes().warnings == []
    assert harness.get_output(step) == default
    harness.run_step(change)
    assert "not in your kernel" in harness.propose_changes().warnings[0]
    assert harness.get_output(step) == default


def test_added_font_is_copied_from_unreadable_directory(harness, tmp_path):
    from matplotlib import font_manager

    path = shutil.copy(font_manager.findfont("cmr10"), tmp_path / "brand.ttf")
    code = "from matplotlib import font_manager as fm\nprint(fm.get_font(fm.findfont('Brand')).family_name)"
    with restore_settings():
        font_manager.fontManager.ttflist.append(font_manager.FontEntry(str(path), name="Brand"))
        assert harness.get_output(code) == "cmr10"
    assert harness.get_output(code).endswith("DejaVu Sans")


def test_module_may_register_colormap_that_kernel_has(harness, monkeypatch):
    source = (
        "import matplotlib as mpl\nmpl.colormaps.register(mpl.colors.ListedColormap(['red']), name='own')"
    )
    (harness.root / "palette.py").write_text(source)
    monkeypatch.syspath_prepend(harness.root)
    harness.run_cell("import matplotlib as mpl")
    assert harness.get_output("print('own' in mpl.colormaps)") == "False"
    with restore_settings():
        harness.run_cell("import palette")
        assert harness.get_output("palette; print('own' in mpl.colormaps)") == "True"
        del sys.modules["palette"]


def test_kernel_step_updates_settings_within_turn(harness):
    harness.begin_turn()
    harness.run_step("import decimal; pd.options.display.max_rows = 7")
    with decimal.localcontext(prec=3), pd.option_context("display.max_columns", 4):
        mark_revised(harness.workspace, [])
        code = "print(decimal.Decimal(1) / 3, pd.options.display.max_columns, pd.options.display.max_rows)"
        assert harness.run_step(code).text == "0.333 4 7"


@pytest.mark.parametrize(
    ("name", "value", "is_withheld"),
    [
        ("REGION", "north", False),
        ("PASS_MARK", "50", False),
        ("SORT_KEY", "date", False),
        ("TOKENIZERS_PARALLELISM", "false", False),
        ("DATA_URL", "https://example.com/sales.csv", False),
        ("PWD", "/", False),
        ("PGPASSWORD", "hunter", True),
        ("DB_PASSWORD", "123", True),
        ("API_KEY_CRM", "abc", True),
        ("GITHUB_TOKEN", "abc", True),
        ("WAREHOUSE", "postgresql://me:planted@db/x", True),
        ("VENDOR", "a1B2c3D4e5F6g7H8i9J0", True),
    ],
)
def test_environment_variable_is_classified(name, value, is_withheld):
    sent, withheld = split_environment({name: value})
    assert (name in withheld, name in sent) == (is_withheld, not is_withheld)


def test_withheld_variable_never_yields_default(harness, monkeypatch):
    monkeypatch.setenv("CRM_TOKEN", "planted-value")
    harness.run_cell("import os, subprocess\ndef get_token(): return os.getenv('CRM_TOKEN', 'none')")
    harness.begin_turn()
    for code in (
        "get_token()",
        "os.environ['CRM_TOKEN']",
        "os.environ.copy().get('CRM_TOKEN')",
        "os.getenvb(b'CRM_TOKEN')",
        "os.path.expandvars('$CRM_TOKEN')",
    ):
        assert "run_in_kernel" in harness.run_step(code, ok=False).text
    assert harness.run_step("print('CRM_TOKEN' in os.environ, os.getenv('UNDEFINED', 1))").text == "True 1"
    probe = "eval('os.getenv(name)', {'__name__': 'library', 'os': os, 'name': 'CRM_' + 'TOKEN'})"
    for code in (probe, "dict(os.environ)", "!echo $$CRM_TOKEN"):
        result = harness.run_step(code)
        assert "CRM_TOKEN" in result.notes[0] and "planted" not in result.text
    result = harness.run_step("print(subprocess.check_output('env', env=os.environ.copy()))")
    assert "PATH=" in result.text and "planted" not in result.text


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("xr.OPTIONS['width'] = size", [("xarray.OPTIONS['width']", "")]),
        ("if size:\n    xr.OPTIONS[size] += 1", [("xarray.OPTIONS", "")]),
        ("setattr(xr, 'limit', 1)", [("xarray.limit", "")]),
        ("from dask import config\nconfig.set({'a': -1})", [("", "config.set({'a': -1})")]),
        ("xr.add_type('a'); xr.add_constant(size)", [("", "xr.add_type('a')")]),
        ("from xarray import NAMES\nNAMES.discard('NA')", [("", "NAMES.discard('NA')")]),
        ("xr.set_options(width=size)", [("", "")]),
        ("for _ in size: xr.set_options(width=1)", [("", "")]),
        ("@xr.register_dataset_accessor('geo')\nclass Geo: pass", [("", "")]),
        ("with xr.set_options(width=1): pass", []),
        ("def configure(): xr.limit = 1", []),
        ("size.set_index('a'); size.limit = 1; xr.set_attributes(size, 1)", []),
        ("from dask import config\nconfig = size\nconfig.limit = 1", []),
        ("import pandas as pd, numpy as np\npd.set_option('a', 1); np.setdiff1d(1, 2)", []),
    ],
)
def test_uncovered_mutations_are_found(code, expected):
    mutations = MutationFinder({"xr": types.ModuleType("xarray"), "size": 1}).find_mutations(code)
    assert [(item.target, item.call) for item in mutations if not is_covered(item.path)] == expected


def test_history_is_repeated_or_reported(create_harness, monkeypatch):
    import calendar
    import csv
    import textwrap

    harness, cells = create_harness(), []
    monkeypatch.setattr(harness.workspace, "list_executed_cells", lambda: cells)
    monkeypatch.setattr(textwrap.TextWrapper, "limit", None, raising=False)
    monkeypatch.setattr(calendar.c, "firstweekday", 0)
    for code in (
        "import calendar, csv, textwrap\ncalendar.setfirstweekday(calendar.SUNDAY)",
        "textwrap.TextWrapper.limit = len('abc')\ndelimiter = ';'",
        "csv.register_dialect('semicolon', delimiter=delimiter)",
    ):
        harness.run_cell(code)
        cells.append((code, False))
    csv.unregister_dialect("semicolon")
    harness.begin_turn()
    result = harness.run_step(step := "print(calendar.firstweekday(), textwrap.TextWrapper.limit)")
    assert (result.text, result.warnings) == ("6 3", [])
    assert "csv.register_dialect" in harness.run_step("csv.list_dialects()").warnings[0]
    harness.run_step("calendar.setfirstweekday(2)")
    assert "calendar.setfirstweekday" in harness.propose_changes().warnings[0]
    assert harness.get_output(step) == "6 3"
