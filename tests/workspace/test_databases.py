"""Tests that turns lose no commit when they read and write databases that the user has open."""

import contextlib
import os
import sqlite3
import subprocess
import sys
import threading

import duckdb
import pytest
import sqlalchemy

from jupyter_opendatasci.errors import WorkspaceError
from jupyter_opendatasci.execution.proposal import StaleProposalError
from jupyter_opendatasci.workspace.databases.access import DatabaseAccessError, run_worker
from jupyter_opendatasci.workspace.files import fingerprint_file

CONNECT = "import sqlite3; con = sqlite3.connect('a.db')\n"
INSERT = CONNECT + "con.execute('insert into t values (2)'); con.commit()\n"
COUNT = "print(con.execute('select count(*) from t').fetchone()[0])"
DUCKDB = "import duckdb; con = duckdb.connect('e.duckdb')\n"
CLIENT = """
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1], autocommit=True, timeout=0)
for line in sys.stdin:
    try:
        print([row[0] for row in connection.execute(line)], flush=True)
    except sqlite3.Error as error:
        print(error, flush=True)
"""


@pytest.fixture(params=["delete", "wal"])
def connection(request, harness):
    """The user's open connection to a.db. In WAL mode, its one row is not checkpointed yet."""
    with contextlib.closing(sqlite3.connect(harness.root / "a.db")) as connection:
        connection.executescript(
            f"pragma journal_mode={request.param}; create table t(x); insert into t values (1)"
        )
        yield connection


@contextlib.contextmanager
def start_client(path):
    """Yield a function that runs SQL on one connection in a second process."""
    command = [sys.executable, "-IS", "-c", CLIENT, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def execute(query):
            print(query, file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        yield execute


def insert_row(connection, value):
    with connection:
        connection.execute("insert into t values (?)", (value,))


def read_rows(connection):
    return [x for (x,) in connection.execute("select x from t").fetchall()]


def read_file_rows(harness):
    with start_client(harness.root / "a.db") as execute:
        assert execute("pragma integrity_check") == "['ok']"
        return eval(execute("select x from t"))


@pytest.mark.parametrize("ending", ["con.close()", ""], ids=["closed", "unclosed"])
def test_user_connection_can_commit_after_agent_insert(harness, connection, ending):
    changes = harness.run_turn(INSERT + ending)
    assert [name for name, change in changes.items() if change.target == "file"] == ["a.db"]
    assert changes["a.db"].after == fingerprint_file(harness.root / "a.db")
    insert_row(connection, 3)
    assert read_rows(connection) == read_file_rows(harness) == [1, 2, 3]


def test_connection_pool_and_second_process_stay_valid(harness, connection):
    engine = sqlalchemy.create_engine(f"sqlite:///{harness.root}/a.db")
    with start_client(harness.root / "a.db") as execute:
        with engine.connect() as first, engine.connect() as second:
            assert first.exec_driver_sql("select x from t").all() == [(1,)]
            assert second.exec_driver_sql("select x from t").all() == [(1,)]
        assert execute("select x from t") == "[1]"
        harness.run_turn(INSERT)
        execute("insert into t values (3)")
        with engine.begin() as pooled:
            pooled.exec_driver_sql("insert into t values (4)")
    engine.dispose()
    assert read_file_rows(harness) == [1, 2, 3, 4]


def test_turn_does_not_release_kernel_locks(harness, connection):
    connection.execute("insert into t values (3)")
    harness.begin_turn()
    assert harness.run_step(CONNECT + COUNT).text == "1"
    harness.run_step("import glob\nfor _name in glob.glob('a.db*'): open(_name, 'rb').close()")
    harness.apply_proposal(harness.propose_changes())
    with start_client(harness.root / "a.db") as execute:
        assert execute("insert into t values (4)") == "database is locked"


def test_retained_connection_is_closed_and_reported(harness, connection):
    assert harness.run_turn(CONNECT + "cursor = con.cursor(); holder = {'con': con}\n" + COUNT).keys() == {
        "holder"
    }
    insert_row(connection, 3)
    assert "a.db" in harness.begin_turn()[0]
    assert harness.working_copy.pullable_names == ["holder"]
    assert "closed database" in harness.run_step("holder['con'].execute('select 1')", ok=False).text
    assert harness.run_step(CONNECT + COUNT).text == "2"


def test_commit_between_steps_is_detected(harness, connection):
    harness.begin_turn()
    harness.run_step(CONNECT + COUNT)
    insert_row(connection, 3)
    assert "a.db" in harness.run_step(COUNT, ok=False).notes[0]
    harness.run_step(INSERT)
    harness.apply_proposal(harness.propose_changes())
    assert read_file_rows(harness) == [1, 3, 2]


def test_retained_engine_reconnects(harness, connection):
    append = "pd.DataFrame({'x': [2]}).to_sql('t', engine, if_exists='append', index=False)"
    harness.run_turn("import sqlalchemy; engine = sqlalchemy.create_engine('sqlite:///a.db')\n" + append)
    insert_row(connection, 3)
    harness.run_turn(append)
    assert read_file_rows(harness) == [1, 2, 3, 2]


def test_commit_during_turn_rejects_all_changes(harness, connection):
    harness.begin_turn()
    harness.run_step(INSERT + "n = 1; open('new.csv', 'w').close()")
    insert_row(connection, 3)
    with pytest.raises(WorkspaceError, match=r"a\.db was changed by another connection"):
        harness.apply_proposal(harness.propose_changes())
    assert read_file_rows(harness) == [1, 3]
    assert "n" not in harness.variables and not (harness.root / "new.csv").exists()


def test_commit_during_approval_rejects_changes(harness, connection):
    proposal = harness.propose_turn(INSERT)
    insert_row(connection, 3)
    with pytest.raises(StaleProposalError):
        harness.apply_proposal(proposal)
    with pytest.raises(WorkspaceError, match=r"a\.db was changed by another connection"):
        harness.propose_changes()
    assert read_file_rows(harness) == [1, 3]


@pytest.mark.parametrize("commits_during_step", [False, True])
def test_read_only_turn_does_not_conflict(harness, connection, commits_during_step):
    harness.begin_turn()
    code = CONNECT + COUNT + "\nn = 1"
    if commits_during_step:
        code += "\nimport os, time\nwhile not os.path.exists('done'): time.sleep(0.01)"

    def commit_row(_):
        if commits_during_step and not (harness.root / "done").exists():
            with start_client(harness.root / "a.db") as execute:
                execute("insert into t values (4)")
            (harness.root / "done").touch()

    harness.run_sync(harness.working_copy.run(code, commit_row))
    insert_row(connection, 3)
    assert harness.apply_proposal(harness.propose_changes()).keys() == {"n"}


def test_checkpoint_is_not_a_conflict(harness, connection):
    proposal = harness.propose_turn(INSERT)
    connection.close()
    harness.apply_proposal(proposal)
    assert read_file_rows(harness) == [1, 2]


def test_open_transaction_rejects_changes_and_can_still_commit(harness, connection):
    proposal = harness.propose_turn(INSERT + "open('new.csv', 'w').close()")
    connection.execute("insert into t values (3)")
    with pytest.raises(WorkspaceError, match="open transaction"):
        harness.apply_proposal(proposal)
    connection.commit()
    assert (read_file_rows(harness), (harness.root / "new.csv").exists()) == ([1, 3], False)


def test_failure_after_write_rolls_back_database(harness, connection):
    interrupted = threading.Event()
    interrupted.set()
    proposal = harness.propose_turn(INSERT)
    with pytest.raises(WorkspaceError, match="stopped"):
        proposal.outputs.apply(proposal.changes, 1000, interrupted)
    insert_row(connection, 3)
    assert read_file_rows(harness) == [1, 3]


def test_worker_rechecks_fingerprint(harness, connection, tmp_path):
    path = harness.root / "a.db"
    run_worker("copy_database", path, tmp_path / "old.db")
    expected = fingerprint_file(path)
    insert_row(connection, 3)
    with pytest.raises(DatabaseAccessError, match="changed"):
        run_worker("write_database", tmp_path / "old.db", path, expected, tmp_path / "backup.db")
    assert read_file_rows(harness) == [1, 3]


def test_undo_writes_in_place_and_reports_later_commits(harness, connection):
    harness.run_turn(INSERT)
    assert harness.run_sync(harness.workspace.plan_undo(harness.turn_id)).conflicts == []
    harness.undo_turn()
    insert_row(connection, 3)
    assert read_file_rows(harness) == [1, 3]
    harness.run_turn(INSERT)
    insert_row(connection, 4)
    assert harness.run_sync(harness.workspace.plan_undo(harness.turn_id)).conflicts == ["a.db"]
    harness.undo_turn()  # The user has chosen "Undo anyway".
    assert read_rows(connection) == [1, 3]


@pytest.mark.parametrize(
    "code", ["os.remove('a.db')", "os.rename('a.db', 'b.db')", "open('a.db', 'w').write('x')"]
)
def test_open_database_is_not_deleted_or_renamed(harness, connection, code):
    with pytest.raises(WorkspaceError, match=r"a\.db is open in your kernel"):
        harness.run_turn("import os\n" + code)
    insert_row(connection, 3)
    assert read_file_rows(harness) == [1, 3]


def test_database_is_deleted_only_after_second_process_closes_it(harness, connection):
    connection.close()
    with start_client(harness.root / "a.db") as execute:
        execute("select x from t")
        with pytest.raises(WorkspaceError, match=r"a\.db is open in"):
            harness.run_turn("import os; os.remove('a.db')")
    harness.run_turn("import os; os.remove('a.db')")
    assert os.listdir(harness.root) == []
    harness.undo_turn()
    assert read_file_rows(harness) == [1]


def test_recreated_database_is_written_in_place(harness, connection):
    harness.run_turn(
        "import os; os.remove('a.db')\n" + CONNECT + "con.executescript('create table t as select 7 x')"
    )
    insert_row(connection, 3)
    assert read_file_rows(harness) == [7, 3]


def test_journal_of_open_database_is_not_deleted(harness, connection):
    harness.run_turn("import glob, os\nfor _name in glob.glob('a.db-*'): os.remove(_name)")
    assert read_file_rows(harness) == [1]


def test_open_empty_database_is_written_in_place(harness):
    with contextlib.closing(sqlite3.connect(harness.root / "a.db")) as connection:
        harness.run_turn(CONNECT + "con.executescript('create table t as select 2 x')")
        assert read_rows(connection) == [2]
        harness.undo_turn()
        assert connection.execute("select name from sqlite_master").fetchall() == []


def test_uncommitted_transaction_is_rolled_back_with_warning(harness, connection):
    proposal = harness.propose_turn(INSERT + "con.execute('insert into t values (9)')")
    harness.apply_proposal(proposal)
    assert proposal.warnings == ["Changes to a.db were never committed, so they were rolled back."]
    assert read_file_rows(harness) == [1, 2]


@pytest.mark.parametrize("connection", ["wal"], indirect=True)
def test_commits_of_unclosable_connection_are_applied(harness, connection):
    harness.run_turn(
        "import sqlite3, threading\n_connections = []\n"
        "def _insert():\n    _connections.append(sqlite3.connect('a.db', autocommit=True))\n"
        "    _connections[0].execute('insert into t values (2)')\n"
        "_thread = threading.Thread(target=_insert); _thread.start(); _thread.join()"
    )
    insert_row(connection, 3)
    assert read_file_rows(harness) == [1, 2, 3]
    assert "NameError" in harness.get_output("_connections[0]", ok=False)


def read_duckdb_rows(harness):
    with duckdb.connect(harness.root / "e.duckdb") as connection:
        return read_rows(connection)


def test_duckdb_commits_of_every_turn_are_applied(harness):
    changes = harness.run_turn(DUCKDB + "con.sql('create table t as select 1 x'); relation = con.table('t')")
    assert changes.keys() == {"e.duckdb"}
    assert "e.duckdb" in harness.begin_turn()[0]
    assert harness.working_copy.pullable_names == []
    discarded = harness.propose_turn(
        DUCKDB + "con.sql('insert into t values (8); begin; insert into t values (9)')"
    )
    assert discarded.warnings == ["Changes to e.duckdb were never committed, so they were rolled back."]
    proposal = harness.propose_turn(DUCKDB + "con.sql('insert into t values (2)')")
    assert proposal.warnings == []
    harness.apply_proposal(proposal)
    harness.run_turn(
        "import duckdb; duckdb.sql(\"create or replace table m as select 5; attach 'e.duckdb'; use e\")\n"
        "duckdb.sql('insert into t values (3)')"
    )
    assert read_duckdb_rows(harness) == [1, 2, 3]
    assert harness.get_output("print(duckdb.sql('from m').fetchall())") == "[(5,)]"


def test_duckdb_file_is_not_replaced_while_open_or_after_commit(harness):
    harness.run_turn(DUCKDB + "con.sql('create table t as select 1 x')")
    proposal = harness.propose_turn(DUCKDB + "con.sql('insert into t values (2)')")
    with duckdb.connect(harness.root / "e.duckdb") as connection:
        with pytest.raises(WorkspaceError, match=r"e\.duckdb is open in your kernel"):
            harness.apply_proposal(proposal)
        assert run_worker("probe_lock", harness.root / "e.duckdb") == "locked"
        connection.sql("insert into t values (3)")
    with pytest.raises(WorkspaceError, match=r"e\.duckdb was changed by another connection"):
        harness.propose_changes()
    assert read_duckdb_rows(harness) == [1, 3]
