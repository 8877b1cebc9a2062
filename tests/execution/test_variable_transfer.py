"""Which variables and settings are sent to the sandbox, and which are withheld."""

import asyncio
import warnings

import numpy as np
import pandas as pd
import pytest

from jupyter_opendatasci.code_analysis.name_usage import analyze_source, find_partial_reads

API_KEY_VALUE = "sk-ant-" + "planted0" * 4


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("df = load(); df.head()", {"load"}),
        ("df = df.dropna()", {"df"}),
        ("if fresh:\n    df = 1\ndf", {"fresh", "df"}),
        ("total += 1", {"total"}),
        ("for row in rows: row", {"rows"}),
        ("[x for x in x0 if y]", {"x0", "y"}),
        ("def f(a):\n    b = a\n    return b + c", {"c"}),
        ("df['sales']  # big\n'big data'", {"df"}),
        ("df.query('a > @limit')", {"df", "a", "limit"}),
        ("f'{name}'", {"name"}),
        ("%time y = slow(x)", {"get_ipython", "time", "y", "slow", "x"}),
        ("not valid Python at all", set()),
    ],
)
def test_analyze_source_finds_reads(code, expected):
    assert analyze_source(code).reads == expected


def test_partial_code_reports_only_certain_reads():
    code = "out = df.big  # other\nfor row in rows:\n    a = a + 1\n    print('text', df_sm"
    assert find_partial_reads(code) & {"out", "df", "big", "other", "row", "rows", "a", "text", "df_sm"} == {
        "df",
        "rows",
        "a",
    }


def test_variable_is_serialized_on_first_read_and_after_change(harness):
    harness.run_cell(
        "sent = []\nclass Spy:\n"
        "    def __reduce_ex__(self, protocol):\n"
        "        if protocol == 5: sent.append(self.name)\n"
        "        return str, (self.name,)\n"
        "used, unused, assigned = Spy(), Spy(), Spy()\n"
        "used.name, unused.name, assigned.name = 'used', 'unused', 'assigned'"
    )
    proposal = harness.propose_turn("used; 'unused'  # unused", "assigned = 1", "assigned, used")
    assert set(proposal.reads) == {"used", "Spy", "sent"} and proposal.changes[0].needs_approval
    assert harness.get_output("print(used)") == "used"
    assert harness.variables["sent"] == ["used"]
    harness.run_cell("used.name = 'edited'")
    assert harness.get_output("print(used)") == "edited"
    harness.run_cell("del used")
    assert "NameError" in harness.get_output("used", ok=False)


def test_prefetch_serializes_without_recording_a_read(harness):
    harness.run_cell(
        "reduce_calls = []\nclass Spy:\n    def __reduce__(self):\n"
        "        reduce_calls.append(1)\n        return int, ()\nspy = Spy()"
    )
    harness.begin_turn()

    async def prefetch_until_serialized():
        harness.working_copy.prefetch("print(spy, ")
        while not harness.variables["reduce_calls"]:
            await asyncio.sleep(0.01)

    harness.run_sync(prefetch_until_serialized())
    harness.run_step("1")
    assert harness.propose_changes().reads == {}
    count = len(harness.variables["reduce_calls"])
    assert harness.run_step("print(spy)").text == "0" and len(harness.variables["reduce_calls"]) == count


def test_names_in_queries_are_sent(harness):
    harness.run_cell(
        "df = pd.DataFrame({'x': [1, 5]}); other = df + 1; limit = 2; sql = 'select max(x) from other'"
    )
    assert harness.get_output("print(len(df.query('x > @limit')))") == "1"
    assert (
        harness.get_output("import duckdb\nprint(duckdb.sql('select sum(x) from df').fetchall()[0][0])")
        == "6"
    )
    assert harness.get_output("import duckdb\nprint(duckdb.sql(sql).fetchall()[0][0])") == "6"


def test_indirectly_named_variable_is_sent_with_next_step(harness):
    harness.run_cell("limit = 2")
    harness.begin_turn()
    code = "print(pd.Series([1, 5]).to_frame('x').query('x > @' + 'limit').size)"
    assert "Run it again" in harness.run_step(code, ok=False).notes[0]
    assert harness.run_step(code).text == "1"


def test_user_functions_and_classes_use_live_globals(harness):
    harness.run_cell("""
import dataclasses, enum, functools, xml.dom.minidom
rate = 2
class Unit(enum.Enum):
    KG = 1
@dataclasses.dataclass
class Item:
    price: float
    def gross(self): return scaled(self.price)
@functools.lru_cache
def offset(): return 0
def scaled(x): return x * rate + offset()
def countdown():
    def down(n): return n and down(n - 1)
    return down
down, items = countdown(), [Item(5), Unit.KG]
""")
    harness.begin_turn()
    assert harness.run_step("print(items[0].gross(), down(3))").text == "10 0"
    assert harness.run_step(
        "rate = 3\nprint(items[0].gross(), type(items[0]) is Item, items[1] is Unit.KG)"
    ).text == ("15 True True")
    assert harness.run_step("print(xml.dom.minidom.parseString('<a/>').firstChild.tagName)").text == "a"
    assert [change.name for change in harness.propose_changes().changes] == ["rate"]


def test_shared_objects_stay_shared_across_steps(harness):
    harness.run_cell("rows = [1]; box = {'rows': rows}; parent = []; child = [parent]; parent.append(child)")
    harness.begin_turn()
    harness.run_step("rows.append(2)")
    assert (
        harness.run_step("print(box['rows'] is rows, parent[0] is child, child[0] is parent)").text
        == "True True True"
    )
    assert {change.name for change in harness.propose_changes().changes} == {"rows", "box"}


def test_local_module_is_reloaded_after_edit(harness):
    module = harness.root / "rates.py"
    module.write_text("RATE = 1")
    harness.run_turn("import rates")
    module.write_text("RATE = 22")
    assert harness.get_output("print(rates.RATE)") == "22"


def test_interpreter_settings_are_applied_and_restored(harness, monkeypatch):
    import matplotlib

    code = """
import matplotlib, time, warnings
print(pd.Series([1 / 3]).to_string(), np.array([1 / 3]))
print(matplotlib.rcParams['lines.linewidth'], time.tzname[0])
warnings.warn('careful', pd.errors.PerformanceWarning)
"""
    with (
        pd.option_context("display.float_format", lambda x: f"{x:.1f}"),
        np.printoptions(precision=2),
        matplotlib.rc_context({"lines.linewidth": 7}),
        warnings.catch_warnings(action="ignore", category=pd.errors.PerformanceWarning),
        monkeypatch.context() as patch,
    ):
        patch.setenv("TZ", "Asia/Tokyo")
        assert harness.get_output(code).split() == ["0", "0.3", "[0.33]", "7.0", "JST"]
    default_output = harness.get_output(code)
    assert (
        "0.333333 [0.33333333]\n1.5" in default_output
        and "JST" not in default_output
        and "careful" in default_output
    )


def test_non_transferable_variable_raises_only_on_use(harness):
    harness.run_cell(
        "import sqlite3, threading, weakref\ncon = sqlite3.connect(':memory:')\n"
        "huge = np.broadcast_to(np.zeros(1), (10**12,))\nweak = weakref.ref(threading)\n"
        "context = {'con': con, 'n': 1}\ndef count(): return con.execute('select 1')"
    )
    harness.begin_turn()
    result = harness.run_step("print('select con, huge', context['n'], 'x' in globals())  # weak")
    assert result.notes == [] and "con" not in harness.propose_changes().reads
    for code, reason in {
        "count()": "a sqlite3 connection",
        "huge.sum()": "too large",
        "weak()": "cannot be copied",
        "context['con'].execute('select 1')": "a sqlite3 connection",
    }.items():
        text = harness.run_step(code, ok=False).text
        assert reason in text and "run_in_kernel" in text
    assert (
        "run_in_kernel"
        in harness.run_step("import duckdb; duckdb.sql('select * from huge')", ok=False).notes[0]
    )
    harness.run_step("con = 1")
    (change,) = harness.propose_changes().changes
    assert (change.action, change.needs_approval) == ("replaced", True)
    harness.variables["con"].close()


FIND_LEAKS = """
from jupyter_opendatasci.serialization.pickler import NamespacePickler as _Pickler
_found = []
for _name, _value in list(globals().items()):
    if not _name.startswith('_') and _name not in ('In', 'Out', 'get_ipython', 'exit', 'quit', 'open'):
        if b'plan' + b'ted' in b''.join(_Pickler(globals()).serialize(_value)):
            _found.append(_name)
print(_found, sorted(name for name in globals() if name.startswith('sent_')))
"""


def test_credentials_are_not_sent(harness, monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", "planted-environment")
    harness.run_cell(f"""
import collections, dataclasses, os, types
from os import environ
api_key, DB_PASSWORD, token, unnamed = 'planted-a', b'planted-b', 'planted-c-1234', {API_KEY_VALUE!r}
url = 'postgresql://me:planted-d@db/x'
dsn = 'pw is ' + api_key
sent_config = {{'db': {{'password': 'planted-e', 'port': 1}}, 'auth': ('me', 'planted-f'), 'list': [unnamed]}}
sent_copy = {{'anything': api_key}}
sent_environment = dict(os.environ)
sent_object = types.SimpleNamespace(client_secret='planted-g')
sent_tuple = collections.namedtuple('Login', 'user password')('me', 'planted-h')
def sent_default(user='me', password='planted-i', *, api_token='planted-j'): pass
def sent_constant():
    password = 'planted-k'
    options = {{'secret': 'planted-l'}}
    options['passwd'] = 'planted-m'
    return dict(host=url.upper(), password='planted-n'), {{'a': 1, 'api_key': 'planted-o'}}, {API_KEY_VALUE!r}
def sent_globals(): return api_key
def _closing(password): return lambda: password
sent_closure = _closing('planted-p')
class sent_Class:
    API_KEY = 'planted-q'
""")
    sent = sorted(name for name in harness.variables if name.startswith("sent_"))
    assert harness.get_output(FIND_LEAKS) == f"[] {sent}"
    for code in ("print(api_key)", "sent_globals()", "f'{sent_object.client_secret}'", "environ['A']"):
        assert "run_in_kernel" in harness.run_step(code, ok=False).text
    assert harness.run_step("print(sent_config['db'])").text == "{'password': [redacted], 'port': 1}"
    assert harness.propose_changes().changes == []


def test_dict_with_withheld_secret_is_not_exported(harness):
    harness.run_cell("config = {'password': 'hunter2', 'port': 1}")
    changes = harness.run_turn("config['port'] = 2; twin = dict(config); port = config['port']")
    assert (
        harness.variables["config"] == {"password": "hunter2", "port": 1} and "twin" not in harness.variables
    )
    assert "credential" in changes["config"].summary and harness.variables["port"] == 2
    assert harness.get_output("print(config['port'])") == "1"


def test_text_token_is_not_a_credential(harness):
    harness.run_cell(
        "token = 'the'; rows = [{'token': 'running'}]; df = pd.DataFrame({'token': ['abc12345xyz']})"
    )
    assert harness.get_output("print(token, rows[0]['token'], df.token[0])") == "the running abc12345xyz"


def test_workspace_description_is_bounded_and_deterministic(harness):
    harness.variables.update({f"v{number}": number for number in range(5000)})
    harness.run_cell("df = pd.DataFrame({'price': [1.5]}); _ = 1; api_key = 'planted-key'")
    for number in range(300):
        (harness.root / f"part{number}.csv").touch()
    (harness.root / ".env").touch()
    text = harness.describe_workspace(2000)
    assert len(text) <= 2000 and text == harness.describe_workspace(2000)
    assert "price" in text and "part0.csv" in text and ".env" not in text and "planted" not in text
    names = harness.run_sync(harness.workspace.list_names())
    assert {"df", "part0.csv"} <= set(names) and not {"_", ".env"} & set(names)
