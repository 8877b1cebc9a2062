"""The sandbox's copies of the user's modules, and caches, follow the kernel."""

import importlib
import sys

import pytest

PRICING = """
import dataclasses, enum, functools, logging, os, threading
from random import random
RATE = 1
RATES = {'north': 1}
MISSING = object()
logger, lock = logging.getLogger(__name__), threading.Lock()
def apply_rate(amount): return amount * RATE
def look_up(region, default=MISSING): return RATES[region] if default is MISSING else default
def scale(amount, factor=1): return amount * factor
class Tier(enum.Enum):
    GOLD = 1
@dataclasses.dataclass
class Plan:
    size: int = 1
    discount = 0
    def compute_price(self): return 100 * self.size - self.discount
class Client:
    def __init__(self): self.lock, self.retries = threading.Lock(), 1
client = Client()
@functools.cache
def load_text(): return open(os.path.join(os.path.dirname(__file__), 'text.txt')).read()
"""


@pytest.fixture
def import_module(harness, monkeypatch):
    """Return a function that writes a module and imports it in the user's namespace."""
    names = []
    monkeypatch.syspath_prepend(harness.root)

    def import_module(name, source, directory=harness.root):
        directory.mkdir(exist_ok=True)
        (directory / f"{name}.py").write_text(source)
        names.append(name)
        importlib.invalidate_caches()
        harness.run_cell(f"import {name}")

    yield import_module
    for name in names:
        sys.modules.pop(name, None)


def assert_parity(harness, expression):
    harness.begin_turn()
    result = harness.run_step(f"print({expression})")
    assert (result.text, result.warnings) == (str(eval(expression, harness.variables)), [])


@pytest.mark.parametrize(
    ("cell", "expression"),
    [
        ("pricing.RATE = 5", "pricing.apply_rate(10)"),
        ("pricing.RATES['north'] = 7", "pricing.look_up('north')"),
        ("from pricing import apply_rate; pricing.RATE = 6", "apply_rate(10)"),
        ("pricing.Plan.discount = 30; plans = [pricing.Plan()]", "plans[0].compute_price()"),
        ("pricing.Plan.compute_price = lambda self: bonus; bonus = 4", "pricing.Plan().compute_price()"),
        ("pricing.scale.__defaults__ = (3,)", "pricing.scale(2)"),
        ("pricing.client.retries = 9", "pricing.client.retries"),
        (
            "pricing.RATE = np.arange(3); del pricing.scale",
            "pricing.apply_rate(2), hasattr(pricing, 'scale')",
        ),
        ("pricing.RATES['south'] = pricing.MISSING", "pricing.look_up('north', pricing.RATES['south'])"),
        ("from pricing import RATES", "RATES.update(north=8) or pricing.look_up('north')"),
    ],
)
def test_module_state_follows_kernel(harness, import_module, cell, expression):
    import_module("pricing", PRICING)
    harness.run_cell(cell)
    harness.begin_turn()
    result = harness.run_step(f"print(({expression}))")
    assert (result.text, result.warnings) == (str(eval(expression, harness.variables)), [])


def test_indirect_import_gets_kernel_state(harness, import_module):
    import_module("pricing", PRICING)
    import_module("report", "def total():\n    import pricing\n    return pricing.apply_rate(10)")
    harness.run_cell("pricing.RATE = 5")
    assert_parity(harness, "report.total()")
    (harness.root / "unimported.py").write_text("from pricing import RATE")
    for rate in (6, 7):
        harness.run_cell(f"pricing.RATE = {rate}")
        assert harness.get_output("import unimported; print(unimported.RATE)") == str(rate)


@pytest.mark.parametrize("is_applied", [False, True])
def test_turn_leaves_no_module_state(harness, import_module, is_applied):
    import_module("pricing", PRICING)
    harness.run_cell("pricing.RATE = 5")
    proposal = harness.propose_turn("pricing.RATE = 2; pricing.RATES['north'] = 3; pricing.Plan.discount = 4")
    (warning,) = proposal.warnings
    assert "not in your kernel: pricing.RATE, pricing.RATES, pricing.Plan.discount." in warning
    if is_applied:
        harness.apply_proposal(proposal)
    assert any("pricing.RATE" in note for note in harness.begin_turn())
    assert_parity(harness, "[pricing.RATE, pricing.RATES, pricing.Plan.discount]")
    assert harness.propose_changes().warnings == []


def test_state_survives_checkpoint_and_rollback(harness, import_module):
    import_module("pricing", PRICING)
    harness.run_cell("pricing.RATE = 5")
    harness.begin_turn()
    harness.run_step("pricing.Plan.discount = 4; pd.options.display.max_rows = 7; x = pricing.random()")
    harness.run_step("pricing.RATE = pricing.RATES['north'] = pd.options.display.max_rows = 99")
    harness.run_sync(harness.working_copy.rollback_step())
    code = "print(pricing.RATE, pricing.RATES, pricing.Plan.discount, pd.options.display.max_rows)"
    assert harness.run_step(code).text == "5 {'north': 1} 4 7"


def test_other_copy_of_module_is_imported(harness, import_module, monkeypatch):
    import_module("pricing", "def get_version(): return 1")
    assert_parity(harness, "pricing.get_version()")
    del sys.modules["pricing"]
    monkeypatch.syspath_prepend(harness.root / "next")
    import_module("pricing", "def get_version(): return 2", harness.root / "next")
    assert harness.get_output("print(pricing.get_version())") == "2"


def test_edited_file_takes_effect_on_reload(harness, import_module):
    import_module("pricing", "def get_version(): return 1")
    (harness.root / "pricing.py").write_text("def get_version(): return 22")
    harness.begin_turn()
    result = harness.run_step("print(pricing.get_version())")
    assert result.text == "1" and "importlib.reload" in result.notes[0]
    assert harness.run_step("import importlib; print(importlib.reload(pricing).get_version())").text == "22"


def test_value_that_cannot_be_sent_is_reported_once_reached(harness, import_module):
    import_module("pricing", "import weakref\nOWNER = None")
    harness.run_cell("import weakref; pricing.OWNER = weakref.ref(pricing)")
    harness.begin_turn()
    assert harness.run_step("1").warnings == []
    assert "pricing.OWNER" in harness.run_step("pricing.OWNER").warnings[0]


def test_module_credentials_are_withheld(harness, import_module, monkeypatch):
    monkeypatch.setenv("CRM_API_KEY", "planted-environment")
    source = "import os\nKEY = os.environ['CRM_API_KEY']\nHEADER = f'x {KEY}'\nPASSWORD = None\nRATE = 2"
    import_module("crm", source)
    harness.run_cell("crm.PASSWORD = 'plant'")
    assert harness.get_output("print(crm.RATE, [crm.KEY, crm.HEADER, crm.PASSWORD])") == (
        "2 [[redacted], [redacted], [redacted]]"
    )
    for name in ("KEY", "HEADER", "PASSWORD"):
        assert "run_in_kernel" in harness.run_step(f"len(crm.{name})", ok=False).text


def test_library_shares_only_modules_that_its_variables_use(harness, import_module, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    import_module("sessions", "USERS = []", tmp_path)
    harness.run_cell("sessions.USERS.append('ana')")
    assert_parity(harness, "sessions.USERS")
    harness.run_cell("del sessions")
    assert harness.get_output("import sessions; print(sessions.USERS)") == "[]"


def test_import_that_reads_outside_workspace_can_be_allowed(harness, import_module, tmp_path):
    (tmp_path / "config.yaml").write_text("rate: 3")
    import_module("settings", f"TEXT = open({str(tmp_path / 'config.yaml')!r}).read()")
    harness.begin_turn()
    result = harness.run_step("print(settings.TEXT)", ok=False)
    assert "importing settings raised PermissionError" in result.text
    assert "config.yaml" in result.notes[-1] and result.execution.refused_directories == [tmp_path]
    harness.run_sync(harness.working_copy.rollback_step())
    harness.run_sync(harness.working_copy.allow_directory(tmp_path))
    assert harness.run_step("print(settings.TEXT)").text == "rate: 3"


def test_caches_follow_kernel(harness, import_module):
    path = harness.root / "text.txt"
    path.write_text("first")
    import_module("pricing", PRICING)
    harness.run_cell(f"""
import functools
@functools.lru_cache(maxsize=4, typed=True)
def load_text(prefix, *, suffix): return prefix + open({str(path)!r}).read() + suffix
class Report:
    @functools.cached_property
    def total(self): return 1
report = Report()
""")
    expression = (
        "[load_text('<', suffix='>'), pricing.load_text(), report.total, vars(report).get('_row_cache')]"
    )
    assert_parity(harness, expression)
    path.write_text("second")
    assert_parity(harness, expression)
    harness.run_cell("load_text.cache_clear(); pricing.load_text.cache_clear()")
    harness.run_cell("report.total = 2; report._row_cache = [1]")
    assert_parity(harness, expression)
    harness.run_turn("report.total = 3; load_text.cache_clear()")
    path.write_text("third")
    assert_parity(harness, expression)
