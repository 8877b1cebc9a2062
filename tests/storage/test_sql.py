import asyncio
import os
import socket
import sqlite3
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy
from hypothesis import given, settings
from hypothesis import strategies as st

from jupyter_opendatasci.redaction import redact_value
from jupyter_opendatasci.storage.sql_database import Database
from opendatasci import ConfigError, Message, Question, SqlSaver, ThreadError, ToolCall, Turn, Usage

text = st.text(st.characters(), max_size=20) | st.sampled_from(["\0", "a\udc80", "'; DROP TABLE x; --", "%s"])
data = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3),
    max_leaves=5,
)
messages = st.builds(
    Message,
    st.sampled_from(["user", "assistant", "tool"]),
    text,
    st.lists(st.builds(ToolCall, text, text, st.dictionaries(text, data, max_size=2)), max_size=2),
    text,
    st.none() | st.just(Usage(5, 3, cost=None)),
)


def test_arbitrary_turn_round_trips(database):
    @settings(max_examples=30, derandomize=True, deadline=None, database=None)
    @given(text, st.lists(messages, max_size=3))
    def check_round_trip(prompt, turn_messages):
        thread, turn = uuid.uuid4().hex, Turn.new(prompt, "library", state="done", messages=turn_messages)
        asyncio.run(SqlSaver().save(thread, turn))
        assert SqlSaver().read_turns(thread) == [redact_value(turn)]

    check_round_trip()


async def test_turns_are_ordered_replaced_and_removed_by_thread(database):
    store, thread, other_thread = SqlSaver(), uuid.uuid4().hex, uuid.uuid4().hex
    first, second = (Turn.new(name, "library", state="done", created=name) for name in "ab")
    for turn in (second, first, second):
        await store.save(thread, turn)
    await store.save(other_thread, first)
    assert await store.load(thread) == [first, second]
    await store.remove(thread, [first.id])
    assert (await store.load(thread), await store.load(other_thread)) == ([second], [first])


async def test_stale_claim_does_not_claim_later_question(database):
    store, thread = SqlSaver(), uuid.uuid4().hex
    turn = Turn.new("Go", "library", state="paused", pause=Question("confirm", "a", "First?", ["Yes", "No"]))
    await store.save(thread, turn)
    (stale,) = await store.load(thread)
    assert [await store.claim(thread, turn) for _ in range(2)] == [True, False]
    assert (await store.load(thread))[0].pause is None
    turn.updated, turn.pause = "later", Question("confirm", "b", "Second?", ["Yes", "No"])
    await store.save(thread, turn)
    assert not await store.claim(thread, stale)


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_concurrent_workers_create_schema_once(request, tmp_path, kind):
    url = sqlalchemy.make_url(f"sqlite:///{tmp_path}/new/threads.db")
    if kind == "postgresql":
        url = sqlalchemy.make_url(request.getfixturevalue("postgres_url"))
        with sqlalchemy.create_engine(url, isolation_level="AUTOCOMMIT").connect() as connection:
            connection.exec_driver_sql("CREATE DATABASE starting")
        url = url.set(database="starting")

    def count_turns(_):
        with Database(url).begin_transaction() as connection:
            return connection.exec_driver_sql("SELECT count(*) FROM opendatasci_turns").scalar()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(count_turns, range(6))) == [0] * 6


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_store_survives_fork_and_dropped_connection(postgres_url):
    url = postgres_url.replace("postgresql+psycopg", "postgres") + "?application_name=forking"
    store = SqlSaver(url)
    store.read_turns("none")
    if not (child := os.fork()):
        try:
            os._exit(len(store.read_turns("none")))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert store.read_turns("none") == []
    terminate_sql = (
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'forking'"
    )
    with sqlalchemy.create_engine(postgres_url).connect() as connection:
        assert connection.exec_driver_sql(terminate_sql).all()
    assert store.read_turns("none") == []


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [("record = '{'", "damaged"), ("record = '[]'", "damaged"), ("version = 99", "newer")],
)
async def test_corrupt_or_newer_row_raises_thread_error(tmp_path, assignment, expected):
    store = SqlSaver(f"sqlite:///{tmp_path}/threads.db")
    await store.save("a", Turn.new("Go", "library"))
    with closing(sqlite3.connect(tmp_path / "threads.db")) as connection, connection:
        connection.execute(f"UPDATE opendatasci_turns SET {assignment}")
    with pytest.raises(ThreadError, match=expected):
        await store.load("a")


async def test_in_memory_database_is_shared_between_threads():
    turn = Turn.new("Go", "library", state="done")
    await SqlSaver("sqlite://").save(turn.id, turn)
    assert SqlSaver("sqlite://").read_turns(turn.id) == [turn]


def test_unusable_database_error_is_one_line_without_password(tmp_path):
    (tmp_path / "notes.db").write_text("Not a database. " * 100)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for url in (
            f"postgresql://ann:pw123@127.0.0.1:{closed.getsockname()[1]}/a",
            f"sqlite:///{tmp_path}/notes.db",
        ):
            with pytest.raises(ThreadError, match="cannot be used") as caught:
                SqlSaver(url).read_turns("a")
            assert "pw123" not in str(caught.value)
            assert "\n" not in str(caught.value)
    for url in ("threads.db", "mysql://ann:pw123@db/a"):
        with pytest.raises(ConfigError, match="must look like"):
            SqlSaver(url)
