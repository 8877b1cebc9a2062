import io
import socket
import sqlite3
import threading
from contextlib import closing

import dask
import dask.dataframe as dd
import duckdb
import pandas as pd
import psycopg
import pytest
import sqlalchemy as sa
from distributed import Client

from jupyter_opendatasci.values.handles import describe_handle
from jupyter_opendatasci.values.summary import summarize_variables


def summarize_handle(handle, budget=2000):
    text = summarize_variables({"db": handle}, budget)
    assert "reachable only with run_in_kernel" in text
    return text


def test_describe_handle_identifies_only_handles():
    with open(__file__) as file:
        descriptions = [
            describe_handle(value) for value in (file, (n for n in ()), threading.Lock(), threading.RLock())
        ]
    assert descriptions == ["an open file", "a generator", "a lock", "a lock"]
    assert not any(
        map(describe_handle, (io.StringIO(), pd.DataFrame(), sqlite3, sqlite3.Connection, iter([])))
    )


def test_sqlite_inspection_preserves_pending_rows_and_transaction():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.row_factory, connection.text_factory = (lambda _, row: {"row": row}), bytes
        connection.execute('create table "my orders" (id integer, note text)')
        connection.execute('insert into "my orders" values (1, 1), (2, 2)')
        pending = connection.execute('select id from "my orders"')
        pending.fetchone()
        assert "table 'my orders': 'id' INTEGER, 'note' TEXT" in summarize_handle(connection)
        assert connection.in_transaction and pending.fetchall() == [{"row": (2,)}]
    assert "could not be read" in summarize_handle(connection)


def test_sqlite_inspection_does_not_block_on_lock(tmp_path):
    with (
        closing(sqlite3.connect(tmp_path / "db")) as writer,
        closing(sqlite3.connect(tmp_path / "db", timeout=999)) as reader,
    ):
        writer.execute("begin exclusive")
        assert "could not be read" in summarize_handle(reader)
        assert reader.execute("pragma busy_timeout").fetchone() == (999_000,)


def test_table_list_is_truncated_to_budget():
    with closing(sqlite3.connect(":memory:")) as connection:
        for n in range(100):
            connection.execute(f"create table t{n} (a, b)")
        text = summarize_handle(connection, 600)
    assert "table 't0': 'a', 'b'" in text and "more tables not shown" in text


def test_duckdb_inspection_preserves_result_and_executes_no_relation(tmp_path, long_timeout):
    with duckdb.connect(tmp_path / "sales.duckdb") as connection:
        connection.execute("create table orders as select 1 as id, 'a' as note")
        relation = connection.sql("select error('ran')::int as n")
        connection.execute("select * from range(3)").fetchone()
        assert "table 'orders': 'id' INTEGER, 'note' VARCHAR" in summarize_handle(connection)
        assert "columns: 'n' INTEGER" in summarize_handle(relation)
        assert connection.fetchall() == [(1,), (2,)]


@pytest.mark.parametrize("storage", ["memory", "static", "file"])
def test_sqlite_engine_inspection_preserves_transaction(storage, tmp_path):
    url = f"sqlite:///{tmp_path}/db" if storage == "file" else "sqlite://"
    engine = sa.create_engine(url, poolclass=sa.StaticPool if storage == "static" else None)
    with engine.connect() as connection:
        connection.exec_driver_sql("create table t (a int)")
        connection.exec_driver_sql("insert into t values (1)")
        assert "table 't': 'a' INT" in summarize_handle(engine)
        assert connection.exec_driver_sql("select * from t").all() == [(1,)]
    engine.dispose()


def test_postgres_inspection_works_with_failed_transaction_and_full_pool(postgres_url, long_timeout):
    engine = sa.create_engine(postgres_url, pool_size=1, max_overflow=0)
    with engine.connect() as connection:
        connection.exec_driver_sql("create schema shop; create table shop.items (id int, name text)")
        connection.commit()
        with pytest.raises(sa.exc.DataError):
            connection.exec_driver_sql("select 1 / 0")
        driver = connection.connection.driver_connection
        for handle in (engine, connection, driver):
            text = summarize_handle(handle)
            assert "table 'shop.items': 'id' integer, 'name' text" in text
            assert engine.url.password not in text
        assert driver.info.transaction_status == psycopg.pq.TransactionStatus.INERROR
        connection.rollback()
        connection.exec_driver_sql("drop schema shop cascade")
        connection.commit()
    engine.dispose()


def test_unresponsive_server_is_inspected_by_one_thread():
    with socket.create_server(("127.0.0.1", 0)) as server:
        engine = sa.create_engine(f"postgresql+psycopg://me:hunter22@127.0.0.1:{server.getsockname()[1]}/x")
        assert "not answering" in summarize_handle(engine)
        threads = set(threading.enumerate())
        assert "not answering" in summarize_handle(engine)
        assert set(threading.enumerate()) <= threads


def test_dask_inspection_triggers_no_computation(long_timeout):
    computed = []
    frame = dd.from_pandas(pd.DataFrame({"a": [3, 1, 2, 0], "b": 1.5}), npartitions=2)
    with dask.config.set(scheduler=lambda *arguments, **_: computed.append(arguments)):
        assert "(2 partitions)\n  columns: 'a' int64, 'b' float64" in summarize_handle(frame[frame.a > 0])
        assert "columns: 'b' float64" in summarize_handle(frame.set_index("a"))
        assert "columns: 'a' int64" in summarize_handle(frame.sort_values("a").a)
    assert computed == []
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    options |= {"scheduler_kwargs": {"dashboard": False}, "worker_dashboard_address": None}
    with Client(processes=False, n_workers=1, threads_per_worker=2, **options) as client:
        assert "(1 worker, 2 threads)" in summarize_handle(client)
